"""Small, varied undersampled scans with known answers, to train the default method on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import prev_fast_len
from torch import Tensor

from unfoldr.core.arrays import like
from unfoldr.core.filters import total_power
from unfoldr.core.fourier import resize
from unfoldr.mri.auto.sharpening import doubled
from unfoldr.mri.calibration import Calibration, calibrate
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.noncartesian.retrospective import designed, sampled_along
from unfoldr.mri.problem import Joint, Problem
from unfoldr.mri.simulation.simulator import matrix_for
from unfoldr.mri.stack import calibrate_stack
from unfoldr.tasks.data.batch import Masks, Problems, as_example
from unfoldr.tasks.data.packed import Packed
from unfoldr.tasks.data.protocols import undersampled
from unfoldr.tasks.data.strips import cut_strip, strip_width

_TRAJECTORIES = ("golden", "golden", "radial180", "spiral", "spiral")


class Exercise(NamedTuple):
    """Problems and their answers. All but `given` end in the axes ``(example, plane, y, x)``.

    Attributes:
        wanted: The mask of the Cartesian samples that are measured or to be filled in.
        answer: Their coil images, without the noise of the samples that were not measured.
        floor: The power of that noise, which no method can know.
    """

    given: Problems | Packed
    wanted: Tensor
    answer: Tensor
    floor: Tensor

    @classmethod
    def of(
        cls, scans: Sequence[KSpace], fulls: Tensor, noises: Tensor, joint: Joint | None = None
    ) -> "Exercise":
        """For what was measured of the `fulls` ``(plane, coil, ky, kx)``, which hold `noises`."""
        if not joint:
            calibration = calibrate(scans[0])
            return cls.posed([calibration], calibration.problem(calibration.scan), fulls, noises)
        stack = calibrate_stack(scans, joint)
        return cls.posed(stack.planes, stack.problem(), fulls, noises)

    @classmethod
    def sharpening(cls, fulls: Tensor, noises: Tensor) -> "Exercise":
        """For one plane, from the central half of its k-space each way."""
        calibration = doubled(KSpace.of(resize(fulls[0], [side // 2 for side in fulls.shape[2:]])))
        return cls.posed([calibration], calibration.problem(calibration.scan), fulls, noises)

    @classmethod
    def posed(
        cls, planes: Sequence[Calibration], problem: Problem, fulls: Tensor, noises: Tensor
    ) -> "Exercise":
        sampling = planes[0].scan.sampling
        space = problem.images.shape[1:]
        answer, noise = (
            torch.stack([c.images(one) for c, one in zip(planes, each, strict=True)], 1).view_as(
                problem.images
            )
            for each in (fulls, noises)
        )
        unknown = noise - problem.sampler.normal(noise)
        wanted = planes[0].grid.cut(like(sampling.covered, fulls)).expand(space)
        answer, unknown = (Masks(wanted).normal(each) for each in (answer - unknown, unknown))
        floor = as_example(total_power(unknown), space).mean((2, 3), keepdim=True)
        return cls(Packed.of(problem), as_example(wanted, space), as_example(answer, space), floor)

    def joinable(self) -> "Exercise":
        """In the form that a GPU solves side by side, if it is Cartesian. A processor is slower."""
        if isinstance(self.given, Packed) and self.given.pattern.dtype == torch.bool:
            return self._replace(given=Problems.of(self.given.problem()))
        return self


def exercise(full: Tensor, pixels: int, rng: np.random.Generator) -> Exercise:
    """From about this many `pixels` of a `full` scan, whose noise is not known."""
    lines = rng.random() < 0.7
    # Grids and discs need room for a centre along both axes.
    most = full.shape[1] if lines else rng.integers(96, 193)
    pair = torch.stack([full, torch.zeros_like(full)])
    pair = resize(pair, (_quick_size(min(full.shape[1], int(most))), full.shape[2]))
    fulls, noises = noisy_strip(pair, pixels, rng, 48)[:, None]
    return Exercise.of(undersampled(fulls, noises[0], lines, rng), fulls, noises)


def _quick_size(size: int) -> int:
    """The nearest below `size` that suits both the Fourier transform and the denoiser."""
    return 8 * prev_fast_len(size // 8) if size >= 64 else size


def trajectory_exercise(
    full: Tensor, noise: Tensor, pixels: int, rng: np.random.Generator
) -> Exercise:
    """Streaks cross the whole image, so it is made small by its resolution, and not by a cut."""
    height, width = map(_quick_size, matrix_for(full.shape, round(math.sqrt(1.5 * pixels))))
    shape = height, width
    full, noise = resize(torch.stack([full, noise]), shape)
    spec = MaskSpec(str(rng.choice(_TRAJECTORIES)), rng.uniform(2, 8))
    scan = sampled_along(full, designed(spec, shape, int(rng.integers(64))))
    return Exercise.of([scan], full[None], noise[None])


def noisy_strip(pair: Tensor, pixels: int, rng: np.random.Generator, least: int = 32) -> Tensor:
    """About this many `pixels` of a scan and of its noise, which mostly fade at the cuts."""
    width = strip_width(pixels, pair.shape[-2], least, 8)
    return cut_strip(pair, width, rng, rng.random() < 0.8) * (pair[0] != 0).any(0).any(1, True)
