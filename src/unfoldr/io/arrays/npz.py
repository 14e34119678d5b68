"""NumPy's ``.npz``: a zip archive of ``.npy`` files."""

import math
import zipfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.mapped import npy_header
from unfoldr.io.arrays.variables import complex_matrices, python_axes, variable_scan
from unfoldr.io.reading import Choices, cut_off, parsing
from unfoldr.mri.data.scan import Scan

MOST_BYTES = 2**34
_OTHER_CONTENTS = {"measurements": "a video's measurements", "frames": "images"}


class _Member:
    """An array of the archive. It is read whole, and only once its samples are needed."""

    def __init__(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
        self._archive, self._entry = archive, entry
        with parsing(), archive.open(entry) as file:
            self.shape, self.dtype, _ = npy_header(file)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return np.asarray(self._values[index])

    @cached_property
    def _values(self) -> NDArray[Any]:
        if (size := math.prod(self.shape) * self.dtype.itemsize) > self._entry.file_size:
            raise cut_off(f"{self._entry.filename} claims {size:,} bytes, and has fewer")
        if size > MOST_BYTES:
            raise UnfoldrError(
                f"{self._entry.filename} claims {size:,} bytes, and the limit is {MOST_BYTES:,}.",
                "Save it as .npy, which is read a plane at a time.",
            )
        with parsing(), self._archive.open(self._entry) as file:
            return np.lib.format.read_array(file)


def read_npz(path: Path, choices: Choices, resources: ExitStack) -> Scan:
    arrays = npz_members(path, resources)
    if choices.variable is None and (contents := _other_contents(arrays)):
        raise UnfoldrError(f"The file holds {contents}, and no k-space.", "Give a scan's file.")
    return variable_scan(arrays, "npz", python_axes, choices, resources)


def npz_is_no_scan(path: Path, resources: ExitStack) -> bool:
    arrays = npz_members(path, resources)
    return bool(_other_contents(arrays)) or not complex_matrices(arrays)


def npz_members(path: Path, resources: ExitStack) -> dict[str, _Member]:
    with parsing():
        archive = resources.enter_context(zipfile.ZipFile(path))
    entries = (entry for entry in archive.infolist() if entry.filename.endswith(".npy"))
    return {entry.filename.removesuffix(".npy"): _Member(archive, entry) for entry in entries}


def _other_contents(arrays: dict[str, _Member]) -> str | None:
    """What unfoldr's other kinds of ``.npz`` hold, unless there is k-space beside it."""
    if set(complex_matrices(arrays)) - set(_OTHER_CONTENTS):
        return None
    return next((what for name, what in _OTHER_CONTENTS.items() if name in arrays), None)
