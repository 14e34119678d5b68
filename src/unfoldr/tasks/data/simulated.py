"""Varied, fully sampled scans of images, with the flaws that real ones have."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.mri.problem import Joint
from unfoldr.mri.simulation.coils import coil_maps, coil_noise, noise_mixing
from unfoldr.mri.simulation.phantom import grid, smooth_field, through_knots
from unfoldr.mri.simulation.variation import folded_over
from unfoldr.tasks.data.pictures import Pictures
from unfoldr.tasks.data.strips import edge_fade
from unfoldr.tasks.data.views import FINE, objects

_MAP_SIDE = 64
_QUIET, _NOISY, _FAINT = (1e-4, 3e-3), (3e-3, 5e-2), (5e-2, 0.6)


class Setup(NamedTuple):
    """The size of a scan. One that is over twice as high as wide is a strip of a wider one."""

    height: int
    width: int
    coils: int
    depth: int = 1
    joint: Joint | None = None


def simulated_scans(
    images: Pictures, setup: Setup, quiet: bool, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Noisy k-space ``(plane, coil, ky, kx)`` of an object under a random array, and its noise."""
    height, width, coils, depth, joint = setup
    rows = 4 * round(height / rng.uniform(0.62, 0.97) / 4) if rng.random() < 0.25 else height
    fine = next_fast_len(round(FINE * rows)), next_fast_len(round(FINE * width))
    strip = height > 2 * width
    seen = objects(images, fine, depth, joint, rng)
    seen = seen * edge_fade(fine[1]) if strip and rng.random() < 0.8 else seen
    maps, flaws = _array(coils, fine, strip, rng), int(rng.integers(2**63))
    levels = _QUIET if quiet else _FAINT if rng.random() < 0.06 else _NOISY
    noise = math.exp(rng.uniform(*np.log(levels))) * noise_mixing(maps, rng)
    gain, made = math.sqrt(rows * width / math.prod(fine)), []
    for plane in seen:
        same = np.random.default_rng(flaws)
        signal = ifft(resize(fft(maps * plane), (rows, width)) * gain)
        signal = folded_over(fft(_with_stray(_thickened(signal, same), same)), height)
        added = _filtered(coil_noise(noise, (height, width), rng), same) + _ghosts(signal, same)
        made.append(torch.stack([signal + added, added]))
    full, added = torch.stack(made, 1)
    return full, added


def _array(coils: int, shape: tuple[int, int], strip: bool, rng: np.random.Generator) -> Tensor:
    """Loops near the body or far from it, at times with ripples that no loop in free space has."""
    radii = rng.uniform(0.6, 1, 2) * (rng.uniform(1, 2) if rng.random() < 0.2 else 1)
    maps = coil_maps(coils, (_MAP_SIDE, _MAP_SIDE), (radii[0], radii[1]), rng)
    if rng.random() < 0.4:
        knots = torch.from_numpy(rng.standard_normal((2, coils, 5, 5), np.float32))
        ripples = through_knots(knots * rng.uniform(0, 0.3), (_MAP_SIDE, _MAP_SIDE))
        maps = maps * torch.complex(ripples[0], ripples[1]).exp()
    columns = max(4, round(_MAP_SIDE * shape[1] / shape[0])) if strip else _MAP_SIDE
    part = maps.narrow(2, int(rng.integers(_MAP_SIDE - columns + 1)), columns)
    return torch.complex(through_knots(part.real, shape), through_knots(part.imag, shape))


def _thickened(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Anatomy and sensitivities both change across a slice, so that no one set of maps is exact."""
    coils, *shape = images.shape
    for _ in range(rng.choice([0, 0, 1, 1, 2, 3])):
        beside = images.roll(tuple(rng.choice([-2, -1, 1, 2], 2).tolist()), (1, 2))
        slopes = torch.view_as_complex(
            torch.from_numpy(rng.standard_normal((coils, 2), np.float32))
        )
        place = smooth_field((shape[0], shape[1]), 6, rng) * math.exp(rng.uniform(-5.5, -2.2))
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
