"""Planes of many scans in any order, without opening a file for each."""

import shutil
import tempfile
import weakref
from collections import defaultdict
from contextlib import ExitStack
from os import getpid
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unfoldr.errors import about, room_for
from unfoldr.io.scans import open_scan
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.scan import Scan

_MOST_OPEN = 32

_Open = dict[tuple[Path, str | None], tuple[Scan, ExitStack]]


class OpenScans:
    """Keeps the scans that were last read open, until it is dropped itself.

    Each process opens its own, since a loader's workers would otherwise share their place in a
    file. It pickles, for workers that are not forked.
    """

    def __init__(self, unpacked: dict[Path, tuple[Path, tuple[int, ...]]] | None = None) -> None:
        self._unpacked = unpacked or {}
        self._open: dict[int, _Open] = defaultdict(dict)
        weakref.finalize(self, _close, self._open)

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenScans, (self._unpacked,)

    def prepare(self, path: Path, scan: Scan) -> None:
        """Unpack the planes to a temporary file, if reading one takes the whole scan.

        A plane of a 3-D scan needs the transform of its volume, and MATLAB compresses whole arrays.
        """
        if scan.shots or ("x" not in scan.axes and scan.header.format != "matlab"):
            return
        folder = Path(tempfile.mkdtemp(prefix="unfoldr-"))
        weakref.finalize(self, _remove, folder, getpid())
        stack = folder / "planes"
        with room_for(f"the planes of {path} to {folder.parent}"), about(path):  # noqa: SIM117
            with stack.open("wb") as file:
                for plane in scan:
                    file.write(plane.samples.to(torch.complex64).contiguous().numpy().data)
        self._unpacked[path] = stack, (len(scan), scan.coils, *scan.shape)

    def read(self, path: Path, axes: str | None, index: int) -> KSpace:
        if path in self._unpacked:
            stack, shape = self._unpacked[path]
            return KSpace.of(np.array(np.memmap(stack, np.complex64, "r", shape=shape)[index]))
        scans = self._open[getpid()]
        if (entry := scans.pop((path, axes), None)) is None:
            resources = ExitStack()
            entry = resources.enter_context(open_scan(path, axes)), resources
        scans[path, axes] = entry
        if len(scans) > _MOST_OPEN:
            scans.pop(next(iter(scans)))[1].close()
        with about(path):
            return entry[0][index]


def _close(by_process: dict[int, _Open]) -> None:
    for _, resources in by_process[getpid()].values():
        resources.close()


def _remove(folder: Path, owner: int) -> None:
    if getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
