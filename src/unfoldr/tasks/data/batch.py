"""Cartesian problems of one shape, solved side by side, as a GPU needs them.

Every tensor ends in the axes ``(example, plane, y, x)``, so that examples join along the fourth
axis from the end.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from unfoldr.core.filters import total_power
from unfoldr.core.fourier import resampled, resize
from unfoldr.mri.auto.admm import coarse_shape
from unfoldr.mri.encoding import Sampler
from unfoldr.mri.maps import CoilMaps
from unfoldr.mri.problem import Problem
from unfoldr.tasks.data.packed import JOINTS


class Masks(Sampler):
    """A mask for each plane. Its samples keep their places, so their shape is always the same.

    With whole `columns`, y is not transformed.
    """

    def __init__(self, masks: Tensor, columns: bool = False) -> None:
        self.coverage, self.dims = masks, (-1,) if columns else (-2, -1)
        kept = torch.fft.ifftshift(masks[..., :1, :] if columns else masks, self.dims)
        self._factors = kept.to(torch.complex64) * masks.shape[self.dims[0] :].numel() ** -0.5

    def forward(self, images: Tensor) -> Tensor:
        return torch.fft.fftn(images, dim=self.dims) * self._factors

    def adjoint(self, samples: Tensor) -> Tensor:
        return torch.fft.ifftn(samples * self._factors, dim=self.dims, norm="forward")


class Problems(NamedTuple):
    """A `Problem` with an axis of examples, as plain tensors.

    Attributes:
        choices: All that decides a solver's path. Only examples that agree in it may be joined.
    """

    choices: Tensor
    images: Tensor
    masks: Tensor
    vectors: Tensor
    values: Tensor
    misses: Tensor
    start: Tensor
    noise: Tensor
    missing: Tensor

    @classmethod
    def of(cls, problem: Problem) -> "Problems":
        maps, masks = problem.maps, problem.sampler.coverage
        choices = (
            JOINTS.index(problem.joint),
            bool((masks == masks[..., :1, :]).all()),
            problem.coarse(coarse_shape(problem.shape)) is not problem,
            len(problem.without_faint_sets().maps.values),
            maps.needed,
        )
        space = problem.images.shape[1:]
        fields = problem.images, masks.expand(space), maps.vectors, maps.values, maps.misses
        tensors = [as_example(each, space) for each in (*fields, problem.start)]
        tensors += [torch.full((1, 1, 1, 1), float(v)) for v in (problem.noise, problem.missing)]
        return cls(torch.tensor(choices), *tensors)

    def problem(self) -> Problem:
        joint, columns, narrow, sets, needed = self.choices.tolist()
        sampler = Masks(self.masks, columns)
        shares = (torch.arange(len(self.values)) < needed).float()
        maps = CoilMaps(self.vectors, self.values, shares, self.misses)
        known = sampler.forward(self.images), sampler, maps, self.noise, self.missing, self.start
        return _Joined(*known, JOINTS[joint], sets, narrow)  # type: ignore[arg-type]


def as_example(values: Tensor, space: torch.Size) -> Tensor:
    """From ``(..., *space)`` to ``(..., 1, plane, y, x)``."""
    planes = math.prod(space[:-2])
    return values.reshape(*values.shape[: values.ndim - len(space)], 1, planes, *space[-2:])


@dataclass(frozen=True)
class _Joined(Problem):
    """What a `Problem` finds for itself, these were told, or find for each example."""

    sets: int = 2
    narrow: bool = False

    @cached_property
    def _mean_power(self) -> Tensor:
        return total_power(self.start).mean((1, 2, 3), keepdim=True)

    def coarse(self, shape: tuple[int, int]) -> Problem:
        if not self.narrow:
            return self
        sampler = Masks(resize(self.sampler.coverage, shape), len(self.sampler.dims) == 1)
        return replace(
            self,
            samples=sampler.forward(resampled(self.images, shape)),
            sampler=sampler,
            maps=self.maps.on(shape),
            noise=self.noise * math.sqrt(math.prod(shape) / math.prod(self.shape)),
            missing=1 - sampler.coverage.float().mean((1, 2, 3), keepdim=True),  # type: ignore[arg-type]
            guess=resampled(self.start, shape),
        )

    def without_faint_sets(self) -> Problem:
        maps, sets = self.maps, self.sets
        kept = CoilMaps(maps.vectors[:sets], maps.values[:sets], maps.shares[:sets], maps.misses)
        return replace(self, maps=kept)

    def floor(self, explained: Tensor | None = None) -> Tensor:
        return torch.zeros_like(self.noise)  # The loss knows the true one.
