"""Samples along spokes, spirals or any other path: their density, and how far they reach."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import Array, like
from unfoldr.core.nufft import NufftPlan, smoothing
from unfoldr.mri.data.sampling import Box, Mask, Sampling, every_tenth

Points = NDArray[np.float32]
"""``(..., axis)``, as ([kz,] ky, kx) in cycles per field of view."""

_ROUGH = 1e-3
_STEPS = 8
_DIRECTIONS = 64


@dataclass(frozen=True, eq=False)
class NonCartesian(Sampling):
    """``(shot, sample)`` at these `points`, for an image or a volume on this `matrix`."""

    points: Points
    matrix: tuple[int, ...]
    on_grid = False
    _grid = "unfoldr.mri.noncartesian.grid:TrajectoryGrid"

    @classmethod
    def of(
        cls, points: Points, matrix: tuple[int, ...], measured: Mask | np.bool | bool = True
    ) -> Self:
        """Samples that are finer than the matrix go unused."""
        inside = (abs(points) <= np.divide(matrix, 2) + 0.5).all(-1)
        return cls(np.asarray(measured & inside), points, matrix)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix

    @property
    def extent(self) -> Box:
        return tuple(slice(0, size) for size in self.shape)

    @cached_property
    def used(self) -> Points:
        """The points of the measured samples, ``(point, axis)``."""
        return self.points[self.mask]

    @cached_property
    def weights(self) -> NDArray[np.float32]:
        """The `density_weights` of those."""
        return density_weights(self.used, self.matrix)

    @cached_property
    def missing(self) -> Mask:
        """No sample lies on the grid, so this is all that the trajectory set out to cover."""
        return hull_mask(self.points.reshape(-1, len(self.matrix)), self.matrix)

    @property
    def has_gaps(self) -> bool:
        return bool(self.mask.any())

    @property
    def acceleration(self) -> float:
        """The area within reach, over the part of it that lies beside a sample."""
        return max(1.0, float(self.missing.sum() / self.weights.sum())) if self.has_gaps else 1.0

    @property
    def missing_share(self) -> float:
        return float(self.missing.mean()) * (1 - 1 / self.acceleration)

    def of_shots(self, shots: Any) -> Self:
        """That of the `shots` at this index alone."""
        return replace(self, mask=self.mask[shots], points=self.points[shots])

    def completed(self, samples: Array, estimate: Array) -> Array:
        """The solver has made the `estimate` agree with the samples."""
        return estimate

    def cropped(self, samples: Array, shape: tuple[int, ...]) -> tuple[Array, Self]:
        sampling = self.of(self.points, shape, self.mask)
        return samples * like(sampling.mask, samples), sampling

    def differs_from(self, other: "NonCartesian") -> bool:
        return bool(abs(self.points - other.points).max() > 0.5)

    def moved(self) -> Self:
        """Turned by half the gap between its shots."""
        used, axes = self.points[self.mask.any(1)], len(self.matrix)
        ends = len(used) * (1 + (spoke_steps(used) is not None))
        angle = math.pi / ends if axes == 2 else math.sqrt(math.pi / ends)
        cosine, sine, turned = math.cos(angle), math.sin(angle), self.points / self.matrix
        for at in range(axes - 1):
            turned[..., at : at + 2] @= np.array([[cosine, -sine], [sine, cosine]])
        turned *= self.matrix
        return self.of(turned.astype(np.float32), self.matrix, np.any(self.mask, 1)[:, None])

    def held_out(self, seed: int = 0) -> Mask:
        shots = np.zeros(len(self.mask), bool)
        shots[every_tenth(len(shots), seed)] = len(shots) > 1
        return self.mask & shots[:, None]

    def at_minus_k(
        self, values: NDArray[Any], places: NDArray[np.intp], reach: int
    ) -> NDArray[Any]:
        near = (abs(self.points + self.points[*place]).max(-1) <= reach for place in places)
        return np.array([values[each].max(initial=0) for each in near], values.dtype)


def as_points(k: NDArray[Any]) -> Points:
    """From ``kx + i·ky``."""
    return np.stack([k.imag, k.real], -1, dtype=np.float32)


def evenly(count: int, most: int) -> NDArray[np.intp]:
    """Up to `most` indices out of `count`, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def spoke_steps(points: Points) -> Points | None:
    """For straight spokes through the centre, each one's step ``(shot, axis)`` there. Else None."""
    if points.shape[1] < 8:
        return None
    span = points[:, -1] - points[:, 0]
    lengths = np.linalg.norm(span, axis=1, keepdims=True)
    directions = span / np.maximum(lengths, 1e-9)
    aside = points - points @ directions[..., None] * directions[:, None]
    if np.square(aside).sum(-1).max() > 1.5**2 or lengths.min() < 8:
        return None
    return directions * np.median(np.linalg.norm(np.diff(points, axis=1), axis=2))


def density_weights(points: Points, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Iterate ``w ← w / (C ∗ w)`` (Pipe and Menon, 1999).

    C is the transform of the view's autocorrelation, a triangle of twice its size, and so is never
    negative. On the Cartesian grid w is 1, as it is for a sample far from all others. A volume
    takes a bell of the same height and volume for C, which needs no transform of 8 times its size.
    """
    return _weights(np.asarray(points, np.float32).tobytes(), shape)


@lru_cache(maxsize=64)
def _weights(key: bytes, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Slices and echoes share their trajectory, and each stage of a method asks again."""
    points = np.frombuffer(key, np.float32).reshape(-1, len(shape))
    convolved = (_by_triangle if len(shape) == 2 else smoothing)(points, shape)
    weights = np.ones(len(points), np.float32)
    for _ in range(_STEPS):
        weights /= convolved(weights)
    return weights


def _by_triangle(points: Points, shape: tuple[int, ...]) -> Callable[[NDArray[Any]], Any]:
    nufft = NufftPlan(2 * points, (2 * shape[0], 2 * shape[1]), _ROUGH)
    y, x = (1 - abs(np.arange(-n, n, dtype=np.float32)) / n for n in shape)
    window = 4 * np.outer(y, x)
    return lambda weights: abs(nufft.forward(window * nufft.adjoint(weights)))


def hull_mask(points: Points, shape: tuple[int, ...]) -> Mask:
    """The Cartesian samples in the convex hull of `points` ``(point, axis)``."""
    angles = np.arange(_DIRECTIONS, dtype=np.float32) * (2 * math.pi / _DIRECTIONS)
    directions = np.stack([np.sin(angles), np.cos(angles)], 1)
    if len(shape) == 3:
        steps = np.array([s for s in product(range(-2, 3), repeat=3) if math.gcd(*s) == 1], "f4")
        directions = steps / np.linalg.norm(steps, axis=1, keepdims=True)
    scaled = np.divide(points, shape, dtype=np.float32).T.copy()
    radius = np.linalg.norm(scaled, axis=0).max()
    places = np.ix_(*((np.arange(size) - size // 2) / size for size in shape))
    inside = np.sqrt(sum(axis**2 for axis in places)) <= radius + 1e-5
    # A few spokes span a polygon, and stand for the disc around it.
    for direction in directions:
        if (limit := (direction @ scaled).max()) < 0.85 * radius:
            inside &= sum(map(np.multiply, places, direction)) <= limit + 1e-5
    return inside
