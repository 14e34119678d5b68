"""A `Problem` as plain tensors, which a loader's workers can hand over."""

from typing import NamedTuple, get_args

import torch
from torch import Tensor

from unfoldr.mri.encoding import Fourier, Sampler, Stacked
from unfoldr.mri.maps import CoilMaps
from unfoldr.mri.noncartesian.density import Weighted
from unfoldr.mri.problem import Joint, Problem

JOINTS: tuple[Joint | None, ...] = (None, *get_args(Joint))


class Packed(NamedTuple):
    """Its fields are those of the problem and its maps.

    Attributes:
        pattern: A mask, one for each plane, or a trajectory's ``(point, 3)``: ky, kx, weight.
        traits: The place of its joint in `JOINTS`, and whether `start` is a guess.
    """

    samples: Tensor
    pattern: Tensor
    vectors: Tensor
    values: Tensor
    shares: Tensor
    misses: Tensor
    noise: Tensor
    missing: Tensor
    start: Tensor
    traits: Tensor

    @classmethod
    def of(cls, problem: Problem) -> "Packed":
        maps, pattern = problem.maps, pattern_of(problem.sampler)
        parts = maps.vectors, maps.values, maps.shares, maps.misses
        missing = torch.tensor(problem.missing)
        traits = torch.tensor([JOINTS.index(problem.joint), problem.guess is not None])
        return cls(problem.samples, pattern, *parts, problem.noise, missing, problem.start, traits)

    def problem(self) -> Problem:
        maps = CoilMaps(self.vectors, self.values, self.shares, self.misses)
        sampler, (joint, guessed) = self.sampler(self.pattern), self.traits.tolist()
        known = self.samples, sampler, maps, self.noise, float(self.missing)
        return Problem(*known, self.start if guessed else None, JOINTS[joint])

    def sampler(self, pattern: Tensor) -> Sampler:
        """That of any `pattern` on this problem's grid."""
        if pattern.ndim == 3:
            return Stacked(list(map(self.sampler, pattern)))
        if pattern.dtype == torch.bool:
            return Fourier(pattern, hybrid=True)
        return Weighted(pattern[:, :2], (self.start.shape[1], self.start.shape[2]), pattern[:, 2])


def pattern_of(sampler: Sampler) -> Tensor:
    if isinstance(sampler, Weighted):
        return torch.cat([sampler.nufft.points, sampler.weights[:, None]], 1)
    return sampler.coverage
