"""A trajectory as its file has it, and its way to cycles per field of view."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.scan import MAX_SIDE
from unfoldr.mri.data.trajectory import NonCartesian, Points, as_points, spoke_steps
from unfoldr.mri.noncartesian.support import filled_share, needed_view

LONGEST_SHOT = 2**21
"""Two seconds at a megahertz, by when no signal is left."""

LONGEST_PERIOD = 8 * MAX_SIDE
"""The longest shots that one row of points is folded into."""

_SMALLEST_MATRIX = 16
_VIEWS = tuple(0.4 * 1.15**step for step in range(15))
_MARGIN = 1.2
_DESIGNED = (0.9, 1.5)  # The view that a spiral was designed for, over the object's apparent size.
_NYQUIST = 1.1  # The longest step, in cycles, of a readout that resolves its view.
_FASTEST = 4.5  # The longest step, in cycles, of a spiral: real ones take up to 3.7.
_FOURFOLD = (0.6, 1.3)  # The steps, in 1/m, of spokes that oversample 190 to 420 mm four times.
_LARGEST_VIEW = 0.6  # In metres. So in 1/m, a view is at most this share of the one in cycles.


@dataclass(frozen=True)
class GivenTrajectory:
    """Where the samples lie, as a file or a user gives it: for a whole scan, and in any units.

    `scans.shot_scan` makes each plane's `NonCartesian` sampling from it.

    Attributes:
        points: ``([time,] shot, sample, 2)``, as (ky, kx).
        in_cycles: Whether its source promises cycles per field of view.
        matrix: The image's size, if the source gives it.
        fov: The image's size in millimetres along x, y and z, if the source gives it.
    """

    points: Points
    in_cycles: bool = False
    matrix: tuple[int, int] | None = None
    fov: tuple[float, float, float] | None = None

    @classmethod
    def of(cls, array: NDArray[Any]) -> "GivenTrajectory":
        """From real ``([time,] shot, sample, 2)``, or ``kx + i·ky`` in that order or reversed.

        A real array may also have (kx, ky[, kz]) along its first axis, as MATLAB's do. One of
        ``([time,] 2, point)`` in radians is torchkbnufft's, which has ky first.
        """
        array, promised = np.asarray(array).squeeze(), False
        if array.dtype.kind in "fiu" and array.ndim > 1 and array.shape[-1] == 2:
            array, promised = array[..., 1] + 1j * array[..., 0], True
        elif array.dtype.kind == "f" and array.shape[-2:-1] == (2,) and _in_radians(array):
            return cls(as_points(array[..., 1:, :] + 1j * array[..., :1, :]))
        elif array.dtype.kind in "fiu" and array.ndim > 1 and len(array) in (2, 3):
            array = planar(array)
        if array.dtype.kind != "c" or not 1 <= array.ndim <= 3 or not np.isfinite(array).all():
            raise UnfoldrError(
                f"The trajectory is {array.dtype.name} of the shape {array.shape}, or not finite.",
                "Give real ([time,] shot, sample, 2) as (ky, kx), or complex kx + i·ky.",
            )
        array = np.atleast_2d(array)
        # The radius changes most along a shot.
        if abs(array).std(0).mean() > 2 * abs(array).std(-1).mean() and not (
            promised and array.ndim > 2
        ):
            array = array.T
        return cls(as_points(array), promised)

    def folded(self) -> "GivenTrajectory":
        """One long list of points as shots, if its distances from the centre repeat."""
        *frames, shots, count, _ = self.points.shape
        if shots > 1 or frames[1:] or not (length := self.period(count)):
            return self
        return replace(self, points=self.points.reshape(*frames, -1, length, 2))

    def period(self, count: int) -> int | None:
        """After how many points the radii repeat, if these start one row of `count` points."""
        radii = np.linalg.norm(self.points.reshape(-1, *self.points.shape[-2:])[0], axis=-1)
        lengths = np.arange(_SMALLEST_MATRIX, min(len(radii) // 2, LONGEST_PERIOD) + 1)
        for length in lengths[count % lengths == 0]:
            shots = radii[: len(radii) // length * length].reshape(-1, length)
            if np.ptp(shots, axis=0).max() < 0.05 * np.ptp(radii):
                return int(length)
        return None


def _in_radians(array: NDArray[Any]) -> bool:
    return array.ndim <= 3 and 1.01 < abs(array).max() <= 1.01 * math.pi


def planar(components: NDArray[Any]) -> NDArray[Any]:
    """From ``(kx, ky[, kz])`` along the first axis to ``kx + i·ky``."""
    if len(components) > 2 and np.ptp(components[2]) > 0.01 * abs(components[:2]).max():
        raise UnfoldrError(
            "The trajectory leaves its plane, and true 3-D trajectories cannot be reconstructed.",
            "For a stack of stars or spirals, give one plane's, and name the samples' axis kz.",
        )
    return np.asarray(components[0] + 1j * components[1])


def scale_and_matrix(
    trajectory: GivenTrajectory, planes: Sequence[tuple[NDArray[Any], Points]], matrix: int | None
) -> tuple[float, tuple[int, int], str]:
    """The factor to cycles per field of view, the image's size, and a note on how they came.

    The view holds all `planes`, each samples and their points. `matrix` is the side asked for.
    """
    reach, step = float(np.abs(trajectory.points).max()), _step(planes[0][1])
    if not reach or (matrix is not None and not _SMALLEST_MATRIX <= matrix <= MAX_SIDE):
        raise UnfoldrError(
            f"The trajectory reaches {reach:g}, and --matrix is {matrix}.",
            f"Give a trajectory that moves, and a matrix of {_SMALLEST_MATRIX} to {MAX_SIDE}.",
        )
    radius = float(np.linalg.norm(trajectory.points, axis=-1).max())
    edge = next((edge for edge in (0.5, 1.0, math.pi) if 0.9 * edge < reach <= 1.01 * edge), radius)

    # In cycles, such steps would be 1, to within a sample over a spoke; and the object larger.
    fourfold = (
        reach > 2 * math.pi
        and _FOURFOLD[0] < step < _FOURFOLD[1]
        and abs(step - 1) > 1.5 / planes[0][1].shape[1]
        and not (trajectory.fov or trajectory.matrix)
        and spoke_steps(planes[0][1]) is not None
        and max(filled_share(*plane) for plane in planes) <= 1 / 4
    )

    @cache
    def fitting() -> int:
        side = max(_fitting_side(samples, points / (2 * edge)) for samples, points in planes)
        return max(_SMALLEST_MATRIX, 2 * math.ceil(side / (1 + fourfold) / 2 - 0.05))

    # No readout skips much of k-space, and none dwells on it.
    cycles = reach > 2 * math.pi and (
        step <= _FASTEST if trajectory.in_cycles else 0.2 <= step <= _NYQUIST
    )
    if cycles and step > _NYQUIST and not (trajectory.fov or trajectory.matrix):
        # Fast spirals take such steps, and so do readouts in 1/m, whose object then seems small.
        cycles = _is_dense(*planes[0], step) or fitting() > _LARGEST_VIEW * 2 * reach
    if cycles and not fourfold:
        shape = (matrix, matrix) if matrix else trajectory.matrix or _reached(trajectory.points)
        return 1.0, shape, "cycles per field of view"
    side, why = matrix or fitting(), "" if matrix else ", whose size --matrix can change"
    return side / (2 * edge), (side, side), f"±{edge:.4g} across the matrix{why}"


def _is_dense(samples: NDArray[Any], points: Points, step: float) -> bool:
    """Whether curved shots lie within two cycles of each other, as none in 1/m do."""
    if spoke_steps(points) is not None:
        return False
    side = min(2 * math.ceil(abs(points).max()), MAX_SIDE // 8)
    return NonCartesian.of(points, (side, side), samples.any(0)).acceleration < 2 * step


def _reached(points: Points) -> tuple[int, int]:
    """The matrix that `points` reach. It is square and even, unless they plainly show otherwise."""
    y, x = points[..., 0], points[..., 1]
    rows, columns = (2 * math.ceil(abs(places).max() - 0.1) for places in (y, x))
    if (points == points.round()).all():
        return rows + int(y.max() == rows / 2), columns + int(x.max() == columns / 2)
    oblong = min(rows, columns) < 0.85 * max(rows, columns) and points.shape[-3] > 8
    return (rows, columns) if oblong else (max(rows, columns), max(rows, columns))


def _step(points: Points) -> float:
    steps = np.linalg.norm(np.diff(points, axis=-2), axis=-1).ravel()[: 2**20]
    return float(np.quantile(steps, 0.9)) if len(steps) else 1.0


def _fitting_side(samples: NDArray[Any], points: Points) -> float:
    """For `points` within ±0.5. Spokes resolve their own view, or half of it if they oversample.

    Other shots get a view a little larger than the object, or the one that a spiral's turns resolve
    if that is about the same.
    """
    if (steps := spoke_steps(points * 1000)) is not None:
        return 1000 / math.hypot(*steps[0]) / (1 if filled_share(samples, points) > 0.5 else 2)
    side = math.sqrt(4 * points[..., 0].size / math.pi)
    guess = NonCartesian.of(points * side, (math.ceil(side), math.ceil(side)), samples.any(0))
    side *= max(needed_view(samples, guess, _VIEWS))
    k = points[0] @ [1j, 1]
    inner = k[(abs(k) > 0.01) & (abs(k) < 0.06)]  # Further out, its turns may be undersampled.
    if len(inner) > 2 and (width := np.ptp(abs(inner))):
        resolved = len(points) * np.ptp(np.unwrap(np.angle(inner))) / (2 * math.pi * width)
        if _DESIGNED[0] < resolved / side < _DESIGNED[1]:
            return float(round(resolved))
    return side * _MARGIN
