"""A made-up clip, for trying the video models without a file."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

_FINE = 3  # Drawn at this many times the size, so that edges and motion fall between pixels.
_SWAY = 12


def moving_scene(frames: int, height: int, width: int, seed: int = 0) -> Tensor:
    """``(frames, height, width)`` in 0..1: a swaying camera, scattered discs and a striped ball."""
    rng = np.random.default_rng(seed)
    size, margin = np.array([height, width]) * _FINE, _SWAY * _FINE
    ground = torch.full(tuple(size + 2 * margin), 0.5)
    radii = np.sort(2 * _FINE / rng.uniform(0.003, 1, height * width // 40) ** 0.6)[::-1]
    for radius in radii:
        _paint(ground, rng.uniform(0, ground.shape), radius, rng.uniform(0.1, 0.9), 0)
    clip = []
    for t in range(frames):
        y, x = (round(margin * (1 + math.sin(t * pace))) for pace in (0.04, 0.07))
        view = ground[y : y + size[0], x : x + size[1]].clone()
        centre = size * (0.5 + 0.3 * np.array([math.cos(0.05 * t), math.sin(0.04 * t)]))
        _paint(view, centre, size.min() / 7, 0.6, 0.3)
        clip.append(functional.avg_pool2d(view[None], _FINE))
    return torch.cat(clip)


def _paint(
    picture: Tensor, centre: NDArray[np.float64], radius: float, shade: float, stripes: float
) -> None:
    """Draw a disc in place."""
    low = np.maximum(0, centre - radius).astype(int)
    patch = picture[tuple(map(slice, low, (centre + radius + 1).astype(int)))]
    y, x = (torch.arange(n) + float(o) for n, o in zip(patch.shape, low - centre, strict=True))
    pattern = shade + stripes * torch.sin((y[:, None] + x) / (2 * _FINE))
    patch.copy_(torch.where(y[:, None] ** 2 + x**2 < radius**2, pattern, patch))
