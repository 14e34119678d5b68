"""What goes into an MRI method, and what comes out."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.arguments import checked
from unfoldr.core.arrays import like
from unfoldr.core.filters import peak_of
from unfoldr.core.fourier import fft, ifft, nearest, space_of
from unfoldr.mri.data.plane import Plane, fitting_mask, single_precision
from unfoldr.mri.data.sampling import Sampling
from unfoldr.mri.data.trajectory import NonCartesian


@dataclass(frozen=True)
class KSpace(Plane[Tensor]):
    """A plane of k-space in tensors, as methods take it.

    Attributes:
        samples: Centred complex64 ``(coil, ky, kx)``, and zero where nothing was measured.
        mask: Which samples ``(ky, kx)`` were measured.
        reference: A separate, fully sampled calibration scan ``(coil, ky, kx)``, or None.
        noise: The covariance ``E[n nᴴ]`` of one sample across coils, or None.
        maps: Sensitivity maps ``(set, coil, y, x)`` of the user's own, or None.
        effects: Callables from a Fourier operator to an `Effect`, for the methods to undo.
    """

    @classmethod
    @checked
    def of(
        cls, samples: Tensor | NDArray[Any], mask: Tensor | NDArray[Any] | None = None
    ) -> "KSpace":
        """Check and wrap centred ``(coil, ky, kx)`` or ``(ky, kx)`` samples.

        A sample was measured if it is not zero in all coils and `mask`, where given, is on.
        """
        return KSpace.cartesian(_tensor(samples), mask)

    @staticmethod
    def of_plane(plane: Plane[Any]) -> "KSpace":
        """A `plane` as it was read. It shares the memory of its arrays."""
        fields: dict[str, Any] = {
            name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
            for name, value in vars(plane).items()
        }
        return (KSpace if plane.sampling.on_grid else Shots)(**fields)

    @checked
    def undersampled(self, mask: Tensor | NDArray[Any]) -> "KSpace":
        """Keep only the samples where `mask` is on. What there is to recover stays the same."""
        return self.keeping(fitting_mask(mask, self.sampling.mask.shape))

    def scanned(self, kspace: Tensor, sampling: Sampling) -> "KSpace":
        """What another `sampling` measures of Cartesian `kspace`, with these coils and noise."""
        samples = sampling.grid().sampled(kspace, sampling)
        return self.of_plane(replace(self, samples=samples, sampling=sampling))

    def to(self, device: torch.device) -> Self:
        """The same scan on another device."""
        return replace(self, **_moved(self, device))


@dataclass(frozen=True)
class Shots(KSpace):
    """A `KSpace` along a trajectory, whose `samples` are ``(coil, shot, sample)``."""

    @classmethod
    @checked
    def along(
        cls,
        samples: Tensor | NDArray[Any],
        trajectory: Tensor | NDArray[Any],
        matrix: int | tuple[int, ...],
    ) -> "Shots":
        """Check and wrap. Samples that are all zero, or finer than the matrix, go unused.

        Args:
            samples: Complex ``(coil, shot, sample)``.
            trajectory: ``(shot, sample, 2)``, as (ky, kx) in cycles per field of view. For a
                volume it is ``(shot, sample, 3)``, as (kz, ky, kx).
            matrix: The size of the image, and of the Cartesian k-space that methods complete.
        """
        shape = (
            (matrix,) * (2 + (trajectory.shape[-1:] == (3,))) if isinstance(matrix, int) else matrix
        )
        return cls.on_trajectory(_tensor(samples), trajectory, shape)

    @property
    def trajectory(self) -> Tensor:
        """``(shot, sample, axis)``, as ([kz,] ky, kx) in cycles per field of view."""
        return like(cast(NonCartesian, self.sampling).points, self.samples)


@dataclass(frozen=True)
class Reconstruction:
    """What a method makes of one `KSpace`. For a volume, all shapes have z before y.

    Attributes:
        kspace: The completed samples ``(coil, ky, kx)``.
        floor: The root-sum-of-squares of the noise that the filled-in samples would have carried
            if measured, as one number or ``(y, x)``. It enters the magnitude only, like one more
            coil, so that intensities agree with those of a fully sampled scan.
        uncertainty: The expected error ``(y, x)`` of the magnitude, if it was asked for.
    """

    kspace: Tensor
    floor: Tensor | float = 0.0
    uncertainty: Tensor | None = None

    @classmethod
    @checked
    def of_images(cls, images: Tensor, maps: Tensor | None = None) -> "Reconstruction":
        """From coil images ``(coil, [z,] y, x)``, or images ``([set,] y, x)`` and their `maps`."""
        space = images.shape[1:] if images.ndim == 4 and maps is None else images.shape[-2:]
        images = images.to(torch.complex64).reshape(-1, *space)
        if maps is not None:
            images = (maps.reshape(len(images), -1, *images.shape[1:]) * images[:, None]).sum(0)
        return cls(fft(images, space_of(images)))

    def to(self, device: torch.device) -> "Reconstruction":
        """The same result on another device."""
        return replace(self, **_moved(self, device))

    def after(self, first: "Reconstruction") -> "Reconstruction":
        """For a result that completes or extends a `first` one: with its floor and error too."""

        def fitted(values: Any) -> Any:
            return nearest(values, self.kspace.shape[1:]) if np.ndim(values) else values

        floor, error = (self.floor**2 + fitted(first.floor) ** 2) ** 0.5, fitted(first.uncertainty)
        if error is not None and self.uncertainty is not None:
            error = error.hypot(self.uncertainty)
        return Reconstruction(self.kspace, floor, error)

    def coil_images(self) -> Tensor:
        """Complex ``(coil, y, x)``."""
        return ifft(self.kspace, space_of(self.kspace))

    def magnitude(self) -> Tensor:
        """The float32 root-sum-of-squares image ``(y, x)``, at the scale of the samples."""
        return root_sum_of_squares(self.coil_images().movedim(0, -3), self.floor)


class Reconstructor(Protocol):
    """Any MRI method: GRAPPA and a trained network look the same."""

    def __call__(self, kspace: KSpace, /) -> Reconstruction: ...


def root_sum_of_squares(images: Tensor, floor: Tensor | float = 0.0) -> Tensor:
    """Combine ``(..., coil, y, x)``. Squares are taken at unit scale, so they cannot overflow."""
    parts = torch.view_as_real(images.resolve_conj())
    peak = peak_of(images) or 1.0
    power = (parts / peak).square().sum(-4)
    power = power[..., 0] + power[..., 1] + (floor / peak) ** 2
    # The root has no finite slope at zero.
    return torch.where(power > 0, power.clamp_min(1e-30).sqrt(), 0) * peak


def zero_filled(kspace: KSpace) -> Reconstruction:
    """Leave the missing samples at zero. On a trajectory, that is density-weighted gridding."""
    return Reconstruction(kspace.grid().gridded(kspace))


def _tensor(samples: Tensor | NDArray[Any]) -> Tensor:
    return samples if isinstance(samples, Tensor) else torch.from_numpy(single_precision(samples))


def _moved(owner: object, device: torch.device) -> dict[str, Any]:
    return {name: v.to(device) for name, v in vars(owner).items() if isinstance(v, Tensor)}
