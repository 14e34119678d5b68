"""What the formats that live in HDF5 share."""

from contextlib import ExitStack
from pathlib import Path

import h5py

from unfoldr.errors import UnfoldrError

_BEST_COMPRESSION = 2000
_SMALL = 2**24


def open_hdf5(path: Path, resources: ExitStack) -> h5py.File:
    """Open read-only and without a lock, which a read-only or network disk may not give."""
    return resources.enter_context(h5py.File(path, "r", locking=False))


def check_stored(dataset: h5py.Dataset) -> None:
    """Refuse a dataset that claims far more than the file holds: HDF5 would make up zeros."""
    stored = min(dataset.id.get_storage_size(), dataset.file.id.get_filesize())
    if dataset.nbytes > max(_BEST_COMPRESSION * stored, _SMALL):
        raise UnfoldrError(
            f"{dataset.name!r} claims the shape {dataset.shape}, far more than the file holds.",
            "The file is damaged or unfinished. Export it again.",
        )
