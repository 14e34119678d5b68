"""The operator that density compensation makes close to a projection."""

from functools import cached_property

from torch import Tensor

from unfoldr.core.arrays import as_numpy, like
from unfoldr.mri.data.trajectory import density_weights
from unfoldr.mri.encoding import Sampler
from unfoldr.mri.noncartesian.nufft import Nufft


class Weighted(Sampler):
    """``P = √w A``, for the non-uniform transform A and density weights w."""

    dims, effort, step = (-2, -1), 0.7, 0.85

    def __init__(
        self, points: Tensor, shape: tuple[int, int], weights: Tensor | None = None
    ) -> None:
        self.nufft = Nufft(points, shape)
        self.weights = (
            like(density_weights(as_numpy(points), shape), points) if weights is None else weights
        )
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
