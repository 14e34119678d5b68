"""The non-uniform transform ``y(k) = Σ_r x(r) exp(−2πi k·r / N) / √(Ny Nx)`` of arrays, by FINUFFT.

r counts from pixel ``N // 2`` and k is in cycles per field of view, so on Cartesian points it is
`core.fourier.fft`. FINUFFT is by Barnett and others (2019).
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOLERANCE = 5e-5
_OVERSAMPLING = 1.25
_ROUNDING = 2e-7  # Single precision limits the accuracy to about this, times the side.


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
        samples = self._plan(len(stack)).execute(stack) * self._scale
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
