"""A trajectory as its file has it, and its way to cycles per field of view."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.filters import power
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.scan import MAX_SIDE
from unfoldr.mri.noncartesian.delays import spoke_steps
from unfoldr.mri.noncartesian.shots import Shots
from unfoldr.mri.noncartesian.support import needed_view

_SMALLEST_MATRIX = 16
_VIEWS = tuple(0.4 * 1.15**step for step in range(15))
_MARGIN = 1.2


@dataclass(frozen=True)
class Trajectory:
    """Where the samples lie.

    Attributes:
        points: ``([time,] shot, sample, 2)``, as (ky, kx).
        in_cycles: Whether its source promises cycles per field of view.
        matrix: The picture's size, if the source gives it.
        fov: The picture's size in millimetres along x, y and z, if the source gives it.
    """

    points: NDArray[np.float32]
    in_cycles: bool = False
    matrix: tuple[int, int] | None = None
    fov: tuple[float, float, float] | None = None

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Trajectory":
        """From real ``([time,] shot, sample, 2)``, or ``kx + i·ky`` in that order or reversed.

        A real array may also have (kx, ky[, kz]) along its first axis, as MATLAB's do.
        """
        array, promised = np.asarray(array).squeeze(), False
        if array.dtype.kind in "fiu" and array.ndim > 1 and array.shape[-1] == 2:
            array, promised = array[..., 1] + 1j * array[..., 0], True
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
        return cls(np.stack([array.imag, array.real], -1).astype(np.float32), promised)


def planar(components: NDArray[Any]) -> NDArray[Any]:
    """From ``(kx, ky[, kz])`` along the first axis to ``kx + i·ky``."""
    if len(components) > 2 and np.ptp(components[2]) > 0.01 * abs(components[:2]).max():
        raise UnfoldrError(
            "The trajectory leaves its plane, and true 3-D trajectories cannot be reconstructed.",
            "For a stack of stars or spirals, give one plane's, and name the samples' axis kz.",
        )
    return np.asarray(components[0] + 1j * components[1])


def scale_and_matrix(
    trajectory: Trajectory, points: Tensor, samples: Tensor, matrix: int | None
) -> tuple[float, tuple[int, int], str]:
    """The factor to cycles per field of view, the picture's size, and a note on how they came.

    `points` and `samples` are those of one plane. `matrix` is the side that the user asked for.
    """
    reach, step = float(np.abs(trajectory.points).max()), _step(points)
    if not reach or (matrix is not None and not _SMALLEST_MATRIX <= matrix <= MAX_SIDE):
        raise UnfoldrError(
            f"The trajectory reaches {reach:g}, and --matrix is {matrix}.",
            f"Give a trajectory that moves, and a matrix of {_SMALLEST_MATRIX} to {MAX_SIDE}.",
        )
    # No readout skips much of k-space, and none dwells on it.
    plausible = step <= 3 if trajectory.in_cycles else 0.2 <= step <= 1.1
    if plausible and reach > 2 * math.pi:
        shape = (matrix, matrix) if matrix else trajectory.matrix or _reached(trajectory.points)
        return 1.0, shape, "cycles per field of view"
    radius = float(np.linalg.norm(trajectory.points, axis=-1).max())
    edge = next((edge for edge in (0.5, 1.0, math.pi) if 0.9 * edge < reach <= 1.01 * edge), radius)
    side = matrix or _fitting_matrix(points / (2 * edge), samples)
    why = "" if matrix else ", whose size --matrix can change"
    return side / (2 * edge), (side, side), f"±{edge:.4g} across the matrix{why}"


def _reached(points: NDArray[np.float32]) -> tuple[int, int]:
    """The matrix that `points` reach. It is square and even, unless they plainly show otherwise."""
    y, x = points[..., 0], points[..., 1]
    rows, columns = (2 * math.ceil(abs(places).max() - 0.1) for places in (y, x))
    if (points == points.round()).all():
        return rows + int(y.max() == rows / 2), columns + int(x.max() == columns / 2)
    oblong = min(rows, columns) < 0.85 * max(rows, columns) and points.shape[-3] > 8
    return (rows, columns) if oblong else (max(rows, columns), max(rows, columns))


def _step(points: Tensor) -> float:
    return (
        float(points.diff(dim=-2).norm(dim=-1).flatten()[: 2**20].quantile(0.9))
        if points.shape[-2] > 1
        else 1.0
    )


def _fitting_matrix(points: Tensor, samples: Tensor) -> int:
    """For `points` within ±0.5. Spokes resolve their own view, or half of it if they oversample."""
    if (steps := spoke_steps(points * 1000)) is not None:
        side, spectrum = (
            1000 / float(steps[0].norm()),
            power(torch.fft.fft(samples / samples.abs().max())).sum((0, 1)),
        )
        outside = torch.fft.fftfreq(len(spectrum), device=samples.device).abs() > 0.25
        signal = (spectrum - spectrum.min()).clamp_min(0)
        side /= 1 + bool(signal[outside].sum() < 0.02 * signal.sum())
    else:
        side = math.sqrt(4 * points[..., 0].numel() / math.pi)
        guess = Shots.along(samples, points * side, math.ceil(side))
        side *= _MARGIN * max(needed_view(guess, _VIEWS))
    return max(_SMALLEST_MATRIX, 2 * math.ceil(side / 2 - 0.05))
