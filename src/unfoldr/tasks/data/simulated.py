"""Varied, fully sampled scans of images, with the flaws that real ones have."""

import math

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.fourier import fft, ifft, resampled, resize
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.simulation.objects import spotted, texture
from unfoldr.mri.simulation.phantom import grid, smooth_field
from unfoldr.mri.simulation.simulator import Simulator, matrix_for
from unfoldr.mri.simulation.variation import varied

_COILS = (1, 2, 4, 4, 4, 4, 4, 5, 5, 6, 6, 6, 8, 8, 8, 8, 8, 10, 12, 16)


def simulated_scan(
    image: Tensor,
    rng: np.random.Generator,
    sides: tuple[int, int] = (176, 384),
    quiet: float = 0.2,
) -> tuple[Tensor, Tensor]:
    """The noisy k-space of an image under a random array, and its noise.

    `sides` is the range of its longer side, and `quiet` the chance that it is all but noiseless.
    """
    zoom = rng.uniform(0.75, 1) if rng.random() < 0.85 else rng.uniform(0.5, 0.75)
    image = resize(image, [round(side * zoom) for side in image.shape])
    image = image.flip([axis for axis in (0, 1) if rng.random() < 0.5])
    size = int(rng.integers(sides[0], sides[1] + 1))
    image = resampled(image, matrix_for(image.shape, size * 5 // 4)).abs()
    image = spotted(image ** math.exp(rng.uniform(-0.4, 0.3)), rng)
    levels = (1e-4, 3e-3) if rng.random() < quiet else (3e-3, 4e-2)
    noise = math.exp(rng.uniform(*np.log(levels)))
    scanner = Simulator(int(rng.choice(_COILS)), matrix_for(image.shape, size), noise)
    signal, added = next(scanner.parts(image[None], rng))
    signal = fft(_with_stray(_thickened(_grainy(ifft(signal), rng), rng), rng))
    signal, added = varied(KSpace.of(torch.cat([signal, added])), rng).samples.chunk(2)
    added = _filtered(added, rng) + _ghosts(signal, rng)
    return signal + added, added


def _grainy(images: Tensor, rng: np.random.Generator) -> Tensor:
    return images * texture(images.norm(dim=0), rng) if rng.random() < 0.25 else images


def _thickened(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Anatomy and sensitivities both change across a slice, so that no one set of maps is exact."""
    coils, *shape = images.shape
    for _ in range(rng.choice([0, 0, 0, 1, 2, 3])):
        beside = images.roll(tuple(rng.choice([-2, -1, 1, 2], 2).tolist()), (1, 2))
        slopes = torch.view_as_complex(
            torch.from_numpy(rng.standard_normal((coils, 2), np.float32))
        )
        place = smooth_field((shape[0], shape[1]), 6, rng) * math.exp(rng.uniform(-5.5, -3))
        images = images + slopes[:, None, None] * place * (beside - images)
    return images


def _with_stray(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Signal from outside the slice or the gradients' range: fine stripes that the maps miss."""
    if rng.random() > 0.12:
        return images
    coils, *shape = images.shape
    y, x = grid((shape[0], shape[1]))
    for row, column in rng.uniform(-1, 1, (rng.integers(2, 7), 2)) * (y.max(), x.max()):
        down, across = (y - row) / rng.uniform(0.04, 0.2), (x - column) / rng.uniform(0.04, 0.2)
        slopes = rng.normal(0, 0.25, 2) * max(shape) * math.pi / 2
        phase = slopes[0] * y + slopes[1] * x + rng.normal(0, 2) * (down**2 + across**2)
        level = math.exp(rng.uniform(-4, -1.2)) * (-(down**2 + across**2).clamp_max(30)).exp()
        seen = torch.view_as_complex(torch.from_numpy(rng.standard_normal((coils, 2), np.float32)))
        images = images + (seen / seen.norm())[:, None, None] * torch.polar(level, phase)
    return images


def _filtered(noise: Tensor, rng: np.random.Generator) -> Tensor:
    """Without oversampling, the receiver's filter lowers the noise at the ends of the readout."""
    if rng.random() > 0.15:
        return noise
    edge = torch.linspace(-1, 1, noise.shape[-1]).abs()
    return fft(ifft(noise, [-1]) * (1 - 0.5 * edge**6), [-1])


def _ghosts(signal: Tensor, rng: np.random.Generator) -> Tensor:
    """What changes from line to line: a pulsing vessel, and drift of scanner or patient."""
    jitter = torch.view_as_complex(torch.from_numpy(rng.normal(0, 1, (2, signal.shape[1], 1, 2))))
    jitter = jitter.to(signal.dtype)
    ghosts = signal * jitter[0] * (rng.uniform(0, 0.01) * (rng.random() < 0.25))
    if rng.random() < 0.25:
        y, x = grid((signal.shape[1], signal.shape[2]))
        row, column = rng.uniform(-0.5, 0.5, 2)
        vessel = torch.hypot(y - row, x - column) < rng.uniform(0.02, 0.05)
        ghosts += fft(ifft(signal) * vessel) * jitter[1] * rng.uniform(0.1, 0.6)
    return ghosts
