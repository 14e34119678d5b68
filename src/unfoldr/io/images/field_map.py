"""A field map in Hz, from an array or a NIfTI file, on the grid of each plane of a scan."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from unfoldr.core.filters import blur
from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.plain import read_array
from unfoldr.io.images.bids import is_nifti
from unfoldr.io.kinds import Record, record_of
from unfoldr.io.reading import parsing
from unfoldr.mri.data.arrays import SERIES_AXES
from unfoldr.mri.data.scan import Position, Scan, image_axis

Field = Callable[[Position], NDArray[Any]]
"""Gives the map of the plane at a position, in the sense of ``exp(−2πi f t)``."""

_PLANE = -2, -1
_FITTED_WIDTH = 2.5  # Pixels. Taken twice, it mostly spares a field's slope and curvature.
_EXACT = 1.0  # A scatter of less than so many Hz moves no pixel.
_DETAIL = 3.0  # What the smoothing takes is put back where it is this many times the scatter.
_FADING = 0.02  # Where less than this share of the neighbours has signal, a wider mean takes over.
_LPS_TO_RAS = np.array([-1, -1, 1])


def read_field_map(source: Path | NDArray[Any], scan: Scan, resources: ExitStack) -> Field:
    """NaN stands for no signal. What `fit` wrote says which way its field turns the signal."""
    if not isinstance(source, Path):
        return _on_grid(source, {}, scan)
    record = record_of(source)
    if record and record.get("content") != "fieldmap":
        found = record.get("content") or record.get("kind") or "image"
        raise UnfoldrError(f"It is unfoldr's {found}, and no field map.", "Give fit's fieldmap.")
    if not is_nifti(source):
        return _on_grid(read_array(source, resources), record, scan)
    with parsing():
        volume: Any = nibabel.load(source, mmap=False)
        values = np.asarray(volume.dataobj)
    if values.size != np.prod(values.shape[:3]):
        raise UnfoldrError(f"It has the shape {values.shape}.", "Give one volume, in Hz.")
    values = _filled(values.reshape((*values.shape, 1, 1)[:3]).T, record).T
    coded = volume.header["sform_code"] or volume.header["qform_code"]
    place = _in_patient if scan.header.geometry.placed and coded else _in_view

    def voxels(position: Position) -> NDArray[Any]:
        return place(_offsets(scan, position), scan, position, volume)

    sides, middles = np.array(values.shape), {name: scan.axes[name] // 2 for name in scan.decoupled}
    for at in range(scan.axes.get("slice", 1)):
        away = abs(voxels({"slice": at, **middles}) - (sides - 1) / 2)
        if not (away < (sides + 1) / 2).all(-1).any():
            raise UnfoldrError(
                f"Slice {at} lies outside the map.", "Give one that covers the whole scan."
            )
    return lambda at: ndimage.map_coordinates(
        values, np.moveaxis(voxels(at), -1, 0), order=1, mode="nearest"
    )


def _on_grid(values: NDArray[Any], record: Record, scan: Scan) -> Field:
    """An array has the image's axes, and may lack those of a series."""
    plane = scan.image_axes[-len(scan.shape) :]
    order = [image_axis(name) for name in scan.order if name != "coil"]
    shapes = []
    for absent, sides in (
        (SERIES_AXES, scan.image_shape),
        ((), scan.image_shape),
        (SERIES_AXES, scan.shape),
    ):
        sizes = {**scan.axes, **dict(zip(plane, sides, strict=True))}
        names = [
            name
            for name in order
            if name not in absent and (name in plane or sizes.get(name, 1) > 1)
        ]
        shapes.append(shape := tuple(sizes[name] for name in names))
        if [n for n in values.shape if n != 1] == [n for n in shape if n != 1]:
            break
    else:
        raise UnfoldrError(
            f"It has the shape {values.shape}, and the image {shapes[0]}.",
            "Give an array on the image's grid, or a NIfTI file, which is resampled.",
        )
    leading = [name for name in names if name not in plane]
    values = values.reshape(shape).transpose([names.index(name) for name in (*leading, *plane)])
    values = _filled(values, record)
    box = scan.crop if scan.crop and sides != scan.shape else [slice(0, n) for n in sides]
    margins = [(part.start, n - part.stop) for part, n in zip(box, scan.shape, strict=True)]
    return lambda at: np.pad(values[tuple(at[name] for name in leading)], margins, "edge")


