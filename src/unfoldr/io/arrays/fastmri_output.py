"""Writing fastMRI's ``.h5``: images, k-space and simulated scans."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import Array, as_numpy
from unfoldr.core.filters import total_power
from unfoldr.core.fourier import ifft
from unfoldr.io.arrays.fastmri import TARGETS
from unfoldr.io.raw.mrd.header import minimal_header
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.export import Export
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.sampling import box_shape

T = TypeVar("T")


def write_fastmri_image(path: Path, image: Image) -> None:
    """The submission layout: ``reconstruction``, with one image after another."""
    with new_hdf5(path) as (file, _):
        file["reconstruction"] = image.in_plane_order()
        file.attrs.update(image.record())


def write_fastmri_kspace(path: Path, export: Export) -> None:
    """The test layout. If the same whole lines are missing throughout, `mask` names the others."""
    scan = export.scan
    leading = [name for name in scan.sizes if name in scan.axes] or ["slice"]
    names = [*leading, *(name for name in ("coil", "kz") if name in scan.order), "kx", "ky"]
    seen = np.zeros(scan.shape, bool)

    def watched(samples: NDArray[Any]) -> NDArray[Any]:
        np.logical_or(seen, as_numpy(samples).any(0), out=seen)
        return samples

    with new_hdf5(path) as (file, disk):
        samples = file.create_dataset("kspace", export.shape(names), np.complex64)
        replace(export, planes=map(watched, disk.while_sound(export.planes))).fill(samples, names)
        file.attrs.update(export.provenance, axes=",".join(names), simulated=scan.header.simulated)
        if subject := scan.header.public_subject:
            file.attrs["patient_id"] = subject
        if scan.decoupled:
            return
        sampling, lines = Cartesian.of(seen), np.any(seen, 1)
        file["ismrmrd_header"] = minimal_header(
            scan.shape, scan.image_shape, sampling.extent[0], scan.header.geometry.spacing
        )
        if sampling.missing.any() and np.array_equal(seen, lines[:, None] & seen.any(0)):
            file["mask"] = lines
            file.attrs["acceleration"] = round(sampling.acceleration)
            file.attrs["num_low_frequency"] = box_shape(sampling.calibration)[0]


def write_training_file(
    path: Path,
    slices: Iterable[Array],
    *,
    subject: str,
    spacing: tuple[float, float, float] | None = None,
    axis: str = "slice",
) -> None:
    """Write simulated, fully sampled ``(coil, ky, kx)`` slices in the training layout.

    Args:
        path: The file to write.
        slices: One or more slices of one shape. Only one is held at a time.
        subject: Whose anatomy they show, so that validation can be split by subject.
        spacing: The voxel's size along x, y and z in millimetres, if known.
        axis: ``time`` if they are the frames of one slice.
    """
    with new_hdf5(path) as (file, disk):
        peak = energy = 0.0
        for samples in map(as_numpy, disk.while_sound(slices)):
            target = np.sqrt(total_power(ifft(samples).astype(complex))).astype(np.float32)
            _append(file, "kspace", samples.mT.astype(np.complex64))
            _append(file, TARGETS[0], target.mT)
            peak = max(peak, float(target.max()))
            energy += float(np.square(target, dtype=float).sum())
        shape = file["kspace"].shape[:-3:-1]
        file["ismrmrd_header"] = minimal_header(shape, shape, slice(0, shape[0]), spacing)
        file.attrs.update(
            acquisition="SIMULATED", max=peak, norm=energy**0.5, patient_id=subject, simulated=True
        )
        file.attrs.update(software="unfoldr", axes=f"{axis},coil,kx,ky")


class _Disk(io.FileIO):
    """A file that keeps a failure from the HDF5 library, which can crash after a failed write."""

    failure: BaseException | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except (OSError, KeyboardInterrupt) as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except (OSError, KeyboardInterrupt) as error:
            self.failure = self.failure or error
            return 0

    def while_sound(self, planes: Iterable[T]) -> Iterator[T]:
        """Yield `planes`, but make no more of them once a write has failed."""
        for plane in planes:
            yield plane
            if self.failure:
                raise self.failure


@contextmanager
def new_hdf5(path: Path) -> Iterator[tuple[h5py.File, _Disk]]:
    """A file to write, which raises the first failure of its disk when it closes."""
    with _Disk(path, "w+") as disk:
        try:
            with h5py.File(disk, "w") as file:
                yield file, disk
        finally:
            if disk.failure:
                raise disk.failure


def _append(file: h5py.File, name: str, values: NDArray[np.generic]) -> None:
    if name not in file:
        shape = values.shape
        file.create_dataset(
            name, (0, *shape), values.dtype, maxshape=(None, *shape), chunks=(1, *shape)
        )
    file[name].resize(len(file[name]) + 1, axis=0)
    file[name][-1] = values
