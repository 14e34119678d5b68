"""The non-uniform transform ``y(k) = Σ_r x(r) exp(−2πi k·r / N) / √(Ny Nx)``, by FINUFFT.

r counts from pixel ``N // 2`` and k is in cycles per field of view, so on Cartesian points it is
`core.fourier.fft`. FINUFFT (Barnett and others, 2019) runs on the CPU, wherever the tensors lie.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

_TOLERANCE = 5e-5
_OVERSAMPLING = 1.25
_ROUNDING = 2e-7  # Single precision limits the accuracy to about this, times the side.


class Nufft:
    """A `LinearOperator` from images ``(..., y, x)`` of this `shape` to samples ``(..., point)``.

    Args:
        points: ``(point, 2)``, as (ky, kx).
    """

    def __init__(
        self, points: Tensor, shape: tuple[int, int], tolerance: float = _TOLERANCE
    ) -> None:
        self.points, self.shape = points, shape
        self._tolerance = max(tolerance, _ROUNDING * max(shape))
        self._plans: dict[int, Any] = {}

    def forward(self, images: Tensor) -> Tensor:
        return _Transform.apply(images, self, False)

    def adjoint(self, samples: Tensor) -> Tensor:
        return _Transform.apply(samples, self, True)

    def _apply(self, values: Tensor, adjoint: bool) -> Tensor:
        source, target = ((len(self.points),), self.shape)[:: 1 if adjoint else -1]
        leading = values.shape[: -len(source)]
        stack = np.ascontiguousarray(values.numpy(force=True), np.complex64).reshape(-1, *source)
        plan, scale = self._plan(len(stack)), math.prod(self.shape) ** -0.5
        # The samples are the fewer, and so the quicker to scale.
        result = plan.execute_adjoint(stack * scale) if adjoint else plan.execute(stack) * scale
        return torch.from_numpy(result).reshape(*leading, *target).to(values.device)

    def _plan(self, count: int) -> Any:
        if count not in self._plans:
            import finufft

            options = {"upsampfac": _OVERSAMPLING, "nthreads": torch.get_num_threads()}
            plan = finufft.Plan(2, self.shape, count, self._tolerance, -1, "complex64", **options)
            turns = self.points.numpy(force=True).astype(float) / self.shape
            plan.setpts(*np.ascontiguousarray(2 * np.pi * turns.T, np.float32))
            self._plans[count] = plan
        return self._plans[count]


class _Transform(torch.autograd.Function):
    """The derivative of a linear map is its adjoint."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, nufft: Nufft, adjoint: bool) -> Tensor:
        ctx.mirror = nufft, not adjoint
        return nufft._apply(values, adjoint)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Transform.apply(gradient, *ctx.mirror), None, None
