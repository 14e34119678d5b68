"""The arrays of a MATLAB version 5 file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat


def load(path: Path) -> dict[str, NDArray[Any]]:
    """Every numeric array, with a struct's fields named as ``struct.field``."""
    return dict(_arrays(loadmat(path, appendmat=False), ""))


def _arrays(variables: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, NDArray[Any]]]:
    for name, value in variables.items():
        if not isinstance(value, np.ndarray):
            continue
        if value.dtype.names and value.size == 1:
            fields = {field: value[field].item() for field in value.dtype.names}
            yield from _arrays(fields, f"{prefix}{name}.")
        elif value.dtype.kind in "buifc":
            yield f"{prefix}{name}", value
