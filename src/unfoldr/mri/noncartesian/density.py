"""Density compensation, and the operator that it makes close to a projection."""

import math
from functools import cached_property, lru_cache

import torch
from torch import Tensor

from unfoldr.core.fourier import positions
from unfoldr.mri.encoding import Sampler
from unfoldr.mri.noncartesian.nufft import Nufft

_ROUGH = 1e-3
_STEPS = 8
_DIRECTIONS = 64


def density_weights(points: Tensor, shape: tuple[int, int]) -> Tensor:
    """Iterate ``w ← w / (C ∗ w)`` (Pipe and Menon, 1999).

    C is the transform of the view's autocorrelation, a triangle of twice its size, and so is never
    negative. On the Cartesian grid w is 1, as it is for a sample far from all others.
    """
    return _weights(points.numpy(force=True).tobytes(), shape).to(points.device)


@lru_cache(maxsize=64)
@torch.no_grad()
def _weights(key: bytes, shape: tuple[int, int]) -> Tensor:
    """Slices and echoes share their trajectory, and each stage of a method asks again."""
    points = torch.frombuffer(bytearray(key), dtype=torch.float32).reshape(-1, 2)
    nufft = Nufft(2 * points, (2 * shape[0], 2 * shape[1]), _ROUGH)
    y, x = (1 - positions(2 * n, points).abs() / n for n in shape)
    window, weights = 4 * torch.outer(y, x), torch.ones_like(points[:, 0])
    for _ in range(_STEPS):
        weights = weights / nufft.forward(window * nufft.adjoint(weights)).abs()
    return weights


class Weighted(Sampler):
    """``P = √w A``, for the non-uniform transform A and density weights w."""

    dims, effort, step = (-2, -1), 0.7, 0.85

    def __init__(
        self, points: Tensor, shape: tuple[int, int], weights: Tensor | None = None
    ) -> None:
        self.nufft = Nufft(points, shape)
        self.weights = density_weights(points, shape) if weights is None else weights
        self.roots = self.weights.sqrt()

    def forward(self, images: Tensor) -> Tensor:
        return self.nufft.forward(images) * self.roots

    def adjoint(self, samples: Tensor) -> Tensor:
        return self.nufft.adjoint(samples * self.roots)

    @cached_property
    def coverage(self) -> Tensor:  # type: ignore[override]
        """Each weight falls to the nearest point of the grid."""
        shape, points = self.nufft.shape, self.nufft.points
        rows, columns = ((points[:, at].round().long() + n // 2) % n for at, n in enumerate(shape))
        return points.new_zeros(shape).index_put_((rows, columns), self.weights, accumulate=True)


def hull_mask(points: Tensor, shape: tuple[int, int]) -> Tensor:
    """The Cartesian samples in the convex hull of `points`."""
    angles = torch.arange(_DIRECTIONS, device=points.device) * (2 * math.pi / _DIRECTIONS)
    directions, points = (
        torch.stack([angles.sin(), angles.cos()]),
        points / points.new_tensor(shape),
    )
    limits, radius = (points @ directions).amax(0), points.norm(dim=1).max()
    y, x = (positions(size, points) / size for size in shape)
    inside = torch.hypot(y[:, None], x) <= radius + 1e-5
    # A few spokes span a polygon, and stand for the disc around it.
    for (sine, cosine), limit in zip(directions.T, limits, strict=True):
        if limit < 0.85 * radius:
            inside &= y[:, None] * sine + x * cosine <= limit + 1e-5
    return inside
