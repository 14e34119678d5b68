"""Small undersampled series with known answers, to train the dynamic networks on."""

import math
from typing import cast

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.fourier import fft
from unfoldr.dynamic.animation import course
from unfoldr.dynamic.calibration import CartesianSeries
from unfoldr.dynamic.series import TimeAverage
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.encoding import Stacked
from unfoldr.mri.simulation.coils import coil_maps, coil_noise, noise_mixing
from unfoldr.mri.simulation.objects import object_phase
from unfoldr.mri.simulation.phantom import smooth_field
from unfoldr.mri.simulation.variation import folded_over
from unfoldr.tasks.data.packed import Packed
from unfoldr.tasks.data.strips import edge_fade
from unfoldr.training.task import Batch

MARGIN = 6
"""The columns at each side of a band that serve only to calibrate."""

_COILS = (1, 2, 4, 4, 4, 5, 6, 6, 6, 8, 8, 8, 8, 8, 8, 8, 10, 12)


def simulated_series(frames: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The noisy k-space ``(time, coil, ky, kx)`` of a band of images, and its noise."""
    count, height, width = frames.shape
    side, radius = max(height, width), rng.uniform(0.7, 1.3)
    maps = coil_maps(int(rng.choice(_COILS)), (side, side), (radius, radius), rng)
    levels = (2e-4, 3e-3) if rng.random() < 0.12 else (3e-3, 3e-2)
    mixing = math.exp(rng.uniform(*np.log(levels))) * noise_mixing(maps, rng)
    phase = object_phase(frames, rng) if rng.random() < 0.6 else torch.zeros(1)
    if rng.random() < 0.25:  # Breathing changes the field.
        drift = rng.uniform(0, 0.15) * smooth_field((height, width), 3, rng)
        phase = phase + course(count, rng) * drift
    column = int(rng.integers(side - width + 1))
    objects = torch.polar(frames * edge_fade(width), phase.expand_as(frames))
    signal = fft(maps[:, :height, column : column + width] * objects[:, None])
    if rng.random() < 0.08:
        signal = folded_over(signal, round(height * rng.uniform(0.75, 0.95)))
    noise = coil_noise(mixing, (count * signal.shape[2], width), rng)
    noise = noise.unflatten(1, (count, -1)).transpose(0, 1)
    return signal + noise, noise


def series_exercise(
    full: Tensor, noise: Tensor, lead: int | None, spatial: UnrolledAdmm, rng: np.random.Generator
) -> Batch:
    """An answer, with the `noise` of the measured samples alone, and its `Packed` problem.

    With a `lead`, only that many first frames calibrate, and the problem starts at their last.
    """
    masks = _masks(len(full), (full.shape[2], full.shape[3]), rng)
    frames = [KSpace.of(samples, mask) for samples, mask in zip(full, masks, strict=True)]
    calibration, first = (
        CartesianSeries.of(TimeAverage.of(frames[:lead]), spatial),
        (lead or 1) - 1,
    )
    answers = (full - noise * ~masks[:, None])[first:]
    problem = calibration.problem(frames[first:])
    answer = torch.stack(list(map(calibration.combined, answers)))
    packed, sampler = Packed.of(problem), cast(Stacked, problem.sampler)
    if not calibration.still.grid.transposed:
        return answer, *packed
    # Under a mask of lines each readout position is a problem of its own. Two sets cost more.
    margin = max(MARGIN, full.shape[-1] // 3 * (len(packed.vectors) - 1))

    def cut(values: Tensor) -> Tensor:
        return values[..., margin:-margin, :].contiguous() if values.ndim > 1 else values

    samples = Stacked.joined(list(map(cut, sampler.split(problem.samples))))
    return cut(answer), samples, *map(cut, packed[1:])


def _masks(count: int, shape: tuple[int, int], rng: np.random.Generator) -> Tensor:
    """Mostly lines that change with time; at times fixed lines, or points as in a 3-D scan."""
    draw, seed, first = rng.random(), int(rng.integers(2**31)), int(rng.integers(64))
    if draw < 0.04:
        points = torch.from_numpy(rng.random((count, *shape)) < rng.uniform(0.06, 0.25))
        return points | make_mask("grid", shape, 1000, 10)
    if draw < 0.1:
        kind, rate, centre = "line", int(rng.integers(2, 6)), int(rng.integers(12, 25))
    elif draw < 0.3:
        kind, rate, centre = "kt-random", int(rng.integers(3, 11)), int(rng.integers(4, 9))
        rate = min(rate, shape[0] // (centre + 2))
    else:
        kind, rate = "interleaved", int(rng.choice([3, 4, 5, 6, 8, 8, 8, 8, 8, 10]))
        centre = int(rng.choice([4, 4, 4, 4, 6, 12]))
    shift = 1 if rng.random() < 0.15 and kind == "interleaved" else None
    times = range(first, first + count)
    return torch.stack([make_mask(kind, shape, rate, centre, seed, at, shift) for at in times])
