"""Trajectories by their name: plain spokes, and a variable-density spiral."""

import math

import numpy as np
from numpy.typing import NDArray

from unfoldr.mri.data.trajectory import Points, as_points

_GOLDEN = math.pi * (math.sqrt(5) - 1) / 2


def spokes(kind: str, shots: int, samples: int, matrix: int, first: int = 0) -> Points:
    """``(shot, sample, 2)``: spokes from number `first` on, of which number 0 runs along +kx.

    Sample ``samples // 2`` is at k = 0, and the angle grows towards +ky.
    """
    radii = (np.arange(samples, dtype=np.float32) - samples // 2) * (matrix / samples)
    return as_points(np.exp(1j * angles(kind, shots, first + shots)[first:, None]) * radii)


def angles(kind: str, shots: int, count: int) -> NDArray[np.float64]:
    """Of the first `count` spokes, in frames of `shots`. Only the golden angle goes on turning."""
    numbers = np.arange(count, dtype=np.float64)
    if kind == "golden":
        return numbers * _GOLDEN
    return numbers % shots * {"radial180": math.pi, "radial360": 2 * math.pi}[kind] / shots


def spiral(shots: int, matrix: int, rate: float, turn: float = 0.0) -> Points:
    """``(shot, sample, 2)``: interleaves whose gaps grow from Nyquist's at the centre.

    Their length is that of the full disc's lines over `rate`, and they are oversampled twice.
    """
    edge, radii = matrix / 2, np.linspace(0, matrix / 2, 64 * matrix)
    core = min(8.0, edge / (4 * math.sqrt(rate)))
    gaps = 1 + (np.logspace(0, 3, 200)[:, None] - 1) * ((radii - core) / (edge - core)).clip(0)
    gaps = gaps[abs((radii / gaps).sum(1) / radii.sum() - 1 / rate).argmin()]
    path = radii * np.exp(1j * (2 * math.pi / shots / gaps).cumsum() * radii[1])
    lengths = abs(np.diff(path, prepend=0)).cumsum()
    path = path[np.searchsorted(lengths, np.arange(0, lengths[-1], 0.5))]
    return as_points(path * np.exp(2j * math.pi * (np.arange(shots)[:, None] + turn) / shots))
