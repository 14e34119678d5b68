"""An array that lies flat in a file, read and written in bounded memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.reading import damaged, parsing

_WINDOW = 2**26

Index = tuple[int | slice, ...]
"""A number or a whole slice for every axis."""


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any], Literal["C", "F"]]:
    """The shape, type and order of the ``.npy`` array that `file` starts with."""
    formats = np.lib.format.read_array_header_1_0, np.lib.format.read_array_header_2_0
    with parsing():
        major, _ = np.lib.format.read_magic(file)
        shape, fortran, dtype = formats[major > 1](file)
    if min(shape, default=0) < 0:
        raise damaged(f"it claims the shape {shape}")
    return shape, dtype, "F" if fortran else "C"


def write_npy_header(file: IO[bytes], shape: tuple[int, ...], dtype: str) -> None:
    """The values are to follow by plain writes: ``np.save`` can leave a file short in silence."""
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


@dataclass(frozen=True)
class Mapped:
    """Each access maps the file anew and a window at a time, so that no page stays resident."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int = 0
    order: Literal["C", "F"] = "C"

    @classmethod
    def of_npy(cls, path: Path) -> "Mapped":
        with path.open("rb") as file:
            shape, dtype, order = npy_header(file)
            return cls(path, shape, dtype, file.tell(), order)

    @classmethod
    def appended(cls, path: Path, shape: tuple[int, ...], order: Literal["C", "F"]) -> "Mapped":
        """Complex zeros at the end of a file. They are written out, so a full disk shows now."""
        with path.open("ab") as file:
            array = cls(path, shape, np.dtype("<c8"), file.tell(), order)
            for start in range(array.offset, array.end, _WINDOW):
                file.write(bytes(min(_WINDOW, array.end - start)))
        return array

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, index: Index) -> NDArray[Any]:
        values = np.empty(self._view("r", index).shape, self.dtype, self.order)
        for window in self._windows(index):
            values[window] = self._view("r", index)[window]
        return values

    def __setitem__(self, index: Index, values: NDArray[Any]) -> None:
        for window in self._windows(index):
            self._view("r+", index)[window] = values[window]

    def _view(self, mode: Literal["r", "r+"], index: Index) -> NDArray[Any]:
        with parsing():  # The file may have been cut since it was opened.
            whole = np.memmap(self.path, self.dtype, mode, self.offset, self.shape, self.order)
        return whole[index]

    def _windows(self, index: Index) -> Iterator[Index]:
        """Ranges of the slowest axis of the part at `index`, which may be spread over the file."""
        view = self._view("r", index)
        axis = int(np.argmax(np.multiply(view.strides, np.greater(view.shape, 1))))
        step = max(1, _WINDOW // view.strides[axis])
        for start in range(0, view.shape[axis], step):
            yield (*[slice(None)] * axis, slice(start, start + step))
