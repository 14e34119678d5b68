"""Planes of many scans in any order, without opening a file for each."""

import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from os import getpid
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from unfoldr.errors import about, room_for
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.scan import Scan

_MOST_OPEN = 32

_Open = dict[Path, tuple[Scan, ExitStack]]
_Opener = Callable[[Path], AbstractContextManager[Scan]]


class OpenScans:
    """Keeps the scans that were last read open, until it is dropped itself.

    Each process opens its own, since a loader's workers would otherwise share their place in a
    file. It pickles, for workers that are not forked.
    """

    def __init__(
        self, opener: _Opener, unpacked: dict[Path, tuple[Path, list[int]]] | None = None
    ) -> None:
        self._opener, self._unpacked = opener, unpacked or {}
        self._open: dict[int, _Open] = defaultdict(dict)
        weakref.finalize(self, _close, self._open)

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenScans, (self._opener, self._unpacked)

    def prepare(self, path: Path, scan: Scan) -> None:
        """Unpack the planes to a temporary file, if reading one takes the whole scan.

        A plane of a 3-D scan needs the transform of its volume, and MATLAB compresses whole arrays.
        """
        if scan.shots or (not scan.decoupled and scan.header.format != "matlab"):
            return
        folder = Path(tempfile.mkdtemp(prefix="unfoldr-"))
        weakref.finalize(self, _remove, folder, getpid())
        stack, starts = folder / "planes", []
        with room_for(f"the planes of {path} to {folder.parent}"), about(path):  # noqa: SIM117
            with stack.open("wb") as file:
                for plane in scan:
                    starts.append(file.tell())
                    _write(plane, file)
        self._unpacked[path] = stack, starts

    def read(self, path: Path, index: int) -> KSpace:
        if path in self._unpacked:
            stack, starts = self._unpacked[path]
            with stack.open("rb") as file:
                file.seek(starts[index])
                return _read(file)
        scans = self._open[getpid()]
        if (entry := scans.pop(path, None)) is None:
            resources = ExitStack()
            entry = resources.enter_context(self._opener(path)), resources
        scans[path] = entry
        if len(scans) > _MOST_OPEN:
            scans.pop(next(iter(scans)))[1].close()
        with about(path):
            return entry[0][index]


def _write(plane: KSpace, file: BinaryIO) -> None:
    """What the plane lacks is written as a lone zero."""
    extent = torch.tensor([(part.start, part.stop) for part in plane.sampling.extent])
    for part in (extent, plane.samples, plane.mask, plane.reference, plane.noise, plane.maps):
        array = np.zeros(()) if part is None else part.numpy(force=True).copy()
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.tobytes())  # np.save would not tell a full disk from other failures.


def _read(file: BinaryIO) -> KSpace:
    rows, columns = (slice(*part) for part in np.load(file).tolist())
    samples, mask, *others = (torch.from_numpy(np.load(file)) for _ in range(5))
    known = (each if each.ndim else None for each in others)
    return KSpace(samples, Cartesian(mask.numpy(), (rows, columns)), *known)


def _close(by_process: dict[int, _Open]) -> None:
    for _, resources in by_process[getpid()].values():
        resources.close()


def _remove(folder: Path, owner: int) -> None:
    if getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
