"""The grid on which a scan with a trajectory is solved, and the way there and back."""

from dataclasses import dataclass

from torch import Tensor

from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.fourier import fft, ifft
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.noncartesian.density import Weighted
from unfoldr.mri.noncartesian.shots import Shots

_CONSISTENCY_STEPS = 3


@dataclass(frozen=True)
class TrajectoryGrid:
    """The scan's own matrix. `wanted` marks its Cartesian samples within the trajectory's reach."""

    wanted: Tensor
    transposed = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.wanted.shape[0], self.wanted.shape[1]

    def encode(self, kspace: KSpace) -> tuple[Weighted, Tensor, float]:
        """The scan's operator, its samples, and the share of k-space that is missing."""
        assert isinstance(kspace, Shots)
        sampler = Weighted(kspace.points, self.shape)
        missing = max(0.0, float(self.wanted.float().mean()) - sampler.density)
        return sampler, kspace.samples[:, kspace.mask] * sampler.roots, missing

    def images(self, samples: Tensor) -> Tensor:
        """From Cartesian k-space to coil images."""
        return ifft(samples)

    def kspace(self, images: Tensor) -> Tensor:
        """The inverse of `images`, within the trajectory's reach."""
        return fft(images) * self.wanted

    def consistent(self, kspace: KSpace, images: Tensor) -> Tensor:
        """Coil `images`, after a few steps of data consistency."""
        sampler, samples, _ = self.encode(kspace)
        left = sampler.adjoint(samples - sampler.forward(images))
        return images + conjugate_gradients(sampler.normal, left, _CONSISTENCY_STEPS)

    def result(self, kspace: KSpace, images: Tensor, floor: Tensor) -> Reconstruction:
        """From coil images and their noise power."""
        return Reconstruction(self.kspace(self.consistent(kspace, images)), floor.sqrt())

    def maps_in(self, maps: Tensor) -> Tensor:
        return maps

    maps_out = maps_in
