"""Any other HDF5 file with a complex dataset."""

from contextlib import ExitStack
from pathlib import Path

from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.variables import hdf5_variables, python_axes, variable_scan
from unfoldr.io.hdf5 import open_hdf5
from unfoldr.io.reading import Choices
from unfoldr.mri.data.scan import Scan


def read_hdf5(path: Path, choices: Choices, resources: ExitStack) -> Scan:
    if hdf5_is_no_scan(path) and choices.variable is None:
        raise UnfoldrError("The file holds pictures, and no k-space.", "Give the scan's own file.")
    arrays = hdf5_variables(open_hdf5(path, resources), matlab=False)
    return variable_scan(arrays, "hdf5", python_axes, choices, resources)


def hdf5_is_no_scan(path: Path) -> bool:
    """Whether it holds only pictures, under the names that fastMRI and unfoldr give them."""
    with ExitStack() as resources:
        names = list(open_hdf5(path, resources))
    return bool(names) and all(str(name).startswith("reconstruction") for name in names)
