"""From a magnitude image to the complex object that a scanner would see."""

import math

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.filters import blur
from unfoldr.mri.simulation.phantom import grid, smooth_field


def object_phase(image: Tensor, rng: np.random.Generator) -> Tensor:
    """A phase map in radians, for an image or a series whose bright parts are near 1.

    Spin echoes leave a gentle phase. Gradient echoes add the field's smooth errors, sharp bends
    near air, and jumps between fat and water.
    """
    shape = (image.shape[-2], image.shape[-1])
    y, x = grid(shape)
    slope = rng.normal(0, 1.0, 2)
    phase = slope[0] * y + slope[1] * x + rng.uniform(0, 0.8) * smooth_field(shape, 4, rng)
    if rng.random() < 0.5:
        phase += rng.uniform(0, 0.5) * smooth_field(shape, int(rng.integers(6, 14)), rng)
        for row, column in rng.uniform(-0.7, 0.7, (rng.integers(4), 2)):
            distance = torch.hypot(y - row, x - column) / rng.uniform(0.04, 0.25)
            phase += rng.normal(0, 3) / (1 + distance**2) ** 1.5
    if rng.random() < 0.5:
        phase = phase + rng.normal(0, 0.3) * image.clamp(0, 1)
    if rng.random() < 0.3:
        fat = torch.sigmoid((image - rng.uniform(0.3, 0.9)) * 20)
        phase = phase + rng.uniform(-3, 3) * fat * torch.sigmoid(4 * smooth_field(shape, 6, rng))
    return phase


def texture(image: Tensor, rng: np.random.Generator) -> Tensor:
    """A complex factor on an image: fine grain in some of its tissue, at times with rough phase.

    Magnitude images have lost such detail to filters and interpolation, and raw scans have it.
    """
    shape = (image.shape[-2], image.shape[-1])
    white = torch.from_numpy(rng.standard_normal((2, *shape), np.float32))
    grain = blur(white, float(rng.choice([0.3, 0.5, 0.8, 1.3])))
    grain = grain * (math.exp(rng.uniform(-4, -1.8)) / grain.std())
    place = torch.sigmoid(3 * smooth_field(shape, 5, rng) + rng.uniform(-1, 4))
    # Half the time it is additive, as is the noise of an image that is scanned again.
    grain = grain * place * (0.3 / image.clamp_min(0.03) if rng.random() < 0.5 else 1)
    return torch.complex(1 + grain[0], grain[1] * float(rng.choice([0, 0.5, 1])))


def spotted(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Add faint spots, so that the network learns not to smooth small things away."""
    y, x = grid((image.shape[0], image.shape[1]))
    change = torch.zeros_like(image)
    for row, column in rng.uniform(-0.7, 0.7, (rng.integers(25), 2)):
        radii = rng.uniform(1.5, 6) * np.exp(rng.normal(0, 0.3, 2)) * 2 / max(image.shape)
        change[torch.hypot((y - row) / radii[0], (x - column) / radii[1]) < 1] = rng.normal(0, 0.3)
    return image * blur(change, 0.4).exp()
