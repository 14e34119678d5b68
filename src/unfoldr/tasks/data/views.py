"""Complex objects to learn from: one plane, neighbouring planes, or the contrasts of a slice."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unfoldr.core.filters import blur
from unfoldr.mri.problem import Joint
from unfoldr.mri.simulation.contrasts import contrasts
from unfoldr.mri.simulation.objects import (
    object_phase,
    remapped,
    spotted,
    susceptibility_phase,
    texture,
)
from unfoldr.mri.simulation.phantom import in_body, random_tissues, smooth_field
from unfoldr.tasks.data.pictures import Pictures

FINE = 1.5
"""Objects have this many pixels each way for one of the scan, so that its edges ring."""

_DRAWN = 0.12  # The share of objects that are drawn tissues, and no images.


def objects(
    images: Pictures,
    shape: tuple[int, int],
    depth: int,
    joint: Joint | None,
    rng: np.random.Generator,
    zoom: float = 1.0,
) -> Tensor:
    """``(depth, *shape)``, with bright tissue about 1. They show one part in `zoom` of a body."""
    greys = _magnitudes(images, shape, 2 if joint == "contrasts" else depth, rng, zoom)
    made = contrasts(greys[0], greys[1], depth, rng) if joint == "contrasts" else greys
    greys = greys[:1] if joint == "contrasts" else greys
    phase = torch.zeros_like(greys)
    if rng.random() < 0.92:  # Raw scans have over half as much fine detail across their phase.
        made = _with_shifted_fat(made, greys, rng) if rng.random() < 0.25 else made
        phase = object_phase(greys, rng) + susceptibility_phase(greys, rng) * (rng.random() < 0.7)
        if rng.random() < 0.3:
            phase = phase + rng.uniform(0, 0.35) * remapped(greys, rng)
        if rng.random() < 0.3:
            ripples = smooth_field(shape, int(rng.integers(10, 60)), rng)
            phase = phase + math.exp(rng.uniform(-3.3, -0.3)) * ripples
    if joint and rng.random() < 0.3:
        steps = torch.arange(depth).view(-1, 1, 1)
        phase = phase + rng.uniform(0, 0.15) * steps * smooth_field(shape, 5, rng)
    shading = (rng.uniform(0, 0.4) * smooth_field(shape, 3, rng)).exp()
    made = made * torch.polar(shading.expand_as(phase), phase)
    made = spotted(made, rng) if rng.random() < 0.6 else made
    made = made / made.abs().flatten()[::7].quantile(0.995).clamp_min(0.1)
    if rng.random() < 0.25:  # An image that is scanned again brings its own noise, as signal.
        grain = torch.from_numpy(rng.standard_normal((depth, *shape, 2), np.float32))
        made = made + math.exp(rng.uniform(-5, -2.8)) * torch.view_as_complex(grain)
    return made * texture(made.abs(), rng) if rng.random() < 0.25 else made


def _with_shifted_fat(made: Tensor, greys: Tensor, rng: np.random.Generator) -> Tensor:
    """Some bright tissue is fat, which the readout displaces and the echo time turns."""
    place = smooth_field((greys.shape[1], greys.shape[2]), int(rng.integers(4, 16)), rng)
    fat = made * torch.sigmoid(15 * (greys + 0.25 * place - rng.uniform(0.5, 1)))
    turn = complex(np.exp(1j * rng.uniform(-math.pi, math.pi)))
    return made - fat + turn * fat.roll(int(rng.integers(-4, 5)), int(rng.choice([1, 2, 2])))


def _magnitudes(
    images: Pictures, shape: tuple[int, int], depth: int, rng: np.random.Generator, zoom: float
) -> Tensor:
    if drawn := rng.random() < _DRAWN:
        greys = random_tissues((depth, *shape), rng)
    else:
        for _ in range(4):  # Most of a head's field of view is air, which teaches little.
            if (greys := _view(images.stack(rng), shape, depth, rng, zoom)).mean() > 0.1:
                break
        greys = greys / greys.flatten()[::7].quantile(0.995).clamp_min(0.2)
        if rng.random() < 0.75:  # In a magnitude image, even air is grey.
            greys = greys * (blur(greys, 2.0) / rng.uniform(0.015, 0.06) - 1).clamp(0, 1)
        greys = greys ** math.exp(rng.uniform(-0.4, 0.35))
        if rng.random() < 0.35:
            greys = greys * (rng.uniform(0, 0.5) * remapped(greys, rng)).exp()
    filled = float((greys > 0.05).float().mean()) > 0.9
    return in_body(greys, rng) if filled and rng.random() < (0.75 if drawn else 0.4) else greys


def _view(
    stack: Tensor, shape: tuple[int, int], depth: int, rng: np.random.Generator, zoom: float
) -> Tensor:
    """Neighbouring planes of a `stack`, turned, warped and mostly sharper than they were stored."""
    planes = _neighbours(stack, depth, rng)
    part = rng.uniform(0.65, 1.15) if rng.random() < 0.8 else rng.uniform(0.3, 0.65)
    step = max(planes.shape[1:]) * part / (zoom * max(shape))
    step = max(step, rng.uniform(0.9, 1.4) / FINE) if rng.random() < 0.85 else step
    if step > 1.2:
        planes = functional.interpolate(
            planes[None], [max(2, round(side / step)) for side in planes.shape[1:]],
            mode="bicubic", antialias=True,
        )[0]  # fmt: skip
        step = 1.0
    if rng.random() < 0.5:  # Scanners filter their images, and so does interpolation.
        planes = planes + rng.uniform(0, 1) * (planes - blur(planes, 0.8))
    angle = rng.integers(4) * math.pi / 2 + rng.normal(0, 0.06 if rng.random() < 0.6 else 1)
    turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    turn = turn * np.exp(rng.normal(0, 0.08, 2)) * (1, rng.choice([-1, 1])) * step
    # A narrow view lies anywhere in the body, and a whole one near its middle.
    spare = np.maximum(0.7 * min(planes.shape[1:]) / step - np.array(shape), 0.1 * np.array(shape))
    centre = rng.uniform(-0.5, 0.5, 2) * spare - np.array(shape) / 2
    places = torch.cartesian_prod(*map(torch.arange, shape)).view(*shape, 2) + torch.tensor(centre)
    bend, drift = (
        torch.stack([smooth_field(shape, knots, rng) for _ in range(2)], -1) for knots in (4, 7)
    )
    course = (rng.uniform(0, 1.5) * (rng.random() < 0.4) * torch.arange(depth)).view(-1, 1, 1, 1)
    places = places.float() + rng.uniform(0, 0.015) * max(shape) * bend + course * drift
    places = places @ torch.tensor(turn.T * 2 / planes.shape[:0:-1]).float()
    beyond = "zeros" if planes[:, [0, -1]].mean() < 0.05 and rng.random() < 0.7 else "reflection"
    seen = functional.grid_sample(planes[:, None], places, "bicubic", beyond, False)
    return seen[:, 0].clamp_min(0)


def _neighbours(stack: Tensor, depth: int, rng: np.random.Generator) -> Tensor:
    """Along any axis of a volume, and at times closer together than its slices."""
    if min(stack.shape) >= 96:
        stack = stack.movedim(int(rng.integers(3)), 0)
    step = rng.choice([1, 1, 1, 2, rng.uniform(0.25, 1), rng.uniform(0.25, 0.6)])
    first = rng.integers(max(1, int(len(stack) - step * (depth - 1))))
    places = (first + step * torch.arange(depth)).float().clamp_max(len(stack) - 1)
    below, above = (stack[each.long()].float() for each in (places.floor(), places.ceil()))
    return below.lerp(above, places.frac().view(-1, 1, 1))
