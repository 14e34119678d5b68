"""A series of echoes or inversions in NIfTI, as recon, dcm2niix or BIDS lays it out."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.nifti1 import Nifti1Image
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError, about
from unfoldr.io.arrays.mapped import Mapped
from unfoldr.io.images.bids import is_nifti, read_settings, write_sidecar
from unfoldr.io.images.nifti import save_volume
from unfoldr.io.images.series import Series
from unfoldr.io.kinds import record_of
from unfoldr.io.reading import parsing
from unfoldr.io.targets import existing
from unfoldr.mri.data.arrays import SERIES_AXES
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.image import Image

# What tells one series' files apart: BIDS's entities, and dcm2niix's endings.
_MEMBER = re.compile(r"_(?:echo-|inv-|e)(\d+)(?=[_.])")
_PART = re.compile(r"_(?:part-(mag|phase|real|imag)|(ph|real|imag)(?:inary)?(?=\.))")
_PARTS = (("mag",), ("mag", "phase"), ("real", "imag"))
_MOST_RADIANS = 100  # No unwrapped phase spans more, and no scanner's integers less.


def nifti_series(paths: Sequence[Path], resources: ExitStack) -> Series:
    """From several files, or from the one series that a file's name or a folder stands for."""
    files = list(paths) if paths[1:] else _files(paths[0])
    members, parts = _members(files)
    volumes = [[_load(file) for file in member] for member in members]
    first = volumes[0][0]
    for volume in (volume for member in volumes for volume in member):
        if volume.shape != first.shape or not np.allclose(volume.affine, first.affine, atol=0.01):
            raise UnfoldrError(
                f"{volume.get_filename()} and {first.get_filename()} lie on different grids.",
                "Give the images of one series, or register them first.",
            )
    shape = (*first.shape, 1, 1)[: max(3, first.ndim)] + (len(members),) * bool(members[1:])
    settings = [read_settings(member[0]) for member in members]
    sequence = {
        name: tuple(value for each in settings for value in each[name])
        for name in settings[0]
        if all(name in each for each in settings)
    }
    return Series(
        _unpacked(volumes, parts, shape, resources),
        _axes(members[0][0], shape, bool(members[1:])),
        Header("nifti", sequence=sequence),
        ".nii.gz",
        files,
        partial(_write, first.header),
        upwards=bool(first.header["sform_code"]),
    )


def _files(path: Path) -> list[Path]:
    found: dict[str, list[Path]] = {}
    for file in sorted(filter(is_nifti, (path if path.is_dir() else path.parent).glob("[!.]*"))):
        found.setdefault(_MEMBER.sub("", _PART.sub("", file.name)), []).append(file)
    if not path.is_dir():
        series = found.get(_MEMBER.sub("", _PART.sub("", path.name))) or [existing(path)]
        # A file of all the echoes is not mixed with files of one, nor a plain one with parts.
        alike = [file for file in series if _layout(file) == _layout(path)]
        return alike if path.exists() else series
    names = [name for name, files in found.items() if "fit" not in record_of(files[0], whole=False)]
    if len(names) != 1:
        raise UnfoldrError(
            f"{path} holds {len(names)} NIfTI series: {', '.join(names[:4]) or 'only maps'}.",
            "Name one file of the series, or all of them.",
        )
    return found[names[0]]


def _layout(file: Path) -> tuple[bool, bool]:
    return bool(_MEMBER.search(file.name)), "_part-" in file.name


def _members(files: Sequence[Path]) -> tuple[list[list[Path]], tuple[str, ...]]:
    """Each image's files, in the order of their numbers; and which parts those hold."""
    members: dict[Path, dict[str, Path]] = {}
    for file in files:
        part = "".join(found.groups("")) if (found := _PART.search(file.name)) else "mag"
        member = members.setdefault(file.with_name(_PART.sub("", file.name)), {})
        member[{"ph": "phase"}.get(part, part)] = file
    order = sorted(members, key=lambda name: [*map(int, _MEMBER.findall(name.name))])
    held = {part for member in members.values() for part in member}
    parts = next((each for each in _PARTS[::-1] if each[-1] in held), ("real",))
    for name in order:
        if lacking := [part for part in parts if part not in members[name]]:
            raise UnfoldrError(
                f"{name} lacks the file of its part {lacking[0]}.",
                "Give every image's magnitude, with all of their phases or none.",
            )
    return [[members[name][part] for part in parts] for name in order], parts


def _axes(file: Path, shape: tuple[int, ...], split: bool) -> tuple[str, ...]:
    """recon records the axes after the third. In other files the fourth has the echoes."""
    count, recorded = len(shape) - 3 - split, record_of(file).get("series", "").split(",")
    names = [*SERIES_AXES[::-1], "volume"]
    inner = recorded if len(recorded) == count and all(recorded) else names[split:][:count]
    plane = ["x", "y"]
    # Slices are stacked across a thin slab, or else along the third axis.
    plane.insert(max(range(3), key=lambda at: (4 * shape[at] < max(shape[:3]), at)), "slice")
    return (*plane, *inner, *[name for name in names if name not in inner][:split])


def _unpacked(
    volumes: list[list[Any]], parts: tuple[str, ...], shape: tuple[int, ...], resources: ExitStack
) -> Mapped:
    """In a temporary file, since a slice of a packed file costs as much as all before it."""
    path = Path(resources.enter_context(tempfile.TemporaryDirectory()), "series")
    dtype = np.dtype("<c8" if parts[1:] or volumes[0][0].get_data_dtype().kind == "c" else "<f4")
    radians = _radians(volumes[-1][1]) if "phase" in parts else 0
    with path.open("wb") as file:
        for member in volumes:
            for at in np.ndindex(member[0].shape[:2:-1]):
                values, *other = (_values(volume, at[::-1]) for volume in member)
                if other and radians:
                    values = values * np.exp(1j * radians * other[0])
                elif other:
                    values = values + 1j * other[0]
                file.write(values.astype(dtype).tobytes("F"))
    return Mapped(path, shape, dtype, order="F")


def _radians(phase: Any) -> float:
    """Those in one unit of a `phase` image. A scanner's own units span one turn."""
    span = float(np.ptp(np.nan_to_num(_values(phase, (-1,) * (phase.ndim - 3)))))
    return 1.0 if span < _MOST_RADIANS else 2 * np.pi / (span + 1)


def _values(volume: Any, at: tuple[int, ...]) -> NDArray[Any]:
    with about(volume.get_filename()), parsing():
        values = np.asarray(volume.dataobj[(..., *at)])
        return values.astype(np.result_type(values, np.float32), copy=False)


def _load(path: Path) -> Any:
    with about(path), parsing():
        return nibabel.load(path, mmap=False, keep_file_open=True)


def _write(grid: Any, path: Path, image: Image) -> None:
    """Only the geometry of the `grid` is copied: a header's text may name the patient."""
    volume = Nifti1Image(image.pixels, None)
    volume.header.set_qform(*grid.get_qform(coded=True))
    volume.header.set_sform(*grid.get_sform(coded=True))
    volume.header["pixdim"][1:4] = grid["pixdim"][1:4]
    volume.header.set_xyzt_units(grid.get_xyzt_units()[0])
    save_volume(path, volume, dict(image.provenance))
    write_sidecar(path, image, None)
