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
from unfoldr.mri.data.trajectory import NonCartesian, Points, as_points, evenly, spoke_steps
from unfoldr.mri.noncartesian.support import filled_share, needed_view

LONGEST_SHOT = 2**21
"""Two seconds at a megahertz, by when no signal is left."""

LONGEST_PERIOD = 8 * MAX_SIDE
"""The longest shots that one row of points is folded into."""

FLAT = 0.01
"""A share of the reach that a coarsely balanced gradient may leave, and that encodes nothing."""

_SMALLEST_MATRIX = 16
_VIEWS = tuple(0.4 * 1.15**step for step in range(15))
_MARGIN = 1.2
_PROBED = {2: 1024, 3: 128}  # The widest matrix on which density is judged, by its axes.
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
        points: ``([time,] shot, sample, axis)``, as ([kz,] ky, kx).
        in_cycles: Whether its source promises cycles per field of view.
        matrix: The image's size, if the source gives it.
        fov: The image's size in millimetres along x, y and z, if the source gives it.
    """

    points: Points
    in_cycles: bool = False
    matrix: tuple[int, ...] | None = None
    fov: tuple[float, float, float] | None = None

    @classmethod
    def of(cls, array: NDArray[Any]) -> "GivenTrajectory":
        """From real ``([time,] shot, sample, axis)``, or ``kx + i·ky`` in that order or reversed.

        A real array may also have (kx, ky[, kz]) along its first axis, as MATLAB's do. One of
        ``([time,] axis, point)`` in radians is torchkbnufft's, which has kx last.
        """
        array, promised = np.asarray(array).squeeze(), False
        real, points = array.dtype.kind in "fiu" and array.ndim > 1, array.ravel()[:0]
        if real and (array.shape[-1] == 2 or _ends_in_three_axes(array)):
            points, promised = array, True
        elif real and array.shape[-2] in (2, 3) and _in_radians(array):
            return cls(array.mT[..., None, :, :].astype(np.float32))
        elif real and len(array) in (2, 3):
            points = np.moveaxis(array[::-1], 0, -1)
        elif array.dtype.kind == "c":
            points = as_points(array)
        if not 2 <= points.ndim <= 4 or not np.isfinite(points).all():
            raise UnfoldrError(
                f"The trajectory is {array.dtype.name} of the shape {array.shape}, or not finite.",
                "Give real ([time,] shot, sample, 2) as (ky, kx), with 3 for (kz, ky, kx), or "
                "complex kx + i·ky.",
            )
        points = _without_flat_axis(np.array(points, np.float32, order="C", ndmin=3))
        # The radius changes most along a shot.
        radii = np.linalg.norm(points, axis=-1)
        if radii.std(0).mean() > 2 * radii.std(-1).mean() and not (promised and radii.ndim > 2):
            points = np.moveaxis(points.T, 0, -1)
        return cls(points, promised)

    def folded(self) -> "GivenTrajectory":
        """One long list of points as shots, if its distances from the centre repeat."""
        *frames, shots, count, axes = self.points.shape
        if shots > 1 or frames[1:] or not (length := self.period(count)):
            return self
        return replace(self, points=self.points.reshape(*frames, -1, length, axes))

    def period(self, count: int) -> int | None:
        """After how many points the radii repeat, if these start one row of `count` points."""
        radii = np.linalg.norm(self.points.reshape(-1, *self.points.shape[-2:])[0], axis=-1)
        lengths = np.arange(_SMALLEST_MATRIX, min(len(radii) // 2, LONGEST_PERIOD) + 1)
        for length in lengths[count % lengths == 0]:
            shots = radii[: len(radii) // length * length].reshape(-1, length)
            if np.ptp(shots, axis=0).max() < 0.05 * np.ptp(radii):
                return int(length)
        return None


def _ends_in_three_axes(array: NDArray[Any]) -> bool:
    """Two or three frames look like MATLAB's axes, but their radii change along the samples."""
    if array.shape[-1] != 3 or len(array) > 3 or array.ndim != 4:
        return array.shape[-1] == 3 < len(array)
    radii = np.linalg.norm(array, axis=-1)
    return bool(radii.std(1).mean() < radii.std(2).mean())


