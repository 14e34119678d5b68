"""The operator that density compensation makes close to a projection."""

import math
from functools import cached_property

import torch
from torch import Tensor

from unfoldr.core.arrays import as_numpy, like
from unfoldr.core.nufft import TOLERANCE
from unfoldr.core.operators import largest_eigenvalue
from unfoldr.mri.data.trajectory import density_weights
from unfoldr.mri.encoding import Sampler
from unfoldr.mri.noncartesian.gridding import MOST_POINTS, Gridding
from unfoldr.mri.noncartesian.nufft import Nufft

_VOLUME_TOLERANCE = 1e-3  # A point costs its kernel's width cubed, and the maps err by more.
_POWER_STEPS, _MARGIN = 12, 1.15


class Weighted(Sampler):
    """``P = √w A``, for the non-uniform transform A and density weights w."""

    effort = 0.7

    def __init__(
        self, points: Tensor, shape: tuple[int, ...], weights: Tensor | None = None
    ) -> None:
        self.dims, self.redundant = tuple(range(-len(shape), 0)), len(shape) == 3
        stored = len(shape) == 2 and len(points) <= MOST_POINTS
        tolerance = TOLERANCE if len(shape) == 2 else _VOLUME_TOLERANCE
        self.nufft = (Gridding if stored else Nufft)(points, shape, tolerance)
        self.weights = (
            like(density_weights(as_numpy(points), shape), points) if weights is None else weights
        )
        self.roots = self.weights.sqrt()

    def forward(self, images: Tensor) -> Tensor:
        return self.nufft.forward(images) * self.roots

    def adjoint(self, samples: Tensor) -> Tensor:
        return self.nufft.adjoint(samples * self.roots)

    def normal(self, images: Tensor) -> Tensor:
        """Where a volume has more samples than voxels, it is quicker as a convolution."""
        shape = self.nufft.shape
        if len(shape) < 3 or len(self.weights) < math.prod(shape):
            return self.adjoint(self.forward(images))
        inside, made = tuple(map(slice, shape)), []
        for image in images.reshape(-1, *shape):
            spectrum = torch.fft.fftn(image, self._transfer.shape) * self._transfer
            made.append(torch.fft.ifftn(spectrum)[inside].clone())
        return torch.stack(made).view(images.shape)

    @cached_property
    def step(self) -> float:  # type: ignore[override]
        """The corners of a cube lie so far apart that they alias, by how much the path decides."""
        if len(self.dims) == 2:
            return 0.85
        like = self.coverage.to(torch.complex64)
        return 1 / (_MARGIN * float(largest_eigenvalue(self, like, _POWER_STEPS)))

    @cached_property
    def _transfer(self) -> Tensor:
        """``PᴴP`` is Toeplitz, and so part of a circulant of twice the size (Fessler, 2005)."""
        shape = self.nufft.shape
        doubled = Nufft(2 * self.nufft.points, tuple(2 * size for size in shape))
        spread = doubled.adjoint(self.weights.to(torch.complex64))
        gain = math.sqrt(spread.numel()) / math.prod(shape)
        return (torch.fft.fftn(torch.fft.ifftshift(spread)).real * gain).to(spread)

    @cached_property
    def coverage(self) -> Tensor:  # type: ignore[override]
        """Each weight falls to the nearest point of the grid."""
        shape, points = self.nufft.shape, self.nufft.points
        places = tuple((points[:, at].round().long() + n // 2) % n for at, n in enumerate(shape))
        return points.new_zeros(shape).index_put_(places, self.weights, accumulate=True)
