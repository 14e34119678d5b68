"""Proximal gradient methods for ``½‖x − B h‖² + g(h)``, on real or complex tensors of any shape."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from unfoldr import progress
from unfoldr.core.filters import peak_of
from unfoldr.core.operators import LinearOperator, in_kind, largest_eigenvalue
from unfoldr.core.prox import l1_l1

Proximal = Callable[[Tensor, Tensor | float], Tensor]
"""``(u, step)`` to the map of ``step · g`` at u, such as ``soft_threshold(u, step · λ)``."""

_MARGIN = 1.02  # The power method falls a little short of the eigenvalue.


def gradient_step(
    code: Tensor, operator: LinearOperator, measurements: Tensor, step: Tensor | float
) -> Tensor:
    """``h + step · Bᴴ(x − B h)``. The step is one number, or one for each measurement."""
    return code + operator.adjoint(step * (measurements - operator.forward(code)))


def l1_l1_step(
    code: Tensor,
    operator: LinearOperator,
    measurements: Tensor,
    step: Tensor | float,
    thresholds: tuple[Tensor | float, Tensor | float],
    guess: Tensor,
) -> Tensor:
    """A step on ``½‖x − B h‖² + λ₁‖h‖₁ + λ₂‖h − v‖₁``; `thresholds` is ``step · (λ₁, λ₂)``."""
    return l1_l1(gradient_step(code, operator, measurements, step), *thresholds, guess)


def safe_step(operator: LinearOperator, like: Tensor) -> float:
    """``1/a``, where a bounds the largest eigenvalue of ``BᴴB``."""
    return 1 / (_MARGIN * float(largest_eigenvalue(operator, like)) or 1)


@in_kind
def ista(
    operator: LinearOperator,
    measurements: Tensor,
    proximal: Proximal,
    *,
    iterations: int,
    step: float | None = None,
    start: Tensor | None = None,
    momentum: bool = False,
) -> Tensor:
    """Alternate a gradient step and the `proximal` map, from `start` or from zero."""
    code = operator.adjoint(0 * measurements) if start is None else start
    step = safe_step(operator, code) if step is None else step
    ahead, t = code, 1.0
    for _ in progress.steps(range(iterations), "Solving"):
        last, last_t = code, t
        ahead = code = proximal(gradient_step(ahead, operator, measurements, step), step)
        if momentum:
            t = (1 + (1 + 4 * t * t) ** 0.5) / 2
            ahead = code + (last_t - 1) / t * (code - last)
    return code


fista = partial(ista, momentum=True)
"""`ista` with the momentum of Beck and Teboulle (2009), so the cost falls as 1/k², not 1/k."""


def best_gain(pattern: Tensor, samples: Tensor) -> Tensor:
    """The multiple of `pattern` that is nearest to `samples`. Unit scale keeps squares in range."""
    unit = (pattern / (peak_of(pattern) or 1.0)).flatten()
    return unit.vdot(samples.flatten()) / (unit.vdot(pattern.flatten()).real + 1e-37)
