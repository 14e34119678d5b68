"""Conjugate gradients."""

from collections.abc import Callable

import torch
from torch import Tensor


def conjugate_gradients(
    apply: Callable[[Tensor], Tensor], right: Tensor, steps: int, start: Tensor | None = None
) -> Tensor:
    """Approach the x with ``apply(x) = right``, for a Hermitian, positive `apply`.

    It sets out from the best multiple of `start`, so a poor one is no worse than none.
    """
    solution, residual = torch.zeros_like(right), right
    if start is not None:
        image = apply(start)
        factor = _dot(start, right) / (_dot(start, image) + 1e-30)
        solution, residual = factor * start, _add(right, -factor, image)
    direction, size = residual, _dot(residual, residual)
    # Once converged, steps fade out in place of dividing rounding errors by each other.
    tiny = 1e-12 * size.detach() + 1e-30
    for remaining in reversed(range(steps)):
        image = apply(direction)
        step = size / (_dot(direction, image) + 1e-30) * (size > tiny)
        solution = _add(solution, step, direction)
        if remaining:
            residual = _add(residual, -step, image)
            size, last = _dot(residual, residual), size
            direction = _add(residual, size / (last + tiny), direction)
    return solution


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return torch.vdot(first.flatten(), second.flatten()).real


def _add(base: Tensor, factor: Tensor, change: Tensor) -> Tensor:
    return torch.addcmul(base, factor.to(change.dtype), change)


def posterior_mean(
    normal: Callable[[Tensor], Tensor],
    covariance: Callable[[Tensor], Tensor],
    noise: Tensor | float,
    seen: Tensor,
    steps: int,
    dims: tuple[int, ...],
) -> Tensor:
    """Approach ``C Aᵀ(A C Aᵀ + noise)⁻¹ y``, given `normal`, which is ``AᵀA``, and `seen`, ``Aᵀy``.

    These are conjugate gradients preconditioned by the `covariance` C, which is never inverted.
    Tensors are real. Axes that are not in `dims` hold separate problems, each with its own steps.
    """
    solution, residual = torch.zeros_like(seen), seen
    # The direction is always C times its source.
    source, direction = residual, covariance(residual)
    size = (residual * direction).sum(dims, keepdim=True)
    tiny = 1e-10 * size.detach() + 1e-18
    for remaining in reversed(range(steps)):
        image = normal(direction) + noise * source
        step = size / ((direction * image).sum(dims, keepdim=True) + tiny * noise)
        solution = torch.addcmul(solution, step, direction)
        if remaining:
            residual = torch.addcmul(residual, step, image, value=-1)
            spread, last = covariance(residual), size
            size = (residual * spread).sum(dims, keepdim=True)
            turn = size / (last + tiny)
            source = torch.addcmul(residual, turn, source)
            direction = torch.addcmul(spread, turn, direction)
    return solution
