"""Public data sets that call their HDF5 dataset ``kspace``, and lay it out in a way of their own.

Each is known by its type, its rank and its neighbours. ``--axes`` overrides them all.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from unfoldr.core.fourier import ifft, resize
from unfoldr.errors import room_for
from unfoldr.io.arrays.shots import array_shots
from unfoldr.io.arrays.variables import Hdf5Array
from unfoldr.io.hdf5 import check_stored, open_hdf5
from unfoldr.io.reading import Choices, parsing
from unfoldr.mri.data.arrays import Stored, array_scan
from unfoldr.mri.data.examination import examined
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.parts import joined_parts
from unfoldr.mri.data.scan import Scan, check_size
from unfoldr.mri.data.volumes import Transposer
from unfoldr.mri.noncartesian.designs import spokes
from unfoldr.mri.noncartesian.units import GivenTrajectory

_MOST_INTERPOLATION = 4


def read_public(path: Path, choices: Choices, resources: ExitStack) -> Scan | None:
    file = open_hdf5(path, resources)
    if not isinstance(dataset := file.get("kspace"), h5py.Dataset) or choices.axes:
        return None
    with parsing():
        names, array = set(file), Hdf5Array(dataset)
        kind, shape, ours = array.dtype.kind, array.shape, "software" in file.attrs
    if ours or "ismrmrd_header" in names or choices.variable not in (None, "kspace"):
        return None
    if kind == "f" and len(shape) == 5 and shape[0] == 2 and "temptv" in names:
        check_stored(dataset)
        return _breast(array, getattr(file.get("temptv"), "shape", ()), choices, resources)
    if choices.trajectory is not None:
        return None
    if kind == "f" and len(shape) == 4 and shape[-1] % 2 == 0 and 2 < shape[-1] <= 2 * 64:
        check_stored(dataset)
        return _calgary(array, resources)
    if kind == "c" and len(shape) == 5 and names & {"maps", "target"}:
        check_stored(dataset)
        axes = "slice", "ky", "kx", "echo", "coil"
        return examined(array_scan(array, axes, Header("skm-tea"), resources), guessed=True)
    return None


def _calgary(array: Stored, resources: ExitStack) -> Scan:
    """Its readout is transformed already, and its images are those of a transform with no shifts.

    That moves them by half a view from ours, wherever k = 0 lies.
    """
    samples, _ = joined_parts(array, "slice,ky,kx,coil+complex")
    scan = array_scan(samples, ("slice", "ky", "kx", "coil"), Header("calgary-campinas"), resources)
    ramps = (np.exp(2j * np.pi * (np.arange(n) * (n // 2) % n) / n) for n in scan.shape)
    shift = np.outer(*ramps).astype(np.complex64)
    moved = scan.changed(lambda plane, _: replace(plane, samples=plane.samples * shift))
    return examined(moved, guessed=True)


@dataclass(frozen=True)
class _Stars:
    """A stack of stars ``(shot, sample, coil, kz)`` as ``(slice, coil, sample, shot)``.

    It is transformed once and a spoke at a time, since the partitions are its fastest axis.
    """

    array: Stored
    shape: tuple[int, int, int, int]
    slices: Transposer
    dtype: np.dtype[Any] = np.dtype(np.complex64)  # noqa: RUF009

    def __getitem__(self, index: Any) -> NDArray[Any]:
        depth, _, _, shots = self.shape

        def transformed() -> Iterator[NDArray[Any]]:
            for shot in range(shots):
                spoke = self.array[(shot, *[slice(None)] * 3)].swapaxes(0, 1)
                yield ifft(resize(spoke, [depth]), [-1])

        with room_for("the scan's slices to a temporary file"):
            return self.slices.sheet(index[0], True, transformed, shots)


def _breast(array: Stored, images: tuple[int, ...], choices: Choices, resources: ExitStack) -> Scan:
    """Golden-angle spokes, oversampled twice. Zeros fill the partitions up to its own `images`."""
    samples, _ = joined_parts(array, "complex,shot,sample,coil,kz")
    shots, length, coils, depth = samples.shape
    if images and depth < images[0] <= _MOST_INTERPOLATION * depth:
        depth = images[0]
    check_size(coils, (shots, length), depth)
    side = max(length // 2, 1)
    own = GivenTrajectory(spokes("golden", shots, length, side), True, (side, side))
    choices = replace(choices, axes="slice,coil,sample,shot", trajectory=choices.trajectory or own)
    stars = _Stars(samples, (depth, coils, length, shots), Transposer(resources))
    return array_shots(stars, Header("fastmri-breast"), choices)
