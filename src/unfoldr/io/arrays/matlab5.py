"""The numeric arrays of a MATLAB version 5 file: nested elements, each a type, a length and data.

``scipy.io.loadmat`` is not used, because one damaged byte can make it crash the interpreter.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.mapped import Index
from unfoldr.io.reading import cut_off

_NUMBERS = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_MATRIX, _COMPRESSED = 14, 15
_STRUCT_CLASS, _NUMERIC_CLASSES, _COMPLEX_FLAG = 2, range(6, 16), 0x800
_MAX_BYTES = 2**32
_MAX_DEPTH = 16


@dataclass(frozen=True)
class _Complex:
    """The two parts, which the format keeps apart, joined a piece at a time."""

    real: NDArray[Any]
    imaginary: NDArray[Any]
    dtype: np.dtype[Any] = np.dtype(complex)  # noqa: RUF009

    @property
    def shape(self) -> tuple[int, ...]:
        return self.real.shape

    def __getitem__(self, index: Index) -> NDArray[Any]:
        return np.asarray(self.real[index] + 1j * self.imaginary[index])


Array = NDArray[Any] | _Complex


def load(path: Path) -> dict[str, Array]:
    """Every numeric array, with a struct's fields named as ``struct.field``."""
    content = np.memmap(path, mode="r").data
    order = ">" if content[126:128] == b"MI" else "<"
    arrays: dict[str, Array] = {}
    for kind, data in _elements(content[128:], order):
        if kind == _COMPRESSED:
            kind, data = next(_elements(_inflated(data), order))
        if kind == _MATRIX:
            arrays.update(_arrays(data, order))
    return arrays


def _inflated(data: memoryview) -> memoryview:
    inflater = zlib.decompressobj()
    content = inflater.decompress(data, _MAX_BYTES)
    if not inflater.eof:
        raise cut_off("a compressed variable does not end within the format's 4 GB")
    return memoryview(content)


def _elements(content: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    at = 0
    while at < len(content):
        kind, length = struct.unpack_from(f"{order}II", content, at)
        if kind >> 16:  # Up to four bytes share a word with their type.
            kind, length, start, step = kind & 0xFFFF, kind >> 16, at + 4, 8
        else:
            start, step = at + 8, 8 + length + (0 if kind == _COMPRESSED else -length % 8)
        if start + length > len(content) or not kind:
            raise cut_off(
                f"an element claims {length:,} bytes, and {len(content) - start:,} follow"
            )
        yield kind, content[start : start + length]
        at += step


def _arrays(matrix: memoryview, order: str, *path: str) -> Iterator[tuple[str, Array]]:
    """The arrays in a variable, or in the field at `path`."""
    if len(path) > _MAX_DEPTH:
        raise UnfoldrError(f"Its structs nest over {_MAX_DEPTH} deep.", "Save the k-space alone.")
    parts = _elements(matrix, order)

    def numbers() -> NDArray[Any]:
        kind, data = next(parts)
        return np.frombuffer(data, order + _NUMBERS[kind])

    flags = int(numbers()[0]) if matrix else 0
    if (kind := flags & 0xFF) != _STRUCT_CLASS and kind not in _NUMERIC_CLASSES:
        return
    shape, name = numbers().tolist(), bytes(next(parts)[1]).decode("latin-1")
    path = path or (name,)
    if kind != _STRUCT_CLASS:
        count = 2 if flags & _COMPLEX_FLAG else 1
        values = [numbers().reshape(shape, order="F") for _ in range(count)]
        yield ".".join(path), _Complex(values[0], values[1]) if count == 2 else values[0]
    elif math.prod(shape) == 1:
        width = int(numbers()[0])
        fields = np.frombuffer(next(parts)[1], f"S{max(width, 1)}")
        for field, (_, data) in zip(fields, parts, strict=False):
            yield from _arrays(data, order, *path, field.decode("latin-1"))
