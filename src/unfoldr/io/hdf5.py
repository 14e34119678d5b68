"""What the formats that live in HDF5 share."""

from contextlib import ExitStack
from pathlib import Path

import h5py

from unfoldr.errors import UnfoldrError
from unfoldr.io.guard import guarded
from unfoldr.io.reading import parsing

_BEST_COMPRESSION = 2000
_SMALL = 2**24


def open_hdf5(path: Path, resources: ExitStack) -> h5py.File:
    if guarded("hdf5", path) is not True:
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


def check_stored(dataset: h5py.Dataset) -> None:
    """Refuse a dataset that claims far more than the file holds: HDF5 would make up zeros."""
    with parsing():
        stored = min(dataset.id.get_storage_size(), dataset.file.id.get_filesize())
    if dataset.nbytes > max(_BEST_COMPRESSION * stored, _SMALL):
        raise UnfoldrError(
            f"{dataset.name!r} claims the shape {dataset.shape}, far more than the file holds.",
            "The file is damaged or unfinished. Export it again.",
        )
