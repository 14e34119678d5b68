"""NumPy's ``.npy``. Ours end in a line of JSON, after the data, which readers pass over."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from unfoldr.io.arrays.mapped import Mapped, write_npy_header
from unfoldr.io.arrays.shots import array_shots
from unfoldr.io.kinds import record_of
from unfoldr.io.reading import Choices, check_length
from unfoldr.mri.data.arrays import array_scan, axis_names, check_complex, usual_axes
from unfoldr.mri.data.examination import examined
from unfoldr.mri.data.export import Export
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.parts import joined_parts
from unfoldr.mri.data.scan import Scan


def read_npy(path: Path, choices: Choices, resources: ExitStack) -> Scan:
    array, axes = joined_parts(stored := Mapped.of_npy(path), choices.axes)
    check_complex(array)
    check_length(path, stored.end)
    choices = replace(choices, axes=axes or record_of(path).get("axes"))
    if choices.trajectory is not None:
        return array_shots(array, Header("npy"), choices)
    names = axis_names(choices.axes, array.shape) if choices.axes else usual_axes(array)
    return examined(array_scan(array, names, Header("npy"), resources), guessed=not choices.axes)


def write_npy_image(path: Path, image: Image) -> None:
    with path.open("wb") as file:
        write_npy_header(file, image.pixels.shape, image.pixels.dtype.str)
        file.write(np.ascontiguousarray(image.pixels).data)
    append_record(path, image.record(), image.axes)


def write_npy(path: Path, export: Export) -> None:
    shape = export.shape(names := export.axes)
    with path.open("wb") as file:
        write_npy_header(file, shape, "<c8")
    export.fill(Mapped.appended(path, shape, "C"), names)
    append_record(path, export.provenance, names)


def append_record(path: Path, record: Mapping[str, str], axes: Sequence[str]) -> None:
    """End a ``.npy`` file with what made it, and the names of its axes."""
    with path.open("ab") as file:
        file.write(f"\n{json.dumps({**record, 'axes': ','.join(axes)})}\n".encode())
