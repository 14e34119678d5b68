"""NumPy's ``.npy``."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from unfoldr.io.reading import Choices, Mapped, check_length
from unfoldr.mri.arrays import array_scan, axis_names, check_complex, usual_axes
from unfoldr.mri.scan import Header, Scan


def read(path: Path, choices: Choices, resources: ExitStack) -> Scan:
    with path.open("rb") as file:
        major, _ = np.lib.format.read_magic(file)
        formats = np.lib.format.read_array_header_1_0, np.lib.format.read_array_header_2_0
        shape, fortran, dtype = formats[major > 1](file)
        array = Mapped(path, shape, dtype, file.tell(), "F" if fortran else "C")
    check_complex(array)
    check_length(path, array.end)
    names = axis_names(choices.axes, shape) if choices.axes else usual_axes(array)
    return array_scan(array, names, Header("npy"), resources)
