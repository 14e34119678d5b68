"""Conjugate gradients."""

from collections.abc import Callable

import torch
from torch import Tensor


def conjugate_gradients(
    apply: Callable[[Tensor], Tensor], right: Tensor, steps: int, start: Tensor | None = None
) -> Tensor:
    """Approach the x with ``apply(x) = right``, for a Hermitian, positive `apply`."""
    solution = torch.zeros_like(right) if start is None else start
    residual = direction = right if start is None else right - apply(start)
    size = _dot(residual, residual)
    # Once converged, steps fade out in place of dividing rounding errors by each other.
    tiny = 1e-12 * size.detach() + 1e-30
    for _ in range(steps):
        image = apply(direction)
        step = size / (_dot(direction, image) + 1e-30) * (size > tiny)
        solution = _add(solution, step, direction)
        residual = _add(residual, -step, image)
        size, last = _dot(residual, residual), size
        direction = _add(residual, size / (last + tiny), direction)
    return solution


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return torch.vdot(first.flatten(), second.flatten()).real


def _add(base: Tensor, factor: Tensor, change: Tensor) -> Tensor:
    return torch.addcmul(base, factor.to(change.dtype), change)
