"""The non-uniform transform ``y(k) = Σ_r x(r) exp(−2πi k·r / N) / √ΠN`` of arrays, by FINUFFT.

r counts from pixel ``N // 2`` and k is in cycles per field of view, so on Cartesian points it is
`core.fourier.fft`. FINUFFT is by Barnett and others (2019).
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOLERANCE = 5e-5
_OVERSAMPLING = 1.25
_ROUNDING = 2e-7  # Single precision limits the accuracy to about this, times the side.
_BELL = 0.01  # The tolerance that gives a narrow kernel.
_SPREADING: dict[str, Any] = {"spreadinterponly": 1, "upsampfac": 2.0, "nthreads": 1}


class NufftPlan:
    """From images ``(..., *shape)`` to samples ``(..., point)`` at `points` ``(point, axis)``."""

    def __init__(
        self,
        points: NDArray[Any],
        shape: tuple[int, ...],
        tolerance: float = TOLERANCE,
        threads: int = 1,
    ) -> None:
        self._points, self._shape, self._threads = points, shape, threads
        self._tolerance, self._scale = (
            max(tolerance, _ROUNDING * max(shape)),
            math.prod(shape) ** -0.5,
        )
        self._plans: dict[int, Any] = {}

    def forward(self, images: NDArray[Any]) -> NDArray[Any]:
        stack = np.ascontiguousarray(images, np.complex64).reshape(-1, *self._shape)
        samples = self._plan(len(stack)).execute(stack)
        samples *= self._scale
        return samples.reshape(*images.shape[: -len(self._shape)], len(self._points))

    def adjoint(self, samples: NDArray[Any]) -> NDArray[Any]:
        stack = np.ascontiguousarray(samples, np.complex64).reshape(-1, len(self._points))
        # The samples are the fewer, and so the quicker to scale.
        images = self._plan(len(stack)).execute_adjoint(stack * self._scale)
        return images.reshape(*samples.shape[:-1], *self._shape)

    def _plan(self, count: int) -> Any:
        if count not in self._plans:
            import finufft

            options = {"upsampfac": _OVERSAMPLING, "nthreads": self._threads}
            plan = finufft.Plan(2, self._shape, count, self._tolerance, -1, "complex64", **options)
            turns = self._points.astype(float) / self._shape
            plan.setpts(*np.ascontiguousarray(2 * np.pi * turns.T, np.float32))
            self._plans[count] = plan
        return self._plans[count]


def smoothing(points: NDArray[Any], shape: tuple[int, ...]) -> Callable[[NDArray[Any]], Any]:
    """The convolution of real values at `points` with a bell whose height and volume are 1.

    The values are spread onto a finer grid and read back, with no transform.
    """
    import finufft

    def plan(turns: NDArray[Any], sides: Iterable[int]) -> Any:
        made = finufft.Plan(1, tuple(sides), 1, _BELL, dtype="complex64", **_SPREADING)
        made.setpts(*np.ascontiguousarray(2 * np.pi * turns.T, np.float32))
        return made

    # The kernel is FINUFFT's choice, so its effective width is measured, and the grid made to suit.
    kernel = plan(np.full((1, len(shape)), 0.25 / 16), [16] * len(shape)).execute(np.ones(1, "c8"))
    volume, height = kernel.real.sum() ** 2, np.square(kernel.real).sum()
    sides = [max(16, round(side * (volume / height) ** (1 / len(shape)))) for side in shape]
    spread, gain = plan(points / shape, sides), float(math.prod(sides) / math.prod(shape) / volume)
    return lambda values: gain * spread.execute_adjoint(spread.execute(values.astype("c8"))).real
