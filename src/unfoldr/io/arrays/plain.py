"""An array that is no scan, such as maps or noise samples, from a file that holds just that."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError, about
from unfoldr.io.arrays.bart import open_pair
from unfoldr.io.formats import format_named, function
from unfoldr.io.reading import parsing
from unfoldr.mri.data.arrays import Stored

_SCALARS = 16  # Smaller arrays are settings, such as a field of view.


def is_bart(path: Path) -> bool:
    return path.suffix.lower() in (".cfl", ".hdr") or Path(f"{path}.cfl").is_file()


def read_array(path: Path, resources: ExitStack) -> NDArray[Any]:
    """NumPy's and BART's are mapped and not loaded. Other files must have just one matrix."""
    if not path.is_file() and not is_bart(path):
        raise UnfoldrError(f"There is no file {path}.", "Check its path.")
    with about(path):
        if is_bart(path):
            pair = open_pair(path if path.is_file() else Path(f"{path}.cfl"))
            with parsing():
                return np.memmap(pair.path, pair.dtype, "r", 0, pair.shape, "F")
        if path.suffix.lower() == ".npy":
            with parsing():
                return np.lib.format.open_memmap(path, "r")
        if not (variables := format_named(path).variables):
            raise UnfoldrError("It is no file of arrays.", "Give a .npy, .cfl, .mat or .npz.")
        arrays = function(variables)(path, resources)
        names = [name for name, each in arrays.items() if math.prod(each.shape) > _SCALARS]
        if len(names) != 1:
            raise UnfoldrError(f"It has the arrays {names}.", "Save the one to use by itself.")
        return whole(arrays[names[0]])


def whole(array: Stored) -> NDArray[Any]:
    return np.asarray(array[(slice(None),) * len(array.shape)])
