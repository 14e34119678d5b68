"""The grid on which a scan with a trajectory is solved: its own matrix."""

import math
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from torch import Tensor

from unfoldr.core.arrays import like
from unfoldr.core.filters import high_pass
from unfoldr.core.fourier import fft, ifft, space_of
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.sampling import Mask
from unfoldr.mri.data.trajectory import NonCartesian
from unfoldr.mri.encoding import Sampler
from unfoldr.mri.grid import Acs, Grid
from unfoldr.mri.noncartesian.acs import crowding, fitted_acs, in_planes
from unfoldr.mri.noncartesian.density import Weighted
from unfoldr.mri.noncartesian.nufft import Nufft

_FITTED_NOISE = 0.5  # A fitted ACS averages many samples.


@dataclass(frozen=True)
class TrajectoryGrid(Grid):
    """Images hold only the k-space within the reach of the `path`."""

    path: NonCartesian

    @classmethod
    def of(cls, sampling: NonCartesian, pattern: Mask) -> Self:
        return cls(sampling.shape, sampling.shape, False, sampling)

    def encode(self, kspace: KSpace) -> tuple[Sampler, Tensor, float]:
        sampler = Weighted(_points(kspace), self.shape)
        missing = max(0.0, float(self.path.missing.mean()) - sampler.density)
        samples = kspace.samples[:, kspace.mask] * sampler.roots
        return kspace.affected(sampler), samples, missing

    def acs(self, kspace: KSpace, widest: int) -> Acs:
        """The estimate of the noise takes in streaks, so what SENSE leaves may bound it lower."""
        fitted, bound = fitted_acs(kspace)
        centre, weights = in_planes(fitted, self.shape), _path(kspace).weights
        if len(self.shape) == 3:  # Its centre is far more crowded than the rest.
            bound *= math.sqrt(np.average(weights, weights=weights) / crowding(_path(kspace)))
        if kspace.reference is None:
            return Acs(fitted, centre, _FITTED_NOISE, min(bound, 1.0))
        return Acs(kspace.reference, centre, 1.0, min(bound, 1.0))

    def images(self, samples: Tensor) -> Tensor:
        return ifft(samples, space_of(samples))

    def kspace(self, images: Tensor) -> Tensor:
        return fft(images, space_of(images)) * like(self.path.missing, images)

    def result(self, kspace: KSpace, images: Tensor, floor: Tensor) -> Reconstruction:
        """A volume has no Cartesian scan to match, so it gets neither noise nor samples back."""
        if len(self.shape) == 3:
            return Reconstruction(self.kspace(images))
        return super().result(kspace, images, floor)

    def gridded(self, kspace: KSpace) -> Tensor:
        if not kspace.has_gaps:
            return kspace.samples.new_zeros(kspace.coils, *self.shape)
        sampler, samples, _ = self.encode(kspace)
        return fft(images := sampler.adjoint(samples), space_of(images))

    def sampled(self, kspace: Tensor, sampling: NonCartesian) -> Tensor:
        samples = kspace.new_zeros(len(kspace), *sampling.mask.shape)
        nufft = Nufft(like(sampling.used, kspace), self.shape)
        samples[:, like(sampling.mask, kspace)] = nufft.forward(self.images(kspace))
        return samples

    def fine_detail(self, kspace: KSpace) -> tuple[list[Tensor], Tensor]:
        points, weights = _points(kspace), like(_path(kspace).weights, kspace.samples)
        window = high_pass(points.norm(dim=1) / points.norm(dim=1).max().clamp_min(1))
        nufft, detail = (
            Nufft(points, self.shape, 1e-3),
            kspace.samples[:, kspace.mask] * weights * window,
        )
        halves = [nufft.adjoint(detail * half) for half in (points[:, -1] < 0, points[:, -1] >= 0)]
        return halves, (weights * window.square()).sum() / (2 * np.prod(self.shape))


def _path(kspace: KSpace) -> NonCartesian:
    return cast(NonCartesian, kspace.sampling)


def _points(kspace: KSpace) -> Tensor:
    return like(_path(kspace).used, kspace.samples)
