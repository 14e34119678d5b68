"""The small network that steers the default method's rounds, pixel by pixel."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unfoldr.core.filters import halved
from unfoldr.mri.auto.prior import batch_size
from unfoldr.mri.conditioning import FEW_COILS
from unfoldr.mri.problem import Problem

PACE = 8.0
"""The few numbers that steer the rounds learn this much faster than the denoiser."""

_WIDTH = 24


class Advice(NamedTuple):
    """Factors ``(set, *space)`` on a round's terms, and on its share of the output."""

    on_noise: Tensor
    on_variance: Tensor
    on_signal: Tensor
    on_rest: Tensor
    on_share: Tensor


class Guide(nn.Sequential):
    """It reads local energies and a few facts of the scan, at half the resolution."""

    def __init__(self) -> None:
        super().__init__(
            nn.Conv2d(14, _WIDTH, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(_WIDTH, _WIDTH, 1),
            nn.SiLU(),
            nn.Conv2d(_WIDTH, len(Advice._fields), 1),
        )
        for parameter in self[-1].parameters():
            nn.init.zeros_(parameter)

    def advise(self, problem: Problem, way: float, level: Tensor, energies: list[Tensor]) -> Advice:
        """For the round at this part of the `way`, from five `energies` ``(set or 1, *space)``."""
        planes = _planes(problem, way, level, energies)
        logs = torch.cat([*map(self, planes.split(batch_size(planes)))]).float()
        factors = (5 * (logs * (PACE / 5)).tanh()).exp().contiguous()
        factors = functional.interpolate(factors, problem.shape, mode="bilinear")
        return Advice(*(each.view(energies[0].shape) for each in factors.unbind(1)))


@torch.no_grad()
def _planes(problem: Problem, way: float, level: Tensor, energies: list[Tensor]) -> Tensor:
    values = 4 * halved(problem.maps.values).clamp_min(0.4) - 3
    logs = [(halved(energy) / level**2 + 1e-3).log() / 3 for energy in energies]
    space = tuple(range(-max(2, len(problem.sampler.dims)), 0))
    facts = [
        (problem.noise / level + 0.003).log() / 2 + 1,
        problem.sampler.coverage.float().mean(space, keepdim=True).clamp_min(1e-3).log() + 1,
        (problem.missing + torch.zeros_like(level)).log().clamp_min(-3),
        (min(problem.maps.vectors.shape[1], FEW_COILS) / 6) ** 0.5 - 1,
        way,
        torch.arange(len(values), device=values.device)
        .clamp_max(1)
        .view(-1, *[1] * (values.ndim - 1)),
    ]
    inputs = (values, values.flip(0), *logs, logs[0].flip(0), *facts)
    planes = values.new_empty(len(inputs), *logs[0].shape)
    for plane, each in zip(planes, inputs, strict=True):
        plane[:] = each
    return planes.flatten(1, -3).transpose(0, 1).contiguous(memory_format=torch.channels_last)
