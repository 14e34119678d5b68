"""Narrow, varied clips from series, video and still images, to train the dynamic networks on."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unfoldr.core.filters import blur
from unfoldr.mri.simulation.phantom import smooth_field


def clip(source: Tensor, count: int, pixels: int, rng: np.random.Generator) -> Tensor:
    """`count` frames of about `pixels` each, from images ``(time, y, x)`` or a still ``(y, x)``.

    They are a band along y, the phase axis, so that they keep all of its aliasing.
    """
    still = source.ndim == 2
    frames = source.expand(count, -1, -1) if still else _excerpt(source, count, rng)
    frames = frames.mT if rng.random() < 0.5 else frames
    frames = _band(frames, pixels, rng.random() < (0.85 if still else 0.25), rng)
    frames = frames.flip([axis for axis in (0, 1, 2) if rng.random() < 0.5]).abs()
    frames = frames ** math.exp(rng.uniform(-0.3, 0.3))
    if rng.random() < (0.6 if still else 0.1):
        frames = _enhanced(frames, rng)
    return _flashed(frames, rng) if rng.random() < 0.6 else frames


def course(count: int, rng: np.random.Generator) -> Tensor:
    """A smooth curve ``(time, 1, 1)`` between −1 and 1, with a period of 8 to 80 frames."""
    angle = torch.arange(count) * math.exp(rng.uniform(-2.5, -0.25)) + rng.uniform(0, 2 * math.pi)
    return angle.sin()[:, None, None]


def _excerpt(source: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    stride = int(rng.choice([1, 1, 1, 1, 1, 2, 2, 3]))
    return source[(int(rng.integers(len(source))) + stride * torch.arange(count)) % len(source)]


def _band(frames: Tensor, pixels: int, breathes: bool, rng: np.random.Generator) -> Tensor:
    """Zoom, and cut out a band, most often where the images change."""
    count, rows, columns = frames.shape
    zoom = max(rows / 320, 1.0 if rng.random() < 0.5 else rng.uniform(0.9, 1.5))
    height = max(32, round(min(rows / zoom, rng.uniform(128, 256)) / 4) * 4)
    width = max(32, pixels // height // 4 * 4)
    change = frames[:4].diff(dim=0).square().mean(0) + 1e-3 * frames[0] + 1e-9
    odds = change.flatten().double().numpy() ** 0.75
    centre = divmod(int(rng.choice(len(odds), p=odds / odds.sum())), columns)
    axes = []
    for at, size, whole in zip(centre, (height, width), (rows, columns), strict=True):
        spare = whole - size * zoom
        start = at - size * zoom * rng.uniform(0.25, 0.75)
        start = round(np.clip(start, min(spare / 2, 0), max(spare, spare / 2)))
        axes.append(start + zoom * torch.arange(size))
    y, x = (axis.expand(count, -1, -1) for axis in torch.meshgrid(axes, indexing="ij"))
    if breathes:
        reach = math.exp(rng.uniform(-1.5, 1.2))
        for knots in (2, 6):
            curve = reach * course(count, rng) * rng.random()
            y, x = (axis + curve * _field((height, width), knots, rng) for axis in (y, x))
    places = torch.stack([x / (columns - 1), y / (rows - 1)], -1) * 2 - 1
    return functional.grid_sample(frames[:, None], places, "bicubic", align_corners=True)[:, 0]


def _field(shape: tuple[int, int], knots: int, rng: np.random.Generator) -> Tensor:
    """A band of a smooth field, which is as smooth across the band as along it."""
    return smooth_field((max(shape), max(shape)), knots, rng)[: shape[0], : shape[1]]


def _enhanced(frames: Tensor, rng: np.random.Generator) -> Tensor:
    """Tissues of some brightness gain or lose signal, as with a contrast agent or relaxation."""
    shape = (frames.shape[1], frames.shape[2])
    for _ in range(2):
        tissue = (-((frames - rng.uniform(0.2, 1)) / rng.uniform(0.1, 0.8)).square()).exp()
        place = torch.sigmoid(3 * _field(shape, 5, rng) + rng.normal(0, 3))
        frames = frames * (rng.uniform(0, 0.7) * course(len(frames), rng) * tissue * place).exp()
    return frames


def _flashed(frames: Tensor, rng: np.random.Generator) -> Tensor:
    """Add spots that last one frame, so that the networks learn not to smooth them away."""
    y, x = (torch.arange(size) for size in frames.shape[1:])
    spots = torch.zeros_like(frames)
    for time, row, column in rng.integers(frames.shape, size=(rng.integers(1, 5), 3)):
        disc = torch.hypot(y[:, None] - float(row), x - float(column)) < rng.uniform(1.2, 5)
        spots[time, disc] = math.exp(rng.uniform(-2.5, 0.2)) * rng.choice([1, 1, 1, -1])
    return (frames + blur(spots, rng.uniform(0.2, 0.8))).clamp_min(0)
