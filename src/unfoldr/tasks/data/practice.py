"""Small, varied undersampled scans with known answers, to train the default method on."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.filters import blur
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.mri.calibration import calibrate
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import MaskSpec, make_mask
from unfoldr.mri.encoding import Fourier
from unfoldr.mri.grid import CartesianGrid
from unfoldr.mri.maps import CoilMaps
from unfoldr.mri.noncartesian.density import Weighted
from unfoldr.mri.noncartesian.retrospective import designed
from unfoldr.mri.noncartesian.shots import sampled_along
from unfoldr.mri.problem import Problem
from unfoldr.mri.simulation.objects import resampled
from unfoldr.mri.simulation.phantom import grid
from unfoldr.mri.simulation.simulator import Simulator, matrix_for
from unfoldr.mri.simulation.variation import varied
from unfoldr.tasks.data.strips import cut_strip, strip_width

_COILS = (1, 2, 4, 4, 4, 4, 5, 6, 6, 8, 8, 8, 8, 10, 12, 16)
_TRAJECTORIES = ("golden", "golden", "radial180", "spiral", "spiral")
_MASKS: tuple[tuple[str, float | str], ...] = (
    *(("line", rate) for rate in (2, 3, 3, 4, 4, 4, 4, 5, 6, 6, 6)),
    *(("grid", rate) for rate in ("2x2", "3x2", "3x3", "3x3", "3x3")),
    *(("random", 4), ("random", 6), ("equispaced", 4), ("equispaced", 7), ("poisson", 7)),
)


class Exercise(NamedTuple):
    """A `Problem` as tensors, its `answer` in coil images, and the noise in that.

    Attributes:
        pattern: A mask, or for a trajectory ``(point, 3)``: each point's ky, kx and weight.
        wanted: The mask of the Cartesian samples that are measured or to be filled in.
    """

    samples: Tensor
    pattern: Tensor
    wanted: Tensor
    vectors: Tensor
    values: Tensor
    shares: Tensor
    noise: Tensor
    answer: Tensor
    answer_noise: Tensor

    @classmethod
    def of(cls, kspace: KSpace, full: Tensor, noise: Tensor) -> "Exercise":
        """For what was measured of a `full` scan that holds this `noise`."""
        calibration = calibrate(kspace)
        problem, maps, grid = (
            calibration.problem(calibration.scan),
            calibration.maps,
            calibration.grid,
        )
        if isinstance(grid, CartesianGrid):
            pattern, wanted = (
                problem.sampler.coverage,
                grid.mask(kspace.mask | kspace.sampling.missing),
            )
        else:
            sampler, wanted = grid.encode(kspace)[0], grid.wanted
            pattern = torch.cat([sampler.nufft.points, sampler.weights[:, None]], 1)
        answers = map(calibration.images, (full, noise))
        return cls(
            problem.samples,
            pattern,
            wanted,
            maps.vectors,
            maps.values,
            maps.shares,
            problem.noise,
            *answers,
        )

    def problem(self) -> Problem:
        pattern, (height, width) = self.pattern, self.wanted.shape
        sampler = (
            Fourier(pattern)
            if pattern.dtype == torch.bool
            else Weighted(pattern[:, :2], (height, width), pattern[:, 2])
        )
        missing = max(0.0, float(self.wanted.float().mean()) - sampler.density)
        return Problem(
            self.samples,
            sampler,
            CoilMaps(self.vectors, self.values, self.shares),
            self.noise,
            missing,
        )


def simulated_scan(picture: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The noisy k-space of a picture under a random array, and its noise."""
    zoom = rng.uniform(0.75, 1)
    picture = resize(picture, [round(side * zoom) for side in picture.shape])
    picture = picture.flip([axis for axis in (0, 1) if rng.random() < 0.5])
    size = int(rng.integers(128, 257))
    picture = resampled(picture, matrix_for(picture.shape, size * 5 // 4)).abs()
    picture = _spotted(picture ** math.exp(rng.uniform(-0.4, 0.3)), rng)
    # Processed and averaged data can be all but free of noise.
    levels = (1e-4, 3e-3) if rng.random() < 0.18 else (3e-3, 4e-2)
    noise = math.exp(rng.uniform(*np.log(levels)))
    scanner = Simulator(int(rng.choice(_COILS)), matrix_for(picture.shape, size), noise)
    both = KSpace.of(torch.cat(next(scanner.parts(picture[None], rng))))
    signal, added = varied(both, rng).samples.chunk(2)
    added = _filtered(added, rng) + _ghosts(signal, rng)
    return signal + added, added


def exercise(full: Tensor, noise: Tensor, pixels: int, rng: np.random.Generator) -> Exercise:
    """From about this many `pixels` of a `full` scan that holds this `noise`."""
    kind, rate = _MASKS[rng.integers(len(_MASKS))]
    pair = torch.stack([full, noise])
    if kind in ("grid", "poisson"):  # These need room for a centre along both axes.
        pair = resize(pair, (min(full.shape[1], int(rng.integers(96, 145))), full.shape[2]))
    full, noise = noisy_strip(pair, pixels, rng)
    scan = KSpace.of(full)
    height, width = scan.shape
    centre = 24 if rng.random() < 0.6 else int(rng.integers(12, 33))
    if kind in ("random", "equispaced"):
        centre = max(8, round(0.32 * height / float(rate)))
        rate = min(float(rate), height / (centre + 6))
    centre = min(centre, height // 3, width // 3 if kind in ("grid", "poisson") else height)
    mask = make_mask(kind, scan.shape, rate, centre, int(rng.integers(2**31)))
    return Exercise.of(scan.undersampled(mask), full, noise)


def trajectory_exercise(
    full: Tensor, noise: Tensor, pixels: int, rng: np.random.Generator
) -> Exercise:
    """Streaks cross the whole picture, so it is made small by its resolution, and not by a cut."""
    shape = matrix_for(full.shape, round(math.sqrt(1.5 * pixels)))
    full, noise = resize(torch.stack([full, noise]), shape)
    spec = MaskSpec(str(rng.choice(_TRAJECTORIES)), rng.uniform(2, 8))
    return Exercise.of(
        sampled_along(full, designed(spec, shape, int(rng.integers(64)))), full, noise
    )


def noisy_strip(pair: Tensor, pixels: int, rng: np.random.Generator) -> Tensor:
    """About this many `pixels` of a scan and of its noise, which mostly fade at the cuts."""
    width = strip_width(pixels, pair.shape[-2], 32, 4)
    return cut_strip(pair, width, rng, rng.random() < 0.8) * (pair[0] != 0).any(0).any(1, True)


def _spotted(picture: Tensor, rng: np.random.Generator) -> Tensor:
    """Add faint spots, so that the network learns not to smooth small things away."""
    y, x = grid((picture.shape[0], picture.shape[1]))
    change = torch.zeros_like(picture)
    for row, column in rng.uniform(-0.7, 0.7, (rng.integers(25), 2)):
        radii = rng.uniform(1.5, 6) * np.exp(rng.normal(0, 0.3, 2)) * 2 / max(picture.shape)
        change[torch.hypot((y - row) / radii[0], (x - column) / radii[1]) < 1] = rng.normal(0, 0.3)
    return picture * blur(change, 0.4).exp()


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
