"""The non-uniform Fourier transform of tensors. It runs on the CPU, wherever they lie."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.arguments import checked
from unfoldr.core.arrays import as_numpy, like
from unfoldr.core.nufft import TOLERANCE, NufftPlan
from unfoldr.core.operators import Operator, as_tensor
from unfoldr.errors import UnfoldrError
from unfoldr.mri.encoding import expect_shape


@checked
class Nufft(Operator):
    """From images ``(..., [z,] y, x)`` to samples ``(..., point)``. On the grid, it is `Fourier`.

    Args:
        points: ``(point, axis)``, as ([kz,] ky, kx) in cycles per field of view, so within ±N / 2.
        shape: That of an image.
        tolerance: The relative error to allow.
    """

    def __init__(
        self, points: Tensor | NDArray[Any], shape: tuple[int, ...], tolerance: float = TOLERANCE
    ) -> None:
        self.points, self.shape = (points := as_tensor(points)), shape
        fitting = len(shape) in (2, 3) and points.shape[1:] == (len(shape),)
        if not fitting or points.is_complex() or not points.isfinite().all():
            raise UnfoldrError(
                f"The points, of the shape {tuple(points.shape)}, are not real or miss an axis.",
                "Give (point, axis), as finite ([kz,] ky, kx) in cycles per field of view.",
            )
        self._plan = NufftPlan(as_numpy(points), shape, tolerance, torch.get_num_threads())

    def forward(self, images: Tensor) -> Tensor:
        expect_shape("images", images, self.shape, "Give those of the transform's shape.")
        return _Transform.apply(images, self, False)

    def adjoint(self, samples: Tensor) -> Tensor:
        expect_shape("samples", samples, self.points.shape[:1], "Give one for each point.")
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
