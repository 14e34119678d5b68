"""MATLAB's ``.mat``: version 5 (also saved as 6 and 7), and version 7.3, which is HDF5."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays import matlab5
from unfoldr.io.hdf5 import check_stored, open_hdf5
from unfoldr.io.reading import Choices, pick_variable
from unfoldr.mri.data.arrays import Stored, array_scan, axis_names
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.scan import Scan

_VERSION_7_3 = b"\x00\x02IM", b"\x02\x00MI"
_MOST_LIKELY_COILS = 64


@dataclass(frozen=True)
class _Variable:
    """An HDF5 dataset as MATLAB sees it: the axes reversed, and real and imaginary parts joined."""

    dataset: h5py.Dataset

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dataset.shape[::-1])

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.complex64 if self.dataset.dtype.names else self.dataset.dtype)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        values = self.dataset[index[::-1]].T
        return np.asarray(values["real"] + 1j * values["imag"] if values.dtype.names else values)


def read(path: Path, choices: Choices, resources: ExitStack) -> Scan:
    with path.open("rb") as file:
        hdf5 = file.read(128)[124:] in _VERSION_7_3
    arrays = _version_7_3(path, resources) if hdf5 else matlab5.load(path)
    matrices = {
        name: array
        for name, array in arrays.items()
        if array.dtype.kind == "c" and sum(size > 1 for size in array.shape) > 1
    }
    if not matrices:
        raise UnfoldrError(
            f"None of the file's arrays is complex k-space: it has {list(arrays)[:12]}.",
            "Save k-space as one complex array, in a variable or a field of a struct.",
        )
    array = matrices[pick_variable(list(matrices), choices.variable, "complex arrays")]
    if isinstance(array, _Variable):
        check_stored(array.dataset)
    names = axis_names(choices.axes or _usual_axes(array.shape), array.shape)
    mask = _mask(arrays.get("mask"), array.shape)
    notes = [] if choices.axes else [f"Its axes are read as {','.join(filter(None, names))}."]
    notes += [] if mask is None else ["Samples where the variable 'mask' is 0 are left out."]
    return array_scan(array, names, Header("matlab", notes=tuple(notes)), resources, mask)


def _version_7_3(path: Path, resources: ExitStack) -> Mapping[str, Stored]:
    arrays = {}

    def collect(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and not name.startswith("#"):
            arrays[name.replace("/", ".")] = _Variable(item)

    open_hdf5(path, resources).visititems(collect)
    return arrays


def _usual_axes(shape: tuple[int, ...]) -> str:
    """Readout, phase and coils, if the sizes leave no doubt."""
    sizes = [size for size in shape if size != 1]
    if len(sizes) == 2:
        return "kx,ky"
    if len(sizes) == 3 and sizes[2] <= min(_MOST_LIKELY_COILS, min(sizes[:2]) / 2):
        return "kx,ky,coil"
    likely = {
        3: "kx,ky,coil or coil,ky,kx or kx,coil,ky or kx,ky,slice or kx,ky,kz",
        4: "kx,ky,coil,slice or kx,ky,slice,coil or kx,ky,kz,coil or kx,ky,coil,time",
    }
    raise UnfoldrError(
        f"The axes of its {'×'.join(map(str, shape))} array are ambiguous.",
        f"Name them with --axes, such as {likely.get(len(sizes), 'kx,ky,coil,slice,echo')}.",
    )


def _mask(mask: Stored | None, shape: tuple[int, ...]) -> NDArray[np.bool_] | None:
    """A variable ``mask`` of the array's first sizes, if it marks samples rather than pixels.

    A mask of the object is solid. One of samples is a pattern, with many edges for its area.
    """
    if mask is None or mask.dtype.kind not in "buif" or math.prod(mask.shape) < 2:
        return None
    sizes = mask.shape + (1,) * (len(shape) - len(mask.shape))
    if len(sizes) > len(shape) or any(a not in (1, b) for a, b in zip(sizes, shape, strict=True)):
        return None
    on = np.reshape(mask[(slice(None),) * len(mask.shape)] != 0, sizes)
    edges = max(np.diff(on, axis=axis).sum(axis).mean() for axis in range(on.ndim))
    return on if edges > 6 else None