def _without_flat_axis(points: Points) -> Points:
    """Many programs give a plane's trajectory three axes."""
    if points.shape[-1] == 2:
        return points
    rows = points.reshape(-1, 3)
    normal = np.linalg.eigh(np.cov(rows[evenly(len(rows), 2**16)].T))[1][:, 0]
    if np.ptp(rows @ normal) > FLAT * abs(rows).max():
        return points
    if abs(normal).max() < 1 - FLAT**2:
        raise UnfoldrError(
            "The trajectory lies in a tilted plane, and so encodes no volume.",
            "Give it along two axes of that plane.",
        )
    return np.delete(points, abs(normal).argmax(), -1)


def _in_radians(array: NDArray[Any]) -> bool:
    moving = array.dtype.kind == "f" and np.ptp(array[..., -1, :]) > 0
    return moving and array.ndim <= 3 and 1.01 < abs(array).max() <= 1.01 * math.pi


def scale_and_matrix(
    trajectory: GivenTrajectory, planes: Sequence[tuple[NDArray[Any], Points]], matrix: int | None
) -> tuple[float, tuple[int, ...], str]:
    """The factor to cycles per field of view, the image's size, and a note on how they came.

    The view holds all `planes`, each samples and their points. `matrix` is the side asked for.
    """
    reach, step = float(np.abs(trajectory.points).max()), _step(planes[0][1])
    if not reach or (matrix is not None and not _SMALLEST_MATRIX <= matrix <= MAX_SIDE):
        raise UnfoldrError(
            f"The trajectory reaches {reach:g}, and --matrix is {matrix}.",
            f"Give a trajectory that moves, and a matrix of {_SMALLEST_MATRIX} to {MAX_SIDE}.",
        )
    axes = trajectory.points.shape[-1]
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
        shape = (matrix,) * axes if matrix else trajectory.matrix or _reached(trajectory.points)
        return 1.0, shape, "cycles per field of view"
    side, why = matrix or fitting(), "" if matrix else ", whose size --matrix can change"
    return side / (2 * edge), (side,) * axes, f"±{edge:.4g} across the matrix{why}"


def _is_dense(samples: NDArray[Any], points: Points, step: float) -> bool:
    """Whether curved shots lie within two cycles of each other, as none in 1/m do."""
    if spoke_steps(points) is not None:
        return False
    side = min(2 * math.ceil(abs(points).max()), _PROBED[axes := points.shape[-1]])
    rate = NonCartesian.of(points, (side,) * axes, samples.any(0)).acceleration
    return bool(rate < step * 2 ** (axes - 1))


def _reached(points: Points) -> tuple[int, ...]:
    """The matrix that `points` reach. It is square and even, unless they plainly show otherwise."""
    places = np.moveaxis(points, -1, 0)
    sides = [2 * math.ceil(abs(axis).max() - 0.1) for axis in places]
    if (points == points.round()).all():
        return tuple(n + int(axis.max() == n / 2) for n, axis in zip(sides, places, strict=True))
    return tuple(n if n < 0.85 * max(sides) and points.shape[-3] > 8 else max(sides) for n in sides)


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
    axes = points.shape[-1]
    side = (2 * axes * points[..., 0].size / math.pi) ** (1 / axes)  # A sample for each cell.
    guess = NonCartesian.of(points * side, (math.ceil(side),) * axes, samples.any(0))
    side *= max(needed_view(samples, guess, _VIEWS))
    k = points[0, :, -2:] @ [1j, 1]
    inner = k[(abs(k) > 0.01) & (abs(k) < 0.06)]  # Further out, its turns may be undersampled.
    if axes == 2 and len(inner) > 2 and (width := np.ptp(abs(inner))):
        resolved = len(points) * np.ptp(np.unwrap(np.angle(inner))) / (2 * math.pi * width)
        if _DESIGNED[0] < resolved / side < _DESIGNED[1]:
            return float(round(resolved))
    return side * _MARGIN
