"""Conjugate gradients (Hestenes and Stiefel, 1952)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from unfoldr import progress
from unfoldr.core.arrays import real_pairs
from unfoldr.core.operators import in_kind

Map = Callable[[Tensor], Tensor]


@in_kind
def conjugate_gradients(
    apply: Map,
    right: Tensor,
    steps: int,
    start: Tensor | None = None,
    *,
    prior: tuple[Map, Tensor | float] | None = None,
    dims: tuple[int, ...] | None = None,
    enough: float = 0.0,
) -> Tensor:
    """Approach the x with ``apply(x) = right``, for a Hermitian, positive `apply`.

    Args:
        apply: Such as an operator's ``normal``. It is given tensors.
        right: The right-hand side. x comes back in kind.
        steps: How often `apply` is called, beside once for `start`.
        start: The search sets out from its best multiple, so a poor one is no worse than none.
        prior: In place of a start, a covariance C and a noise variance σ², for
            ``apply(x) + σ² C⁻¹ x = right``. C preconditions the steps, and is never inverted.
        dims: The axes of one problem. Any others hold separate problems, each with its own steps.
        enough: It stops once the squared residual has fallen to this share of the first.
    """
    dot = partial(_dot, dims=dims)
    covariance, noise = prior or (lambda same: same, None)
    solution, residual = torch.zeros_like(right), right
    if start is not None:
        image = apply(start)
        factor = dot(start, right) / (dot(start, image) + 1e-30)
        solution, residual = factor * start, _add(right, -factor, image)
    source, direction = residual, covariance(residual)  # The direction is C times its source.
    size = dot(residual, direction)
    # Once converged, steps stop in place of dividing rounding errors by each other.
    tiny, first = 1e-12 * size.detach() + 1e-30, size.detach()
    for remaining in progress.steps(range(steps)[::-1], "Solving"):
        image = apply(direction) if noise is None else apply(direction) + noise * source
        step = size / torch.where(size > tiny, dot(direction, image) + 1e-30, torch.inf)
        solution = _add(solution, step, direction)
        if remaining:
            residual = _add(residual, -step, image)
            spread, last = covariance(residual), size
            size = dot(residual, spread)
            if enough and (size < enough * first).all():
                break
            turn = size / torch.where(last > tiny, last, torch.inf)
            direction = _add(spread, turn, direction)
            source = direction if noise is None else _add(residual, turn, source)
    return solution


def least_misfit(
    gram: Map,
    noise: Tensor,
    right: Tensor,
    steps: int,
    start: Tensor | None = None,
    dims: tuple[int, ...] | None = None,
) -> Tensor:
    """Approach the α with ``gram(α) + noise · α = right``, for a singular `gram` ``A C Aᴴ``.

    These are conjugate gradients with `gram` in each inner product. So they pass over the noise
    that no image explains, which would make the plain steps overshoot. α is arbitrary along it.
    """
    dot, solution = partial(_dot, dims=dims), right.new_zeros(())
    if start is not None:
        seen = gram(start)
        image = _add(seen, noise, start)
        factor = dot(seen, right) / (dot(seen, image) + 1e-30)
        solution, right = factor * start, _add(right, -factor, image)
    direction, seen = right, gram(right)
    size = dot(right, seen)
    tiny = 1e-12 * size.detach() + 1e-30
    for remaining in reversed(range(steps)):
        image = _add(seen, noise, direction)
        step = size / torch.where(size > tiny, dot(seen, image) + 1e-30, torch.inf)
        solution = _add(solution, step, direction)
        if remaining:
            right, last = _add(right, -step, image), size
            del image  # Those of a volume are large.
            size = dot(right, image := gram(right))
            turn = size / torch.where(last > tiny, last, torch.inf)
            direction, seen = _add(right, turn, direction), _add(image, turn, seen)
    return solution


def posterior_mean(
    normal: Map,
    covariance: Map,
    noise: Tensor | float,
    seen: Tensor,
    steps: int,
    dims: tuple[int, ...],
) -> Tensor:
    """Approach ``C Aᴴ(A C Aᴴ + noise)⁻¹ y``, from `normal`, which is ``AᴴA``, and ``Aᴴy``."""
    return conjugate_gradients(normal, seen, steps, prior=(covariance, noise), dims=dims)


def _dot(first: Tensor, second: Tensor, dims: tuple[int, ...] | None) -> Tensor:
    if dims is None:
        return torch.vdot(first.flatten(), second.flatten()).real
    if not first.is_complex() or not second.is_complex():
        return (first.conj() * second).sum(dims, keepdim=True).real
    axes = [axis % first.ndim for axis in dims]
    return (real_pairs(first) * real_pairs(second)).sum([*axes, -1], keepdim=True)[..., 0]


def _add(base: Tensor, factor: Tensor, change: Tensor) -> Tensor:
    return torch.addcmul(base, factor.to(change.dtype), change)
