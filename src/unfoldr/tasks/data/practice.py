"""Small, varied undersampled scans with known answers, to train the default method on."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import prev_fast_len
from torch import Tensor

from unfoldr.core.arrays import like
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.mri.calibration import calibrate
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import MaskSpec, make_mask
from unfoldr.mri.noncartesian.retrospective import designed, sampled_along
from unfoldr.mri.simulation.phantom import smooth_field
from unfoldr.mri.simulation.simulator import matrix_for
from unfoldr.tasks.data.packed import Packed
from unfoldr.tasks.data.strips import cut_strip, strip_width

_TRAJECTORIES = ("golden", "golden", "radial180", "spiral", "spiral")
_MASKS: tuple[tuple[str, float | str], ...] = (
    *(("line", rate) for rate in (2, 2, 3, 3, 4, 4, 4, 4, 4, 5, 6, 6, 6)),
    *(("grid", rate) for rate in ("2x2", "3x2", "3x3", "3x3", "3x3")),
    *(("random", 4), ("random", 7), ("equispaced", 4), ("equispaced", 7), ("poisson", 7)),
)


class Exercise(NamedTuple):
    """A problem, its `answer` in coil images, and the noise in that.

    Attributes:
        wanted: The mask of the Cartesian samples that are measured or to be filled in.
    """

    given: Packed
    wanted: Tensor
    answer: Tensor
    answer_noise: Tensor

    @classmethod
    def of(cls, kspace: KSpace, full: Tensor, noise: Tensor) -> "Exercise":
        """For what was measured of a `full` scan that holds this `noise`."""
        calibration = calibrate(kspace)
        given, grid = Packed.of(calibration.problem(calibration.scan)), calibration.grid
        wanted = grid.cut(like(kspace.sampling.covered, full))
        return cls(given, wanted, calibration.images(full), calibration.images(noise))


def exercise(full: Tensor, noise: Tensor, pixels: int, rng: np.random.Generator) -> Exercise:
    """From about this many `pixels` of a `full` scan that holds this `noise`."""
    kind, rate = _MASKS[rng.integers(len(_MASKS))]
    pair = torch.stack([full, noise])
    # Grids and discs need room for a centre along both axes.
    most = rng.integers(96, 193) if kind in ("grid", "poisson") else full.shape[1]
    pair = resize(pair, (_quick_size(min(full.shape[1], int(most))), full.shape[2]))
    full, noise = noisy_strip(pair, pixels, rng, 48)
    return Exercise.of(_undersampled(full, noise, kind, rate, rng), full, noise)


def under_any_mask(full: Tensor, noise: Tensor, rng: np.random.Generator) -> KSpace:
    """All of a `full` scan that holds this `noise`, under one of the masks of the exercises."""
    return _undersampled(full, noise, *_MASKS[rng.integers(len(_MASKS))], rng)


def _undersampled(
    full: Tensor, noise: Tensor, kind: str, rate: float | str, rng: np.random.Generator
) -> KSpace:
    scan = KSpace.of(full)
    height, width = scan.shape
    centre = 24 if rng.random() < 0.6 else int(rng.integers(12, 33))
    if kind in ("random", "equispaced"):
        centre = max(8, round(0.32 * height / float(rate)))
        rate = min(float(rate), height / (centre + 6))
    centre = min(centre, height // 3, width // 3 if kind in ("grid", "poisson") else height)
    chance = rng.random()
    apart = kind == "line" and int(rate) <= 4 and len(full) > 2 and chance > 0.8
    mask = make_mask(kind, scan.shape, rate, 0 if apart else centre, int(rng.integers(2**31)))
    if apart:
        scan = replace(scan, reference=_reference(full, noise, centre, rng))
    elif chance < 0.18:
        mask = _partial(torch.as_tensor(mask).expand(scan.shape) | (chance < 0.06), centre, rng)
    return scan.undersampled(mask)


def _quick_size(size: int) -> int:
    """The nearest below `size` that suits both the Fourier transform and the denoiser."""
    return 8 * prev_fast_len(size // 8) if size >= 64 else size


def _reference(full: Tensor, noise: Tensor, lines: int, rng: np.random.Generator) -> Tensor:
    """A separate reference scan, with another contrast, phase and noise."""
    images = ifft(full - noise)
    image = images.norm(dim=0).clamp_min(1e-12)
    contrast = (image / image.max()).clamp_min(0.05) ** rng.uniform(-0.4, 0.3)
    phase = rng.random() * smooth_field((full.shape[1], full.shape[2]), 3, rng)
    samples = fft(images * torch.polar(contrast, phase)) + noise.roll(full.shape[1] // 2, 1)
    return resize(samples, (lines, full.shape[2]))


def _partial(mask: Tensor, centre: int, rng: np.random.Generator) -> Tensor:
    """Partial Fourier, or at times an asymmetric echo."""
    axis = int(rng.random() < 0.2)
    size = mask.shape[axis]
    kept = torch.arange(size) >= min(rng.uniform(1 / 8, 3 / 8) * size, (size - centre) / 2)
    return mask & (kept if rng.random() < 0.5 else kept.flip(0)).unsqueeze(1 - axis)


def trajectory_exercise(
    full: Tensor, noise: Tensor, pixels: int, rng: np.random.Generator
) -> Exercise:
    """Streaks cross the whole image, so it is made small by its resolution, and not by a cut."""
    height, width = map(_quick_size, matrix_for(full.shape, round(math.sqrt(1.5 * pixels))))
    shape = height, width
    full, noise = resize(torch.stack([full, noise]), shape)
    spec = MaskSpec(str(rng.choice(_TRAJECTORIES)), rng.uniform(2, 8))
    return Exercise.of(
        sampled_along(full, designed(spec, shape, int(rng.integers(64)))), full, noise
    )


def noisy_strip(pair: Tensor, pixels: int, rng: np.random.Generator, least: int = 32) -> Tensor:
    """About this many `pixels` of a scan and of its noise, which mostly fade at the cuts."""
    width = strip_width(pixels, pair.shape[-2], least, 8)
    return cut_strip(pair, width, rng, rng.random() < 0.8) * (pair[0] != 0).any(0).any(1, True)