def _filled(values: NDArray[Any], record: Record) -> NDArray[Any]:
    """``(..., y, x)``, continued smoothly where it is NaN, and for a fit without its noise."""
    if values.dtype.kind not in "fiu" or not (known := np.isfinite(values)).any():
        raise UnfoldrError(
            f"It holds {'only NaN' if values.dtype.kind == 'f' else values.dtype.name}.",
            "Give real numbers, in Hz.",
        )
    values = np.where(known, values, 0).astype(np.float32)
    if not record:
        return continued(values, known)
    # Noise in a map makes speckle. Its local scatter tells how little each pixel is to be trusted.
    solid = known & (ndimage.uniform_filter(known * 1.0, 3, axes=_PLANE) > 0.5)
    known = solid if solid.any() else known  # Specks in the air are noise.
    rough = continued(values, known)
    median = ndimage.median_filter(rough, 3, axes=_PLANE)
    scatter = ndimage.uniform_filter((rough - median) ** 2 * known, 3, axes=_PLANE)
    trust = known / (1 + scatter / (np.median(scatter[known]) + _EXACT**2))
    smooth = _smooth(values, trust, _FITTED_WIDTH, _FITTED_WIDTH)
    left = (values - smooth) * known
    noise, found = (blur(each, _FITTED_WIDTH) for each in (scatter, left**2))
    kept = known * (1 - _DETAIL**2 * noise / (found + 1e-12)).clip(0)
    denoised = continued(smooth + left * kept, known)
    return denoised if record.get("sense") == "-" else -denoised


def continued(values: NDArray[Any], known: NDArray[Any]) -> NDArray[Any]:
    """``(..., y, x)``, going on smoothly from where it is `known`."""
    if known.all() or not known.any():
        return values
    return np.where(known, values, _smooth(values, known, 1, 1))


def _smooth(values: NDArray[Any], weights: NDArray[Any], *finest: float) -> NDArray[Any]:
    """Weighted Gaussian means of what the wider ones have left, down to the `finest` widths."""
    weights = weights.astype(np.float32)
    # A slope goes on beyond the edge. Else what lies there would pile up on the object.
    ramps = np.stack(np.broadcast_arrays(1, *np.indices(values.shape, np.float32, True)), -1)
    basis = (ramps * weights[..., None]).reshape(weights.size, -1).T.astype(float)
    slopes = np.linalg.lstsq(basis @ ramps.reshape(weights.size, -1), basis @ values.ravel())[0]
    smooth = (ramps @ slopes).astype(np.float32)
    for width in (32, 16, 8, 4, *finest):
        left = blur(weights * (values - smooth), width)
        smooth += left / (blur(weights, width) + _FADING)
    return smooth


def _offsets(scan: Scan, position: Position) -> NDArray[Any]:
    """``(*scan.shape, 3)``: the pixels along x, y and z from the voxel at ``size // 2``."""
    box = scan.crop or [slice(0, size) for size in scan.shape]
    middles = [part.start + (part.stop - part.start) // 2 for part in box]
    grids = (each - middle for each, middle in zip(np.indices(scan.shape), middles, strict=True))
    along = dict(zip(scan.image_axes[-len(scan.shape) :], grids, strict=True))
    along |= {name: position[name] - scan.axes[name] // 2 for name in scan.decoupled}
    return np.stack(np.broadcast_arrays(*(along.get(name, 0) for name in "xyz")), -1)


def _in_patient(offsets: NDArray[Any], scan: Scan, position: Position, volume: Any) -> NDArray[Any]:
    """The voxels of the `volume` that lie at those places in the scanner."""
    geometry: Any = scan.header.geometry
    at = position.get("slice", 0)
    places = geometry.centres[at] + offsets * geometry.spacing @ geometry.directions[at]
    with parsing():
        inverse = np.linalg.inv(volume.affine)
    return np.asarray(places * _LPS_TO_RAS @ inverse[:3, :3].T + inverse[:3, 3])


def _in_view(offsets: NDArray[Any], scan: Scan, position: Position, volume: Any) -> NDArray[Any]:
    """Likewise if either has no position. They then share their axes and their centre."""
    sizes = {**scan.axes, **dict(zip(scan.image_axes[::-1], scan.image_shape[::-1], strict=False))}
    shape, spacing = np.array((*volume.shape, 1, 1)[:3]), scan.header.geometry.spacing
    own = sizes["x"], sizes["y"], sizes.get("z", 1) * sizes.get("slice", 1)
    middle, ratios = shape // 2 * 1.0, np.ones(3)
    if spacing and (volume.header.get_xyzt_units()[0] == "mm" or (shape != own).any()):
        ratios = np.divide(spacing, volume.header["pixdim"][1:4])
    elif (shape != own).any():
        raise UnfoldrError(
            f"It has {'×'.join(map(str, shape))} voxels, and the image {'×'.join(map(str, own))} "
            "of an unknown size.",
            "Give the scan's size with --fov, or a map on the image's grid.",
        )
    if "slice" in sizes or "z" not in sizes:
        depth, middle[2] = sizes.get("z", 1), (shape[2] - 1) / 2
        middle[2] += ratios[2] * (position.get("slice", 0) * depth + depth // 2 - (own[2] - 1) / 2)
    return np.asarray(offsets * ratios + middle)
