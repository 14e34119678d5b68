"""NIfTI-1: voxels ``(i, j, k, ...)`` and an affine from their indices to RAS millimetres."""

import gzip
import json
import re
import zlib
from pathlib import Path

import numpy as np
from nibabel.funcs import as_closest_canonical
from nibabel.nifti1 import Nifti1Extension, Nifti1Image

from unfoldr.errors import UnfoldrError
from unfoldr.io.images.bids import split_images, write_sidecar
from unfoldr.io.images.echo_planar import epi_fields, gradient_tables
from unfoldr.mri.data.geometry import Vectors
from unfoldr.mri.data.image import Image, Slice
from unfoldr.mri.data.scan import time_axis

_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_TOLERANCE_MM = 0.05
_MAX_SIDE = 32767


def check_nifti(image: Image) -> None:
    """Refuse what the format cannot hold. Only the image's shape and geometry are looked at."""
    slices = image.slices()
    _affine(slices, image.thickness)
    if max(len(slices), *image.pixels.shape) > _MAX_SIDE:
        raise UnfoldrError(f"NIfTI has at most {_MAX_SIDE} voxels a side.", "Write .npy or .h5.")


def nifti_volume(image: Image) -> Nifti1Image:
    """A placed image gets the voxel order that dcm2niix gives the same scan's DICOM."""
    slices = image.slices()
    affine = _affine(slices, image.thickness)
    voxels = np.stack([each.pixels for each in slices], -3).T
    if image.header.geometry.placed:
        volume = Nifti1Image(voxels, _LPS_TO_RAS @ affine).slicer[:, ::-1]
        if "z" in image.axes:
            volume = as_closest_canonical(volume)
        axes = volume.affine[:3, :3] / np.linalg.norm(volume.affine[:3, :3], axis=0)
        sheared = not np.allclose(axes.T @ axes, np.eye(3), atol=1e-3)  # No qform holds that.
        volume.header.set_qform(volume.affine, "unknown" if sheared else "scanner")
        volume.header.set_sform(volume.affine, "scanner")
    else:
        volume = Nifti1Image(voxels, None)
        volume.header["pixdim"][1:4] = affine.diagonal()[:3]
    return volume


def write_nifti(path: Path, image: Image) -> None:
    """A BIDS name gives a file for each echo and inversion. Each has a sidecar beside it."""
    for file, part in split_images(path, image).items():
        _write_volume(file, part)


def _write_volume(path: Path, image: Image) -> None:
    volume, placed = nifti_volume(image), image.header.geometry.placed
    sizes = dict(zip(image.series[::-1], volume.shape[3:], strict=True))
    axis = time_axis(sizes)
    # Without time stamps the step is TR, as dcm2niix has it.
    step = (image.header.time_steps.get(axis) or image.setting("TR", {})) if axis else None
    if step:
        volume.header["pixdim"][4 + list(sizes).index(axis or "")] = step / 1000
    length = "mm" if image.header.geometry.spacing else "unknown"
    volume.header.set_xyzt_units(length, "sec" if step else "unknown")
    mark = [] if placed else ["geometry unknown"]
    summary = "; ".join([image.record()["software"], *mark, *list(image.provenance.values())[1:]])
    volume.header["descrip"] = summary.encode("ascii", "replace")[:79]
    record = image.record() | ({"series": ",".join(image.series[::-1])} if image.series else {})
    for suffix, text in gradient_tables(image, volume).items():
        path.with_name(re.sub(r"(?i)\.nii(\.gz)?$", suffix, path.name)).write_bytes(text.encode())
        record |= {suffix: str(zlib.crc32(text.encode()))}  # By this the file is known as ours.
    save_volume(path, volume, record)
    write_sidecar(path, image, step, **epi_fields(path, image, volume))


def save_volume(path: Path, volume: Nifti1Image, record: dict[str, str]) -> None:
    """With the `record` that marks it as unfoldr's."""
    volume.header.extensions.append(Nifti1Extension("comment", json.dumps(record).encode()))
    with path.open("wb") as file:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
                volume.to_stream(packed)
        else:
            volume.to_stream(file)


def _affine(slices: list[Slice], thickness: float) -> Vectors:
    """From (column, row, slice) to LPS."""
    first, last = slices[0], slices[-1]
    step = (
        (last.origin - first.origin) / (len(slices) - 1) if slices[1:] else first.normal * thickness
    )
    regular = abs(step @ first.normal) > 1e-3 and all(
        np.allclose(each.origin, first.origin + at * step, atol=_TOLERANCE_MM)
        and np.allclose([each.right, each.down], [first.right, first.down], atol=1e-3)
        for at, each in enumerate(slices)
    )
    if not regular:
        raise UnfoldrError(
            "The slices are not parallel and evenly spaced, so one NIfTI volume cannot place them.",
            "Write DICOM (.dcm), which places each slice by itself.",
        )
    return np.vstack([np.transpose([first.right, first.down, step, first.origin]), [0, 0, 0, 1]])
