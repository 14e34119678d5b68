"""Nonlinear least squares for many pixels at once. The pixels are the last axis of every array."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]
Model = Callable[[Values], tuple[Values, Values]]
"""From parameters ``(parameter, pixel)`` to the signal ``(time, pixel)``, and its derivatives
``(parameter, time, pixel)``."""
Bounds = Sequence[tuple[float, float]]

FREE = (-np.inf, np.inf)

_BATCH = 4096  # Pixels whose derivatives fit the processor's cache.
_STEPS = 30
_SETTLED = 1e-4  # The share of the residual that a further step must promise to remove.
_RIDGE = 1e-7  # Single precision's error, which keeps a singular matrix finite.


class Solution(NamedTuple):
    """The best parameters of each pixel.

    Attributes:
        parameters: ``(parameter, pixel)``.
        covariance: ``(parameter, parameter, pixel)``, for noise of unit variance.
        residual: The sum of the squared differences from the data.
    """

    parameters: Values
    covariance: Values
    residual: Values

    def errors(self, variance: Values) -> Values:
        """The parameters' standard errors, in noise of this `variance`."""
        return np.asarray(np.sqrt(np.einsum("ppn->pn", self.covariance).clip(0) * variance))

    def at(self, pixels: Values) -> "Solution":
        return Solution(*(each[..., pixels] for each in self))


def least_squares(
    model: Model, data: Values, start: Values, bounds: Bounds, steps: int = _STEPS
) -> Solution:
    """Minimise ``Σ |model(p) − data|²`` by Levenberg-Marquardt steps, within the `bounds`."""
    limits = np.transpose(bounds).astype(np.float32)[..., None]
    start = start.astype(np.float32).clip(*limits)
    parts = [_solved(model, data[:, at], start[:, at], limits, steps) for at in batches(data)]
    return Solution(*(np.concatenate(each, -1) for each in zip(*parts, strict=True)))


def batches(data: Values, size: int = _BATCH) -> list[slice]:
    """Ranges of the pixels. There is one even of none, so that results have their shape."""
    return [slice(at, at + size) for at in range(0, max(data.shape[-1], 1), size)]


def linearised(model: Model, data: Values, parameters: Values) -> tuple[Values, Values, Values]:
    """The normal equations' matrix and right side, and the residual."""
    signal, derivatives = model(parameters)
    columns = np.concatenate([derivatives, (data - signal)[None]])
    if np.iscomplexobj(columns):
        columns = np.concatenate([columns.real, columns.imag], 1)
    products = np.einsum("ptn,qtn->pqn", columns, columns)
    return products[:-1, :-1], products[:-1, -1], products[-1, -1]


def inverse(matrices: Values, damping: Values | float = _RIDGE) -> Values:
    """Of positive matrices, by Gauss-Jordan elimination. LAPACK would be called for each pixel."""
    result = matrices.astype(np.float64)
    diagonal = np.arange(len(result))
    result[diagonal, diagonal] = result[diagonal, diagonal] * (1.0 + damping) + 1e-20
    for at in diagonal:
        pivot, column = 1 / np.maximum(result[at, at], 1e-20), result[:, at].copy()
        result[:, at], result[at, at], column[at] = 0, 1, 0
        result[at] *= pivot
        result -= column[:, None] * result[at]
    return result


def _solved(model: Model, data: Values, start: Values, limits: Values, steps: int) -> Solution:
    parameters, active = start.copy(), np.arange(data.shape[1])
    matrix, slope, residual = linearised(model, data, parameters)
    damping = np.full(len(active), 1e-4)
    for _ in range(steps):
        now, pull = parameters[:, active], slope[:, active]
        free = np.where(pull < 0, now > limits[0], now < limits[1])
        held = inverse(matrix[..., active] * (free & free[:, None]), damping[active])
        step = np.einsum("pqn,qn->pn", held, pull * free)
        going = (step * pull).sum(0) > _SETTLED * residual[active] + 1e-13
        if not len(active := active[going]):
            break
        trial = (now + step)[:, going].clip(*limits).clip(-1e6, 1e6).astype(np.float32)
        found = linearised(model, data[:, active], trial)
        better = found[2] < residual[active]
        for kept, new in zip((matrix, slope, residual, parameters), (*found, trial), strict=True):
            kept[..., active[better]] = new[..., better]
        damping[active] = np.where(better, damping[active] / 10 + 1e-6, damping[active] * 30 + 1e-3)
    return Solution(parameters, inverse(matrix), residual)
