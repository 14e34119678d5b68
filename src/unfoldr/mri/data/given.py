"""Sensitivity maps, a reference scan and noise samples that the user gives beside a scan."""

from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.arrays import SERIES_AXES, array_scan
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.plane import SMALLEST_ACS
from unfoldr.mri.data.scan import Position, Scan

_MOST_SETS = 8
_MOST_NOISE_SAMPLES = 2**20
_SAME_VIEW = 0.02  # Matrices are rounded to whole lines.


def with_noise(scan: Scan, samples: NDArray[Any]) -> Scan:
    """Whiten by the covariance of noise `samples` ``(coil, sample)``, or in any clear order."""
    axes = [at for at, size in enumerate(samples.shape) if size == scan.coils]
    if (
        samples.dtype.kind != "c"
        or (scan.coils > 1 and not axes)
        or samples.size < 2 * scan.coils**2
    ):
        raise UnfoldrError(
            f"The noise is {samples.dtype.name} of the shape {samples.shape}.",
            f"Give complex samples (coil, sample): {scan.coils} coils, and at least "
            f"{2 * scan.coils} samples of each.",
        )
    rows = (np.moveaxis(samples, axes[0], 0) if axes else samples).reshape(scan.coils, -1)
    rows = rows[:, :_MOST_NOISE_SAMPLES].astype(complex)
    if not np.isfinite(rows).all() or not rows.any():
        raise UnfoldrError("The noise is all zeros, or not finite.", "Give measured samples.")
    covariance = torch.from_numpy(rows @ rows.conj().T / rows.any(0).sum()).to(torch.complex64)
    return scan.mapped(lambda kspace, _: replace(kspace, noise=covariance.to(kspace.mask.device)))


def reference_scan(scan: Scan, array: NDArray[Any], resources: ExitStack) -> Scan:
    """`array` with the axes of `scan`, of which it may lack those of a series, and the slices."""
    for absent in ((), SERIES_AXES, (*SERIES_AXES, "slice")):
        names = [name for name in scan.order if name not in absent]
        for sized in (array, array.squeeze()):
            if len(names) == sized.ndim:
                return array_scan(sized, names, Header(scan.header.format), resources)
    raise UnfoldrError(
        f"The reference has the shape {array.shape}.",
        f"Give it the axes of the scan: {', '.join(scan.order)}.",
    )


def with_reference_scan(scan: Scan, reference: Scan) -> Scan:
    """Calibrate each plane on the fully sampled centre of the `reference` at the same place."""
    theirs, ours = ({"coil": s.coils, "slice": s.axes.get("slice", 1)} for s in (reference, scan))
    theirs |= {name: size for name, size in reference.axes.items() if name != "x" and size > 1}
    ours |= {name: scan.axes.get(name, 1) for name in theirs if name not in ours}
    if theirs != ours or reference.plane_axes != scan.plane_axes:
        found, wanted = (
            ", ".join([f"{2 + ('x' in each.axes)}-D", *(f"{n} {v}" for n, v in sizes.items())])
            for each, sizes in ((reference, theirs), (scan, ours))
        )
        raise UnfoldrError(
            f"The reference is {found}, and the scan {wanted}.",
            "Give a reference of the same slices, from the same coils.",
        )
    views = [_field_of_view(each) for each in (reference, scan)]
    if all(views) and not np.allclose(views[0], views[1], rtol=_SAME_VIEW):
        found, wanted = ("×".join(f"{length:.0f}" for length in view) for view in views)
        raise UnfoldrError(
            f"The reference's field of view is {found} mm, and the scan's {wanted} mm.",
            "Give a reference of the same field of view, oversampling included.",
        )

    @lru_cache(maxsize=1)
    def volume(*place: int) -> Tensor:
        """The blocks of a 3-D reference, interpolated to the scan's places along the readout."""
        at, length = dict(zip(reference.axes, place, strict=False)), reference.axes["x"]
        blocks = torch.stack(
            [reference.read({**at, "x": x}).calibration(0) for x in range(length)], -1
        )
        return ifft(resize(fft(blocks, [-1]), [scan.axes["x"]]), [-1])

    def calibrated(kspace: KSpace, position: Position) -> KSpace:
        at = {name: position.get(name, 0) % size for name, size in reference.axes.items()}
        if at.pop("x", None) is None:
            block = reference.read(at).calibration(0)
        else:
            block = volume(*at.values())[..., position["x"]]
        if min(block.shape[1:]) < SMALLEST_ACS and kspace.mask.any():
            raise UnfoldrError(
                f"The reference's fully sampled centre is {block.shape[1]}×{block.shape[2]}.",
                "Give a block of 4×4 or more, with k = 0 at its index N // 2.",
            )
        block = resize(block, list(map(min, block.shape[1:], kspace.shape)))
        return replace(kspace, reference=block.to(kspace.mask.device))

    return scan.mapped(calibrated)


def _field_of_view(scan: Scan) -> list[float]:
    """The millimetres that are encoded along the readout, the phase and any slab, if known."""
    sizes = maps_shape(scan, 1)[:2:-1]
    return [a * b for a, b in zip(scan.header.geometry.spacing or (), sizes, strict=False)]


def maps_axes(scan: Scan) -> tuple[str, ...]:
    """The axes of a scan's maps."""
    return ("slice", "set", "coil", *(("z", "y", "x") if "x" in scan.axes else ("y", "x")))


def maps_index(scan: Scan, position: Position) -> tuple[int | slice, ...]:
    """Where the maps of a plane lie in those of the scan. A 3-D scan's are then transposed."""
    place = {"slice": position.get("slice", 0), "x": position.get("x", slice(None))}
    return tuple(place.get(name, slice(None)) for name in maps_axes(scan))


def maps_shape(scan: Scan, sets: int) -> tuple[int, ...]:
    """The sizes of `maps_axes`."""
    sides = (*scan.shape[::-1], scan.axes["x"]) if "x" in scan.axes else scan.shape
    return scan.axes.get("slice", 1), sets, scan.coils, *sides


def with_maps(scan: Scan, maps: NDArray[Any]) -> Scan:
    """Solve on `maps` ``([slice,] [set,] coil, [z,] y, x)``, of the matrix's or picture's size."""
    slices, _, *plane = maps_shape(scan, 1)
    leading = [size for size in maps.shape[: -len(plane)] if size != 1]
    given = maps.shape[-len(plane) :]
    shown = (scan.coils, *scan.picture_shape)
    sets = leading[slices > 1 :]
    if (
        maps.dtype.kind not in "cf"
        or given not in (tuple(plane), shown)
        or (slices > 1 and leading[:1] != [slices])
        or len(sets) > 1
        or max(sets, default=1) > _MOST_SETS
    ):
        wanted = f"{slices}, " * (slices > 1) + f"[set,] {', '.join(map(str, plane))}"
        raise UnfoldrError(
            f"The maps are {maps.dtype.name} of the shape {maps.shape}.",
            f"For this scan give complex maps of ({wanted}).",
        )
    maps = maps.reshape(slices, -1, *given)

    def mapped(kspace: KSpace, position: Position) -> KSpace:
        values = torch.from_numpy(np.array(maps[maps_index(scan, position)], np.complex64))
        if not values.isfinite().all():
            raise UnfoldrError("The maps hold NaN or infinite values.", "Set those to zero.")
        whole = values.new_zeros(len(values), scan.coils, *scan.shape)
        part = whole if given == tuple(plane) else scan.cropped(whole)
        part.copy_(values.mT if "x" in scan.axes else values)
        return replace(kspace, maps=whole.to(kspace.mask.device))

    return scan.mapped(mapped)
