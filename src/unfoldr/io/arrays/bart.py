"""BART's ``.hdr`` and ``.cfl``: sizes as text, and complex64 with the first index fastest."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.mapped import Mapped
from unfoldr.io.arrays.shots import array_shots
from unfoldr.io.kinds import kind_of
from unfoldr.io.reading import Choices, check_length, partner
from unfoldr.mri.data.arrays import array_scan, axis_names
from unfoldr.mri.data.examination import examined
from unfoldr.mri.data.export import Export
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.scan import ENCODED_AXES, Scan, image_axis

_SAMPLE = np.dtype("<c8")
_RANK = 16
_DIMENSIONS = {
    "kx": 0,
    "ky": 1,
    "kz": 2,
    "coil": 3,
    "echo": 5,
    "time": 10,
    "repetition": 11,
    "slice": 13,
    "average": 14,
    "set": 15,
}


def read_bart(path: Path, choices: Choices, resources: ExitStack) -> Scan | None:
    if path.suffix.lower() not in (".cfl", ".hdr"):
        return None
    array = open_pair(path)
    if choices.trajectory is not None:
        return array_shots(array, Header("bart"), choices)
    names = axis_names(choices.axes, array.shape) if choices.axes else _names(array.shape)
    guessed = not choices.axes and kind_of(path) != "k-space"
    return examined(array_scan(array, names, Header("bart"), resources), guessed)


def open_pair(path: Path) -> Mapped:
    """The array of the pair of files that `path` is one of."""
    remedy = "Keep BART's .hdr and .cfl side by side."
    header, samples = (partner(path, suffix, remedy) for suffix in (".hdr", ".cfl"))
    sizes = re.search(r"^# *Dimensions\s*\n([\d \t]+)$", header.read_text("latin-1"), re.MULTILINE)
    if not sizes:
        raise UnfoldrError(
            f"{header.name} has no '# Dimensions' line with sizes under it.", "Export it again."
        )
    shape = tuple(map(int, sizes[1].split()))
    array = Mapped(samples, shape, _SAMPLE, order="F")
    check_length(samples, array.end)
    if samples.stat().st_size > array.end:
        raise UnfoldrError(
            f"The file is longer than the sizes in {header.name} allow.",
            "Export both files again, in single precision.",
        )
    return array


def write_bart_image(path: Path, image: Image) -> None:
    encoded = {image_axis(name): name for name in ENCODED_AXES}
    axes = [encoded.get(name, name) for name in image.axes]
    names = _layout(axes, image.header)
    sizes = dict(zip(axes, image.pixels.shape, strict=True))
    _write_header(path, [sizes[name] if name else 1 for name in names], image.record())
    slowest_first = [axes.index(name) for name in reversed(names) if name]
    # ndarray.tofile can leave a file short without a word.
    path.write_bytes(image.pixels.transpose(slowest_first).astype(_SAMPLE, order="C").data)


def write_bart_kspace(path: Path, export: Export) -> None:
    write_pair(path, export, _layout(export.scan.order, export.scan.header))


def write_pair(path: Path, export: Export, names: Sequence[str | None]) -> None:
    """`names` are those of BART's dimensions."""
    _write_header(path, export.shape(names), export.provenance)
    export.fill(Mapped.appended(path, export.shape(names), "F"), names)


def _names(shape: tuple[int, ...]) -> list[str | None]:
    meanings = {dimension: name for name, dimension in _DIMENSIONS.items()}
    encoded = [dimension for dimension, size in enumerate(shape[:3]) if size != 1]
    if len(encoded) == 2:  # A single plane, which may be that of the two phase axes.
        meanings |= dict(zip(encoded, ("kx", "ky") if 0 in encoded else ("ky", "kx"), strict=True))
    unknown = [at for at, size in enumerate(shape) if size != 1 and at not in meanings]
    if len(encoded) < 2 or unknown:
        raise UnfoldrError(
            f"The sizes {' '.join(map(str, shape))} are not those of Cartesian k-space in BART.",
            "Name the axes that are longer than 1, as in --axes kx,ky,coil,time; or give "
            "--trajectory.",
        )
    return [None if size == 1 else meanings[at] for at, size in enumerate(shape)]


def _layout(axes: Sequence[str], header: Header) -> list[str | None]:
    """The name of each of BART's dimensions. A plane of the two phase axes stays one."""
    dimensions = dict(_DIMENSIONS)
    if header.format == "bart" and "kz" not in axes and axes.index("ky") < axes.index("kx"):
        dimensions["kx"] = dimensions["kz"]
    names = {dimensions[name]: name for name in axes}
    return [names.get(dimension) for dimension in range(_RANK)]


def _write_header(path: Path, shape: Sequence[int], record: Mapping[str, str]) -> None:
    text = f"# Dimensions\n{' '.join(map(str, shape))}\n# Creator\n{json.dumps(dict(record))}\n"
    path.with_suffix(".hdr").write_text(text)
