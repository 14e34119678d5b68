"""Echoes and contrasts of one slice, with tissue parameters drawn from an image's own greys."""

import math

import numpy as np
import torch
from torch import Tensor

from unfoldr.mri.simulation.objects import remapped, susceptibility_phase
from unfoldr.mri.simulation.phantom import smooth_field


def contrasts(image: Tensor, other: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Complex ``(count, y, x)``. Tissues of one grey differ a little as an `other` image does."""
    shape = image.shape[0], image.shape[1]
    tissue = image.lerp(other, rng.uniform(0, 0.6) * (rng.random() < 0.6))

    def parameter(spread: float) -> Tensor:
        """A factor about 1."""
        return (spread * (remapped(tissue, rng) + 0.3 * smooth_field(shape, 6, rng))).exp()

    times = (rng.uniform(0.2, 1.2) + torch.arange(count).view(-1, 1, 1)) / count
    kind = rng.choice(["gradient echo", "spin echo", "inversion", "any"], p=[0.5, 0.15, 0.1, 0.25])
    if kind == "any":
        return torch.stack([image * parameter(rng.uniform(0.1, 0.7)) for _ in range(count)]) + 0j
    decay = (-times * rng.uniform(0.1, 2.2) * parameter(rng.uniform(0.2, 0.7))).exp()
    if kind != "gradient echo":
        return image * (decay if kind == "spin echo" else 1 - 1.9 * decay**2) + 0j
    field = rng.uniform(0, 4) * smooth_field(shape, int(rng.integers(3, 9)), rng)
    field = field + susceptibility_phase(tissue, rng)
    fat = torch.sigmoid(rng.uniform(2, 12) * (remapped(tissue, rng) + smooth_field(shape, 5, rng)))
    fat = fat * (rng.random() < 0.7)
    # Fat has several peaks, so its size beats too.
    turns = count * times * rng.uniform(0.5, 2 * math.pi - 0.5)
    beat = torch.polar(1 - 0.3 * torch.from_numpy(rng.random(turns.shape, np.float32)), turns)
    return torch.polar(image * decay, times * field) * (1 - fat + fat * beat)
