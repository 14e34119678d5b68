"""Proximal maps: each returns the h that minimises ``½|h − u|²`` plus a penalty, entry by entry."""

from typing import Any

import torch
from torch import Tensor


def soft_threshold(u: Tensor, threshold: Tensor | float) -> Tensor:
    """The map of ``γ|h|``. A complex entry shrinks in magnitude and keeps its phase."""
    if u.is_complex():
        return u.sgn() * (u.abs() - threshold).relu()
    return _OneClamp.apply(u, torch.as_tensor(threshold, dtype=u.dtype, device=u.device))


def l1_l1(u: Tensor, sparsity: Tensor | float, closeness: Tensor | float, guess: Tensor) -> Tensor:
    """The map of ``γ₁|h| + γ₂|h − v|``, for `sparsity` γ₁ ≥ 0, `closeness` γ₂ ≥ 0 and `guess` v.

    It is the φ of Le, Van Luong and Deligiannis (2019). The real and imaginary parts of complex
    entries are mapped separately.
    """
    if u.is_complex():
        real = l1_l1(u.real, sparsity, closeness, guess.real)
        return torch.complex(real, l1_l1(u.imag, sparsity, closeness, guess.imag))
    total, difference = (
        torch.as_tensor(value, dtype=u.dtype, device=u.device)
        for value in (sparsity + closeness, sparsity - closeness)
    )
    return _TwoClamps.apply(u, total, difference, guess)


class _OneClamp(torch.autograd.Function):
    """u less its clamp to ``±γ``. The derivative is written out, as that of `_TwoClamps` is."""

    @staticmethod
    def forward(ctx: Any, u: Tensor, threshold: Tensor) -> Tensor:
        shrunk = u - u.clamp(-threshold, threshold)
        ctx.save_for_backward(shrunk)
        return shrunk

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        side = ctx.saved_tensors[0].sign()
        signed = gradient * side
        return signed * side, -signed if ctx.needs_input_grad[1] else None


class _TwoClamps(torch.autograd.Function):
    """Clamp ``u − sign(v)(γ₁ − γ₂)`` between 0 and v, and the result to ``u ± (γ₁ + γ₂)``.

    The derivative is written out because that of ``clamp`` selects by masks, which takes several
    times as long on a CPU as multiplying by signs.
    """

    @staticmethod
    def forward(ctx: Any, u: Tensor, total: Tensor, difference: Tensor, v: Tensor) -> Tensor:
        side = v.sign()
        shifted = torch.addcmul(u, side, difference, value=-1)
        inner = shifted.clamp(v.clamp(max=0), v.clamp(min=0))
        outer = inner.clamp(u - total, u + total)
        ctx.save_for_backward(side, shifted, inner, outer)
        return outer

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        side, shifted, inner, outer = ctx.saved_tensors
        # Each is +1 or −1 where the clamp's upper or lower bound holds, and 0 where neither does.
        outer_bound, inner_bound = (inner - outer).sign_(), (shifted - inner).sign_()
        by_total = gradient * outer_bound
        by_inner = gradient - by_total * outer_bound
        held = by_inner * inner_bound.abs()
        by_v = held * (inner_bound * side).relu_()
        parts = (gradient - held, by_total, (held - by_inner) * side, by_v)
        return tuple(
            p if need else None for p, need in zip(parts, ctx.needs_input_grad, strict=True)
        )
