"""Files of named arrays, one of which is k-space: MATLAB's, NumPy's ``.npz`` and plain HDF5."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.plain import whole
from unfoldr.io.arrays.shots import array_shots, trajectory_among
from unfoldr.io.hdf5 import check_stored
from unfoldr.io.reading import Choices, parsing, pick_variable
from unfoldr.mri.data.arrays import Stored, array_scan, axis_names, usual_axes
from unfoldr.mri.data.examination import examined
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.parts import joined_parts, names_parts
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.noncartesian.units import GivenTrajectory

_MOST_LIKELY_COILS = 64
_PARTS = {("real", "imag"), ("re", "im"), ("r", "i")}


@dataclass(frozen=True)
class Hdf5Array:
    """An HDF5 dataset with its real and imaginary parts joined. MATLAB sees the axes reversed."""

    dataset: h5py.Dataset
    reverse: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((self.dataset.shape or ())[:: -1 if self.reverse else 1])

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.complex64 if self.dataset.dtype.names in _PARTS else self.dataset.dtype)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        check_stored(self.dataset)
        with parsing():
            values = self.dataset[index[::-1]].T if self.reverse else self.dataset[index]
        if names := values.dtype.names:
            return np.asarray(values[names[0]] + 1j * values[names[1]])
        return np.asarray(values)


def hdf5_variables(file: h5py.File, matlab: bool) -> dict[str, Hdf5Array]:
    """Every dataset, with a group's members named as MATLAB names a struct's fields."""
    items: dict[str, object] = {}
    with parsing():
        file.visititems(items.__setitem__)
    return {
        name.replace("/", "."): Hdf5Array(item, matlab)
        for name, item in items.items()
        # A name that is not UTF-8 comes as bytes.
        if isinstance(item, h5py.Dataset) and isinstance(name, str) and not name.startswith("#")
    }


def complex_matrices(arrays: Mapping[str, Stored], kinds: str = "c") -> list[str]:
    """The names of the arrays that could be k-space, if its type is of one of these `kinds`."""
    return [
        name
        for name, array in arrays.items()
        if array.dtype.kind in kinds and sum(size > 1 for size in array.shape) > 1
    ]


def coils_last(shape: tuple[int, ...]) -> bool:
    """Whether three sizes can only be a matrix and then its coils."""
    sizes = [size for size in shape if size != 1]
    return len(sizes) == 3 and sizes[2] <= min(_MOST_LIKELY_COILS, min(sizes[:2]) / 2)


def python_axes(array: Stored) -> str:
    """Those of a ``.npy``, unless the coils plainly come last."""
    last = coils_last(array.shape) and array.shape[-3] > array.shape[-1]
    return "kx,ky,coil" if last else ",".join(usual_axes(array))


def variable_scan(
    arrays: Mapping[str, Stored],
    format: str,
    usual: Callable[[Stored], str],
    choices: Choices,
    resources: ExitStack,
) -> Scan:
    """The scan in the one complex array, or the chosen one. `usual` guesses its axes."""
    choice = choices.variable and choices.variable.strip("/").replace("/", ".")
    if names_parts(choices.axes):
        real = complex_matrices(arrays, "fi") or list(arrays)
        choice = pick_variable(real, choice or ("kspace" if "kspace" in real else None), "arrays")
        joined, axes = joined_parts(arrays[choice], choices.axes)
        arrays, choices = {**arrays, choice: joined}, replace(choices, axes=axes)
    if (own := trajectory_among(arrays)) and own != choices.variable:
        if choices.trajectory is None:
            choices = replace(choices, trajectory=GivenTrajectory.of(whole(arrays[own])))
        arrays = {name: array for name, array in arrays.items() if name != own}
    if not (matrices := complex_matrices(arrays)):
        raise UnfoldrError(
            f"None of the file's arrays is complex k-space: it has {list(arrays)[:12]}.",
            "Save k-space as one complex array, or name the axis of its two parts, as in --axes "
            "coil,ky,kx,complex.",
        )
    array = arrays[pick_variable(matrices, choice, "complex arrays")]
    if isinstance(array, Hdf5Array):
        check_stored(array.dataset)
    if choices.trajectory is not None:
        return array_shots(array, Header(format), choices)
    names = axis_names(choices.axes or usual(array), array.shape)
    mask = _mask(arrays.get("mask"), array.shape, last=format != "matlab" and names[-1] != "coil")
    notes = [] if mask is None else ["Samples where the variable 'mask' is 0 are left out."]
    scan = array_scan(array, names, Header(format, notes=tuple(notes)), resources, mask)
    return examined(scan, guessed=not choices.axes)


def _mask(mask: Stored | None, shape: tuple[int, ...], last: bool) -> NDArray[np.bool_] | None:
    """A variable ``mask`` of the array's first or `last` sizes, if it marks samples, not pixels.

    A mask of the object is solid. One of samples is a pattern, with many edges for its area.
    """
    if mask is None or mask.dtype.kind not in "buif" or math.prod(mask.shape) < 2:
        return None
    ones = (1,) * (len(shape) - len(mask.shape))
    sizes = ones + mask.shape if last else mask.shape + ones
    if len(sizes) > len(shape) or any(a not in (1, b) for a, b in zip(sizes, shape, strict=True)):
        return None
    on = np.reshape(whole(mask) != 0, sizes)
    edges = max(np.diff(on, axis=axis).sum(axis).mean() for axis in range(on.ndim))
    return on if edges > 6 else None
