"""Trajectories by their name: plain spokes, and a variable-density spiral."""

import math

import torch
from torch import Tensor

_GOLDEN = math.pi * (math.sqrt(5) - 1) / 2


def spokes(kind: str, shots: int, samples: int, matrix: int, first: int = 0) -> Tensor:
    """``(shot, sample, 2)``: spokes from number `first` on, of which number 0 runs along +kx.

    Sample ``samples // 2`` is at k = 0, and the angle grows towards +ky.
    """
    turns = angles(kind, shots, first + shots)[first:]
    radii = (torch.arange(samples) - samples // 2) * (matrix / samples)
    return (torch.stack([turns.sin(), turns.cos()], 1)[:, None] * radii[:, None]).float()


def angles(kind: str, shots: int, count: int) -> Tensor:
    """Of the first `count` spokes, in frames of `shots`. Only the golden angle goes on turning."""
    numbers = torch.arange(count, dtype=torch.float64)
    if kind == "golden":
        return numbers * _GOLDEN
    return numbers % shots * {"radial180": math.pi, "radial360": 2 * math.pi}[kind] / shots


def spiral(shots: int, matrix: int, rate: float, turn: float = 0.0) -> Tensor:
    """``(shot, sample, 2)``: interleaves whose gaps grow from Nyquist's at the centre.

    Their length is that of the full disc's lines over `rate`, and they are oversampled twice.
    """
    edge, radii = matrix / 2, torch.linspace(0, matrix / 2, 64 * matrix, dtype=torch.float64)
    core, outer = (
        min(8.0, edge / (4 * math.sqrt(rate))),
        torch.logspace(0, 3, 200, dtype=torch.float64),
    )
    gaps = 1 + (outer[:, None] - 1) * ((radii - core) / (edge - core)).clamp_min(0)
    gaps = gaps[((radii / gaps).sum(1) / radii.sum() - 1 / rate).abs().argmin()]
    turns = (2 * math.pi / shots / gaps).cumsum(0) * radii[1]
    lengths = torch.polar(radii, turns).diff(prepend=torch.zeros(1)).abs().cumsum(0)
    at = torch.searchsorted(lengths, torch.arange(0, float(lengths[-1]), 0.5, dtype=torch.float64))
    turns = turns[at] + 2 * math.pi * (torch.arange(shots)[:, None] + turn) / shots
    return (torch.stack([turns.sin(), turns.cos()], -1) * radii[at, None]).float()
