"""Drawn objects: a head for the demo, and random shapes that teach networks sharp edges."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def grid(shape: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Coordinates ``y, x`` of the pixels, with the longer side running from −1 to 1."""
    y, x = ((torch.arange(size) - size // 2) * 2 / max(shape) for size in shape)
    return y[:, None].expand(shape), x.expand(shape)


def smooth_field(shape: tuple[int, int], knots: int, rng: np.random.Generator) -> Tensor:
    """A random field of about unit size that passes through `knots` values each way."""
    return through_knots(torch.from_numpy(rng.standard_normal((knots, knots), np.float32)), shape)


def through_knots(values: Tensor, shape: tuple[int, int]) -> Tensor:
    """Bicubic interpolation of the last two axes, one at a time, which is several times as fast."""
    down, across = (
        functional.interpolate(
            torch.eye(knots)[None, None], (size, knots), mode="bicubic", align_corners=True
        )[0, 0]
        for knots, size in zip(values.shape[-2:], shape, strict=True)
    )
    return down @ (values @ across.T)


def head_phantom(size: int, rng: np.random.Generator) -> Tensor:
    """An axial slice with scalp, skull, folded cortex, ventricles and a few small lesions."""
    shape = (size, size)
    y, x = grid(shape)
    radius = torch.hypot(y / 0.9, x / (0.72 + 0.05 * y)) + 0.008 * smooth_field(shape, 7, rng)
    image = torch.zeros(shape)
    for edge, value in ((1.0, 0.95), (0.95, 0.08), (0.89, 0.22), (0.87, 0.72)):
        image[radius < edge] = value
    folds = smooth_field(shape, 22, rng).abs() + 5 * (0.74 - radius).clamp_min(0)
    folds = torch.minimum(folds, 14 * x.abs() + 5 * (0.35 - y.abs()).clamp_min(0))
    brain = radius < 0.87
    image[brain & ((folds < 0.5) | (radius > 0.84))] = 0.5
    image[brain & (folds < 0.1)] = 0.22
    image[torch.hypot((x.abs() - 0.07 - 1.2 * y**2) / 0.05, (y + 0.02) / 0.28) < 1] = 0.15
    for row, column in rng.uniform(-0.4, 0.4, (4, 2)):
        image[torch.hypot(y - row, x - column) < rng.uniform(0.012, 0.03)] = 0.95
    return image * (1 + 0.025 * smooth_field(shape, size // 4, rng))


def random_shapes(size: int, rng: np.random.Generator) -> Tensor:
    """A body filled with ellipses and bars of all sizes, like the test objects of a scanner."""
    y, x = grid((size, size))

    def shape(centre: np.ndarray, extent: float, aspect: float) -> Tensor:
        angle = rng.uniform(0, math.pi)
        dy, dx = y - centre[0], x - centre[1]
        along = (dy * math.cos(angle) + dx * math.sin(angle)).abs() / extent
        across = (dx * math.cos(angle) - dy * math.sin(angle)).abs() / (extent * aspect)
        return (torch.hypot if rng.random() < 0.7 else torch.maximum)(along, across) < 1

    body = shape(rng.uniform(-0.08, 0.08, 2), rng.uniform(0.6, 0.9), rng.uniform(0.7, 1))
    image = torch.full((size, size), rng.uniform(0.3, 1))
    for extent in sorted(np.exp(rng.uniform(-4.5, -0.7, rng.integers(10, 80))), reverse=True):
        aspect = 1.0 if rng.random() < 0.5 else rng.uniform(0.05, 1)
        image[shape(rng.uniform(-0.7, 0.7, 2), extent, aspect)] = max(0, rng.uniform(-0.3, 1))
    return image * body


def random_tissues(shape: tuple[int, int, int], rng: np.random.Generator) -> Tensor:
    """Neighbouring planes of organs, membranes and vessels: the level sets of random fields."""
    (depth, height, width), spacing = shape, rng.uniform(0.3, 3)

    def field(scale: float) -> Tensor:
        knots = [
            2 + round(side / scale / stretch)
            for side, stretch in zip((height, width), np.exp(rng.normal(0, 0.3, 2)), strict=True)
        ]
        waves = torch.from_numpy(rng.standard_normal((2, 1, *knots), np.float32))
        turns = torch.arange(depth).view(-1, 1, 1) * min(1.5 * spacing / scale, 1.0)
        return through_knots(waves[0] * turns.cos() + waves[1] * turns.sin(), (height, width))

    image = torch.full(shape, rng.uniform(0.2, 0.8))
    for scale in sorted(np.exp(rng.uniform(2, 5, rng.integers(3, 8))), reverse=True):
        level = field(scale) + rng.uniform(0, 0.4) * field(scale / 3)
        thin = rng.random() < 0.35
        inside = rng.uniform(0.5, 2.5) / scale - level.abs() if thin else level - rng.uniform(0, 2)
        share = torch.sigmoid(inside * scale * math.exp(rng.uniform(-1.5, 1.5)))
        grain = 1 + rng.uniform(0, 0.15) * field(rng.uniform(2.5, 8))
        image = image.lerp(max(0, rng.uniform(-0.15, 1)) * grain, share * rng.uniform(0.3, 1))
    return image.clamp_min(0)


def in_body(images: Tensor, rng: np.random.Generator) -> Tensor:
    """`images` that fill the view, cut to a body's outline, mostly under a layer of bright fat."""
    shape = images.shape[-2], images.shape[-1]
    y, x = grid(shape)
    x = x + rng.uniform(-0.6, 0.6) * (1 - shape[1] / max(shape))
    radius = torch.hypot(y / rng.uniform(0.6, 1), x / rng.uniform(0.65, 1.1))
    radius = radius + 0.03 * smooth_field(shape, 6, rng)
    inner = 1 - rng.uniform(0.02, 0.2) * (1 + 0.3 * smooth_field(shape, 9, rng))
    fat = torch.sigmoid((radius - inner) * max(shape)) * (rng.random() < 0.7)
    images = (images * rng.uniform(0.3, 1)).lerp(0.8 + 0.2 * images, fat)
    return images * torch.sigmoid((1 - radius) * max(shape))
