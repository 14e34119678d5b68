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


def susceptibility_phase(image: Tensor, rng: np.random.Generator) -> Tensor:
    """In radians: the dipole field of tissues whose susceptibility follows their grey."""
    y, x = torch.fft.fftfreq(image.shape[-2])[:, None], torch.fft.rfftfreq(image.shape[-1])
    angle = rng.uniform(0, math.pi)
    along = (y * math.cos(angle) + x * math.sin(angle)) ** 2 * rng.random()
    dipole = 1 / 3 - along / (y**2 + x**2 + 1e-4)
    field = torch.fft.irfft2(torch.fft.rfft2(remapped(image, rng)) * dipole, image.shape[-2:])
    return field * (math.exp(rng.uniform(-2.7, -0.5)) / (field.std() + 1e-6))


def remapped(image: Tensor, rng: np.random.Generator) -> Tensor:
    """A random smooth function of the greys from 0 to 1, of about unit size."""
    waves = zip(rng.uniform(2, 9, 2), rng.uniform(0, 2 * math.pi, 2), strict=True)
    first, second = ((pace * image.clamp(0, 1.2) + start).sin() for pace, start in waves)
    return first + second


def texture(image: Tensor, rng: np.random.Generator) -> Tensor:
    """A complex factor on images: fine grain in some of their tissue, at times with rough phase.

    Magnitude images have lost such detail to filters and interpolation, and raw scans have it.
    """
    shape = (image.shape[-2], image.shape[-1])
    white = torch.from_numpy(rng.standard_normal((2, *image.shape), np.float32))
    grain = blur(white, float(rng.choice([0.3, 0.5, 0.8, 1.3])))
    grain = grain * (math.exp(rng.uniform(-4.2, -1.6)) / grain.std())
    # Half the time it is additive, as is the noise of an image that is scanned again.
    grain = grain * (0.4 / image.clamp_min(0.03) if rng.random() < 0.5 else 1)
    if rng.random() < 0.6:
        grain = grain * torch.sigmoid(3 * smooth_field(shape, 5, rng) + rng.uniform(-1, 4))
    return torch.complex(1 + grain[0], grain[1] * float(rng.choice([0, 0.5, 1, 1])))


def spotted(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Add faint spots to ``(plane, y, x)``, so that the network learns not to smooth them away.

    Half of them lie in only some of the planes, so that it does not copy them into the others.
    """
    change, (depth, *shape) = torch.zeros(images.shape), images.shape
    for centre in rng.uniform(0, 1, (rng.integers(2 + math.prod(shape) // 1200), 2)) * shape:
        radii = rng.uniform(1.5, 7) * np.exp(rng.normal(0, 0.2, 2))
        y, x = ((torch.arange(n) - at) / r for n, at, r in zip(shape, centre, radii, strict=True))
        first, count = rng.integers(depth), rng.integers(1, 4)
        planes = slice(first, first + count) if rng.random() < 0.5 else slice(None)
        change[planes].masked_fill_(y[:, None] ** 2 + x**2 < 1, rng.normal(0, 0.3))
    return images * blur(change, 0.4).exp()
