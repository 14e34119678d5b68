"""MNIST's idx files of pictures, gzipped or not."""

import gzip
import math
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError, about
from unfoldr.io.reading import cut_off, parsing

_MAGIC = b"\0\0\x08\x03"  # Unsigned bytes, on three axes.
_MOST_BYTES = 2**30


def is_mnist(path: Path) -> bool:
    """Whether the file begins as an idx file of pictures does, whatever its name."""
    with about(path), parsing():
        return _read(path, len(_MAGIC)) == _MAGIC


def read_mnist(path: Path) -> NDArray[np.uint8]:
    """The pictures ``(digit, y, x)``."""
    with about(path), parsing():
        shape = struct.unpack(">4x3I", _read(path, 16))
        if (size := math.prod(shape)) > _MOST_BYTES:
            raise UnfoldrError(f"It claims {size:,} pixels.", f"Give at most {_MOST_BYTES:,}.")
        pixels = np.frombuffer(_read(path, 16 + size), np.uint8, offset=16)
        if len(pixels) < size:
            raise cut_off(f"it has {len(pixels):,} of its {size:,} pixels")
        return pixels.reshape(shape)


def _read(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        return (gzip.GzipFile(fileobj=file) if zipped else file).read(count)
