"""A matrix that a recurrent network applies many times, with one product for its gradient."""

from typing import Any

import torch
from torch import Tensor

_Terms = dict[int, list[Tensor]]
"""The pair ``g_i, x_i`` of each use that the backward pass has reached."""


class SharedMatrix:
    """A real matrix M that acts on the last axis, as `unfoldr.core.operators.Matrix` does.

    The gradient of M is ``Σ_i g_i x_iᵀ`` over its uses ``y_i = M x_i``. Autograd would write each
    term out as a whole matrix and add it. Here the pairs are kept, and multiplied once at the end.
    """

    def __init__(self, entries: Tensor) -> None:
        self._entries = entries.detach()
        self._terms: _Terms = {}
        learns = entries.requires_grad and torch.is_grad_enabled()
        self._link = _Total.apply(entries, self._terms) if learns else None

    def forward(self, signal: Tensor) -> Tensor:
        return self._product(signal, transposed=False)

    def adjoint(self, measurements: Tensor) -> Tensor:
        return self._product(measurements, transposed=True)

    def _product(self, values: Tensor, transposed: bool) -> Tensor:
        factor = self._entries if transposed else self._entries.T
        if self._link is None:
            return values @ factor
        return _Use.apply(values, self._link, factor, transposed, self._terms)


class _Total(torch.autograd.Function):
    """Gives a scalar on which every use depends, so that its backward pass follows all theirs."""

    @staticmethod
    def forward(ctx: Any, entries: Tensor, terms: _Terms) -> Tensor:
        ctx.terms = terms
        return entries.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        rows, columns = (torch.cat(side) for side in zip(*ctx.terms.values(), strict=True))
        ctx.terms.clear()
        return rows.T @ columns, None


class _Use(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, link: Tensor, factor: Tensor, transposed: bool, terms: _Terms
    ) -> Tensor:
        ctx.save_for_backward(values, factor)
        ctx.transposed, ctx.terms = transposed, terms
        return values @ factor

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, factor = ctx.saved_tensors
        gradient = gradient.to(factor.dtype)  # Under autocast it comes in less precision.
        pair = [side.reshape(-1, side.shape[-1]) for side in (gradient, values.to(factor.dtype))]
        ctx.terms[id(ctx)] = pair[::-1] if ctx.transposed else pair
        by_values = gradient @ factor.T if ctx.needs_input_grad[0] else None
        return by_values, factor.new_zeros(()), None, None, None
