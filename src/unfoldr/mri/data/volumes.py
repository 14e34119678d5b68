"""Stacks of planes that may not fit in memory, such as the 2-D problems of a 3-D scan."""

import os
from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import Array, as_numpy, namespace

_BYTES_IN_MEMORY = 2**27


class Transposer:
    """Takes a stack of ``(coil, ky, a)`` sheets along b, and gives ``(coil, ky, b)`` along a.

    One stack is kept at a time. A large one waits in a temporary file, not in memory.
    """

    def __init__(self, resources: ExitStack) -> None:
        self._file = resources.enter_context(SpooledTemporaryFile(_BYTES_IN_MEMORY))  # noqa: SIM115
        self._key: object = None
        self._shape: tuple[int, ...] = ()

    def sheet(
        self, index: int, key: object, stack: Callable[[], Iterable[NDArray[Any]]], depth: int
    ) -> NDArray[Any]:
        """Sheet `index` along a. The `depth` sheets of `stack` are read only if `key` is new."""
        if key != self._key:
            self._key = None
            self._store(stack(), depth)
            self._key = key
        block = np.empty(self._shape, np.complex64)
        self._file.seek(index * block.nbytes)
        self._file.readinto(block.data)
        return np.ascontiguousarray(block.transpose(1, 2, 0))

    def _store(self, sheets: Iterable[NDArray[Any]], depth: int) -> None:
        for b, sheet in enumerate(sheets):
            self._shape = depth, *sheet.shape[:2]
            if sheet.nbytes * depth > _BYTES_IN_MEMORY:
                self._file.rollover()
            for a, block in enumerate(np.ascontiguousarray(sheet.transpose(2, 0, 1), "c8")):
                self._file.seek((a * depth + b) * block.nbytes)
                self._file.write(block.data)


class PlaneStore(ExitStack):
    """Complex arrays or tensors by key. When they are many they wait in a temporary file."""

    def __init__(self) -> None:
        super().__init__()
        self._file = self.enter_context(SpooledTemporaryFile(_BYTES_IN_MEMORY))  # noqa: SIM115
        self._places: dict[Hashable, tuple[int, tuple[int, ...], Any]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def __setitem__(self, key: Hashable, plane: Array) -> None:
        self._places[key] = self._file.seek(0, os.SEEK_END), tuple(plane.shape), namespace(plane)
        self._file.write(np.ascontiguousarray(as_numpy(plane), np.complex64).data)

    def __getitem__(self, key: Hashable) -> Any:
        offset, shape, module = self._places[key]
        plane = np.empty(shape, np.complex64)
        self._file.seek(offset)
        self._file.readinto(plane.data)
        return module.asarray(plane, device="cpu")
