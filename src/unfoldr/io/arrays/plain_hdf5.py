"""Any other HDF5 file with a complex dataset."""

from contextlib import ExitStack
from pathlib import Path

import h5py

from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.variables import hdf5_variables, python_axes, variable_scan
from unfoldr.io.hdf5 import open_hdf5
from unfoldr.io.reading import Choices
from unfoldr.mri.data.scan import Scan


def read_hdf5(path: Path, choices: Choices, resources: ExitStack) -> Scan:
    for what, holds in (("ISMRMRD images", mrd_is_no_scan), ("images", hdf5_is_no_scan)):
        if choices.variable is None and holds(path, resources):
            raise UnfoldrError(
                f"The file holds {what}, and no k-space.", "Give the scan's own file."
            )
    arrays = hdf5_variables(open_hdf5(path, resources), matlab=False)
    return variable_scan(arrays, "hdf5", python_axes, choices, resources)


def hdf5_is_no_scan(path: Path, resources: ExitStack) -> bool:
    """Whether it holds only images, under the names that fastMRI and unfoldr give them."""
    names = list(open_hdf5(path, resources))
    return bool(names) and all(str(name).startswith("reconstruction") for name in names)


def mrd_is_no_scan(path: Path, resources: ExitStack) -> bool:
    """Whether it has ISMRMRD images, and no readouts."""
    groups = [g for g in open_hdf5(path, resources).values() if isinstance(g, h5py.Group)]
    images = any(f"{name}/attributes" in group for group in groups for name in group)
    return images and not any("data" in group for group in groups)
