"""The ways in which training undersamples a scan: masks, partial Fourier and reference scans."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.filters import blur
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import Mask, make_mask
from unfoldr.mri.problem import Joint
from unfoldr.mri.simulation.objects import remapped
from unfoldr.mri.simulation.phantom import smooth_field
from unfoldr.mri.stack import RATE_PER_COIL

Pattern = Callable[[int], Mask]
"""From a plane's turn to its mask, without the ACS."""

_STRIDES = 2, 2, 3, 3, 4, 4, 4, 4, 4, 5, 6, 6, 6, 8
_LATTICES = (2, 2), (3, 2), (2, 3), (3, 3), (3, 3), (3, 3), (3, 3), (4, 2), (3, 1), (2, 1), (4, 3)


def undersampled(
    fulls: Tensor,
    noise: Tensor,
    lines: bool,
    rng: np.random.Generator,
    joint: Joint | None = None,
) -> list[KSpace]:
    """The `fulls` ``(plane, coil, ky, kx)`` under a mask of whole `lines`, or one along both axes.

    The first holds this `noise`.
    """
    coils, height, width = fulls[0].shape
    shifts = bool(joint) and rng.random() < (0.55 if joint == "contrasts" else 0.35)
    turns = [at * shifts for at in range(len(fulls))]
    shape, centre = (height, width), 24 if rng.random() < 0.5 else int(rng.integers(8, 33))
    centre = min(centre, height // 3, height if lines else width // 3)
    if regular := coils > 1 and rng.random() < (0.72 if lines else 0.55):
        pattern = _lattice(shape, lines, coils * (1.5 if shifts else 1), rng)
    else:
        rate = rng.uniform(2, 9 if coils > 2 else 4) * (1.3 if shifts else 1)
        draw = _irregular_lines if lines else _spokes if rng.random() < 0.5 else _scattered
        pattern = draw(shape, rate, rng)
        centre = min(centre, max(8, round(0.4 * height / (rate if lines else rate**0.5))))
    block = (centre, width if lines else centre)
    acs, kept = resize(np.ones(block, bool), shape), np.ones(shape, bool)
    apart = regular and coils > 2 and pattern(0).mean() > 0.16 and rng.random() < 0.3
    if rng.random() < 0.2:
        kept = _partial(shape, lines, centre, rng)
        pattern = pattern if apart or rng.random() < 0.65 else lambda _: kept
    lends = joint == "contrasts" and rng.random() < 0.3
    lends = lends and all((pattern(at) & kept).mean() * RATE_PER_COIL * coils > 1 for at in turns)
    reference = _reference(fulls[0], noise, block, rng) if apart and not joint else None
    scans = []
    for at, full in enumerate(fulls):
        own = acs & (reference is None and not (lends and at))
        mask = (pattern(turns[at]) | own) & kept
        scans.append(replace(KSpace.of(full), reference=reference).undersampled(mask))
    return scans


def _lattice(shape: tuple[int, int], lines: bool, most: float, rng: np.random.Generator) -> Pattern:
    """Regular lines, a grid or CAIPIRINHA, at a rate that so many coils can all but unfold."""
    choices = [(each, 1) for each in _STRIDES + (8, 8, 10) * (most > 8)] if lines else _LATTICES
    choices = [each for each in choices if math.prod(each) <= max(3, 2.3 * most)]
    down, across = choices[rng.integers(len(choices))]
    slant = int(rng.integers(down)) * (not lines and rng.random() < 0.4)
    y, x = np.indices(shape) - np.reshape(shape, (2, 1, 1)) // 2
    first = int(rng.integers(down)) * (rng.random() < 0.3)
    step = int(rng.choice([each for each in range(1, down) if math.gcd(each, down) == 1]))

    def mask(turn: int) -> Mask:
        rows = (y + first + turn * step + slant * (x // across)) % down == 0
        return np.asarray(rows & ((x + turn // down + turn) % across == 0))

    return mask


def _irregular_lines(shape: tuple[int, int], rate: float, rng: np.random.Generator) -> Pattern:
    kind, seed = str(rng.choice(["random", "equispaced", "kt-random"])), int(rng.integers(2**31))
    return lambda turn: make_mask(kind, shape, 1.3 * rate, 0, seed + turn).numpy()


def _scattered(shape: tuple[int, int], rate: float, rng: np.random.Generator) -> Pattern:
    """Points that thin outwards, and mostly keep apart as those of a Poisson disc do."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij")
    density = (1 + rng.uniform(0, 3) * np.hypot(y, x)) ** -2.0
    density *= np.hypot(y, x) < rng.choice([1, 2, 2])
    seed, apart = int(rng.integers(2**31)), rng.random() < 0.75

    def mask(turn: int) -> Mask:
        field = np.random.default_rng([seed, turn]).standard_normal(shape, np.float32)
        for _ in range(3 * apart):
            field = field - blur(field, 1.0)
        ranks = field.argsort(None).argsort().reshape(shape) / field.size
        return np.asarray(ranks < density / (rate * density.mean()))

    return mask


def _spokes(shape: tuple[int, int], rate: float, rng: np.random.Generator) -> Pattern:
    """Spokes or spiral arms, rounded to the grid. They alias as the true ones do."""
    count, golden = max(6, round(max(shape) * 0.9 / rate)), rng.random() < 0.6
    radii, twist = np.linspace(-1, 1, 3 * max(shape)), 0.0
    if rng.random() < 0.3:
        count, golden, twist = 4, False, math.pi * max(shape) / (8 * rate)
        radii = np.linspace(-1, 1, round(2 * twist * max(shape)))
    first = rng.uniform(0, math.pi)

    def mask(turn: int) -> Mask:
        steps = np.arange(count)[:, None] + turn * (count if golden else 0.618)
        angles = first + math.pi * steps * (0.618034 if golden else 1 / count)
        points = radii * np.exp(1j * (angles + twist * abs(radii) ** 0.8))
        made = np.zeros(shape, bool)
        rows, columns = (
            (side // 2 + part * side / 2).round().clip(0, side - 1).astype(int)
            for side, part in zip(shape, (points.real, points.imag), strict=True)
        )
        made[rows, columns] = True
        return made

    return mask


def _partial(shape: tuple[int, int], lines: bool, centre: int, rng: np.random.Generator) -> Mask:
    """Partial Fourier. Along both axes there may be an asymmetric echo too."""
    kept = np.ones(shape, bool)
    for axis in [0] if lines else [[0], [1], [0, 1]][rng.integers(3)]:
        size = shape[axis]
        part = np.arange(size) >= min(rng.uniform(1 / 8, 0.42) * size, (size - centre) / 2)
        kept &= np.expand_dims(part if rng.random() < 0.5 else part[::-1], 1 - axis)
    return kept


def _reference(
    full: Tensor, noise: Tensor, block: tuple[int, int], rng: np.random.Generator
) -> Tensor:
    """A separate scan with noise of its own, often of another contrast, phase or position."""
    images, shape = ifft(full - noise), (full.shape[1], full.shape[2])
    if rng.random() < 0.6:
        image = images.norm(dim=0)
        image = image / image.max().clamp_min(1e-12)
        contrast = image.clamp_min(0.05) ** rng.uniform(-0.6, 0.3)
        contrast = contrast * (rng.uniform(0, 0.5) * remapped(image, rng)).exp()
        phase = rng.uniform(0, 1.5) * smooth_field(shape, int(rng.integers(3, 7)), rng)
        images = images * torch.polar(contrast, phase + rng.normal(0, 0.5) * image)
        images = images.roll(int(rng.integers(-2, 3)) * (rng.random() < 0.2), 1)
    louder = rng.uniform(1, 5) if rng.random() < 0.15 else 1
    return resize(fft(images) + louder * noise.roll(shape[0] // 2, 1), block)
