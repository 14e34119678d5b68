"""What the formats that live in HDF5 share."""

import time
from contextlib import ExitStack
from pathlib import Path

import h5py

from unfoldr.errors import UnfoldrError
from unfoldr.io.guard import guarded
from unfoldr.io.reading import parsing

_BEST_COMPRESSION = 2000
_SMALL = 2**24
_CLOCK_TICK = 2  # Some file systems give two changes within so many seconds the same time.

_readable: set[tuple[Path, int, int, int]] = set()


def open_hdf5(path: Path, resources: ExitStack) -> h5py.File:
    if not _is_readable(path):
        raise UnfoldrError(
            "The file is damaged: the HDF5 library cannot read its structure.",
            "Copy or export it again.",
        )
    try:
        with parsing():
            return resources.enter_context(h5py.File(path, "r"))
    except BlockingIOError as error:
        raise UnfoldrError(
            "Another program has the file open for writing.", "Close it there first."
        ) from error


def _is_readable(path: Path) -> bool:
    """The guard goes through all the readouts, so it is asked once for a file that stays as is."""
    stat, now = path.stat(), time.time()
    if (key := (path, stat.st_ino, stat.st_size, stat.st_ctime_ns)) in _readable:
        return True
    if (readable := guarded("hdf5", path) is True) and now > stat.st_ctime + _CLOCK_TICK:
        _readable.add(key)
    return readable


def check_stored(dataset: h5py.Dataset) -> None:
    """Refuse a dataset that claims far more than the file holds: HDF5 would make up zeros."""
    with parsing():
        stored = min(dataset.id.get_storage_size(), dataset.file.id.get_filesize())
    if dataset.nbytes > max(_BEST_COMPRESSION * stored, _SMALL):
        raise UnfoldrError(
            f"{dataset.name!r} claims the shape {dataset.shape}, far more than the file holds.",
            "The file is damaged or unfinished. Export it again.",
        )
