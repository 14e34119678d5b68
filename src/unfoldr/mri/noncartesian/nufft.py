"""The non-uniform Fourier transform of tensors. It runs on the CPU, wherever they lie."""

from typing import Any

import torch
from torch import Tensor

from unfoldr.core.arrays import as_numpy, like
from unfoldr.core.nufft import TOLERANCE, NufftPlan


class Nufft:
    """A `LinearOperator` from images ``(..., y, x)`` of this `shape` to samples ``(..., point)``.

    Args:
        points: ``(point, 2)``, as (ky, kx).
    """

    def __init__(
        self, points: Tensor, shape: tuple[int, int], tolerance: float = TOLERANCE
    ) -> None:
        self.points, self.shape = points, shape
        self._plan = NufftPlan(as_numpy(points), shape, tolerance, torch.get_num_threads())

    def forward(self, images: Tensor) -> Tensor:
        return _Transform.apply(images, self, False)

    def adjoint(self, samples: Tensor) -> Tensor:
        return _Transform.apply(samples, self, True)

    def _apply(self, values: Tensor, adjoint: bool) -> Tensor:
        transform = self._plan.adjoint if adjoint else self._plan.forward
        return like(transform(as_numpy(values)), values)


class _Transform(torch.autograd.Function):
    """The derivative of a linear map is its adjoint."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, nufft: Nufft, adjoint: bool) -> Tensor:
        ctx.mirror = nufft, not adjoint
        return nufft._apply(values, adjoint)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Transform.apply(gradient, *ctx.mirror), None, None
