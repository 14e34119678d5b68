"""Sensitivity maps, a reference scan and noise samples that the user gives beside a scan."""

from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import as_numpy, like
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.arrays import SERIES_AXES, array_scan
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.plane import SMALLEST_ACS, Plane
from unfoldr.mri.data.scan import ENCODED_AXES, Position, Scan, image_axis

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
    covariance = (rows @ rows.conj().T / rows.any(0).sum()).astype(np.complex64)
    return scan.changed(lambda plane, _: replace(plane, noise=like(covariance, plane.samples)))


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
    if len(scan.shape) == 3:
        raise UnfoldrError(
            "A 3-D trajectory calibrates on its own centre, and takes no reference scan.",
            "Leave it out, or give the sensitivities with --maps.",
        )
    theirs, ours = ({"coil": s.coils, "slice": s.axes.get("slice", 1)} for s in (reference, scan))
    theirs |= {name: n for name, n in reference.axes.items() if name in SERIES_AXES and n > 1}
    ours |= {name: scan.axes.get(name, 1) for name in theirs if name not in ours}
    if theirs != ours or reference.plane_axes != scan.plane_axes:
        found, wanted = (
            ", ".join(
                [
                    f"{len(each.shape) + len(each.decoupled)}-D",
                    *(f"{n} {v}" for n, v in sizes.items()),
                ]
            )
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
    def volume(axis: str, *place: int) -> NDArray[Any]:
        """The blocks of a 3-D reference, interpolated to the scan's places along `axis`."""
        at = dict(zip(reference.axes, place, strict=False))
        planes = (reference.read({**at, axis: each}) for each in range(reference.axes[axis]))
        blocks = np.stack([as_numpy(plane.calibration(0)) for plane in planes], -1)
        return ifft(resize(fft(blocks, [-1]), [scan.axes[axis]]), [-1])

    def calibrated(kspace: Plane[Any], position: Position) -> Plane[Any]:
        at = {name: position.get(name, 0) % size for name, size in reference.axes.items()}
        if reference.decoupled:
            (axis,), (*place, _) = reference.decoupled, at.values()
            block = volume(axis, *place)[..., position[axis]]
        else:
            block = as_numpy(reference.read(at).calibration(0))
        if min(block.shape[1:]) < SMALLEST_ACS and kspace.mask.any():
            raise UnfoldrError(
                f"The reference's fully sampled centre is {block.shape[1]}×{block.shape[2]}.",
                "Give a block of 4×4 or more, with k = 0 at its index N // 2.",
            )
        block = resize(block, list(map(min, block.shape[1:], kspace.shape)))
        return replace(kspace, reference=like(block, kspace.samples))

    return scan.changed(calibrated)


def _field_of_view(scan: Scan) -> list[float]:
    """The millimetres that are encoded along the readout, the phase and any slab, if known."""
    sizes = maps_shape(scan, 1)[:2:-1]
    return [a * b for a, b in zip(scan.header.geometry.spacing or (), sizes, strict=False)]


def maps_axes(scan: Scan) -> tuple[str, ...]:
    """The axes of a scan's maps."""
    return ("slice", "set", "coil", *(image_axis(k) for k in ENCODED_AXES if k in scan.sizes))


def maps_shape(scan: Scan, sets: int) -> tuple[int, ...]:
    """The sizes of `maps_axes`."""
    sides = (size for name, size in scan.sizes.items() if name in ENCODED_AXES)
    return scan.axes.get("slice", 1), sets, scan.coils, *sides


def with_maps(scan: Scan, maps: NDArray[Any]) -> Scan:
    """Solve on `maps` ``([slice,] [set,] coil, [z,] y, x)``, of the matrix's or image's size."""
    slices, _, *plane = maps_shape(scan, 1)
    leading = [size for size in maps.shape[: -len(plane)] if size != 1]
    given = maps.shape[-len(plane) :]
    shown = (scan.coils, *scan.image_shape)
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
    maps, names = maps.reshape(slices, -1, *given), maps_axes(scan)
    fixed, (rows, columns) = ("slice", *scan.decoupled), scan.image_axes[-2:]

    def mapped(kspace: Plane[Any], position: Position) -> Plane[Any]:
        whole = np.zeros((maps.shape[1], scan.coils, *scan.shape), np.complex64)
        part = whole if given == tuple(plane) else scan.cropped(whole)
        values = maps[tuple(position.get(n, 0) if n in fixed else slice(None) for n in names)]
        part[...] = values if names.index(rows) < names.index(columns) else values.mT
        if not np.isfinite(whole).all():
            raise UnfoldrError("The maps hold NaN or infinite values.", "Set those to zero.")
        return replace(kspace, maps=like(whole, kspace.samples))

    return scan.changed(mapped)
