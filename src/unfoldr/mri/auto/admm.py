"""The default method's network: ADMM unfolded into rounds, which attention merges.

With ``z`` the denoised images, ``d`` the dual and τ the round's level, a round does::

    C = V diag(v) Vᴴ + r I                       the prior covariance of the coil images, per pixel
    (P C Pᴴ + s² I) α = y − P V (z − d)          a few warm-started steps of conjugate gradients
    X = V (z − d) + C Pᴴ α;  u = Vᴴ X;  R = X − V u
    z = denoise(u + d);  d = (u + d − z) τ_next / τ

``r`` stands for what the maps miss. A small guide network reads local energies, and adjusts ``v``,
``r`` and the denoiser's noise map. It also gives each pixel's attention weights ``w_n`` for the
output ``Σ w_n(z) z_n``, which is equation 44 of the MRI paper.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.devices import Precision
from unfoldr.core.filters import blur, power
from unfoldr.core.fourier import resize
from unfoldr.mri.auto.denoiser import Denoiser
from unfoldr.mri.encoding import Sampler, Sensitivities
from unfoldr.mri.problem import Problem

_PROBE = (64, 64)
_LEFT = 0.7  # The error that the denoiser leaves, over the round's level.
_FLIPS: tuple[list[int], ...] = ([], [-1], [-2], [-2, -1])
_PACE = 8.0  # The few numbers that steer the rounds learn this much faster than the denoiser.
_WIDTH = 24


@dataclass(frozen=True)
class Constants:
    """The fixed numbers around which the weights were trained. A model's file holds its own.

    Attributes:
        prior: v over ``(τ w)²``, for the maps' weights w.
        missed: The share of the signal's power that the maps are taken to miss.
        slack: The part of s that is not noise, over τ.
        first_level: The logarithm of τ in the first round, which clears coherent aliasing.
        least_level, noise_level: The last τ is the hypotenuse of the first, and the second times σ.
        least_noise: The denoiser's noise map never falls below this.
        recency: The attention's logit grows by this in each round.
        careful_rounds: Sets that fold over go through the denoiser in this many last rounds.
    """

    prior: float = 0.7
    missed: float = 1e-4
    slack: float = 0.03
    first_level: float = -1.4
    least_level: float = 0.012
    noise_level: float = 3.5
    least_noise: float = 0.004
    recency: float = 1.2
    careful_rounds: int = 3


class UnrolledAdmm(nn.Module):
    """All that the default method has learned. It fits any number of coils and any mask."""

    def __init__(
        self, widths: Sequence[int], rounds: int, steps: int, constants: Constants
    ) -> None:
        super().__init__()
        self.steps, self.constants = steps, constants
        self.denoiser = Denoiser(widths)
        self.dials = nn.Parameter(torch.zeros(rounds, 4))
        """For each round, the logarithms of factors on τ, s, the dual and the attention."""
        self.last_level = nn.Parameter(torch.zeros(2))
        self.guide = nn.Sequential(
            nn.Conv2d(14, _WIDTH, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(_WIDTH, _WIDTH, 1),
            nn.SiLU(),
            nn.Conv2d(_WIDTH, 5, 1),
        )
        for parameter in self.guide[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, problem: Problem, attention: bool = True) -> tuple[Tensor, Tensor]:
        """The coil images and the noise floor. Without `attention`, only the last round counts."""
        sampler, maps = problem.sampler, Sensitivities(problem.maps.vectors)
        fixed, weights = self.constants, problem.maps.weights()
        levels, dials = self._levels(problem.noise), (_PACE * self.dials).exp()
        z = weights * maps.adjoint(problem.start)
        dual, alpha, logits, rounds = torch.zeros_like(z), None, [], []
        variance, missed = fixed.prior * weights.square(), fixed.missed * blur(power(z).sum(0), 4.0)
        precision = self._precision(z, levels[len(levels) // 2])
        for index, level in enumerate(levels):
            slack = (problem.noise**2 + (fixed.slack * level) ** 2) * dials[index, 1]
            covariance = _Covariance(sampler, maps, variance * level**2, missed, slack)
            prior = maps.forward(z - dual)
            steps = round(self.steps * sampler.effort) * (1 if index else 2)
            alpha = conjugate_gradients(
                covariance, problem.samples - sampler.forward(prior), steps, alpha
            )
            images = prior + covariance.spread(alpha)
            u = maps.adjoint(images)
            rest, noisy = images - maps.forward(u), u + dual
            energies = [power(u), power(noisy - z), _edges(noisy), power(dual), power(rest).mean(0)]
            advice = self._advice(problem, index / len(levels), level, energies)
            on_noise, on_variance, on_signal, on_rest = advice[:, :4].exp().unbind(1)
            noise = (level * weights).clamp_min(fixed.least_noise) * on_noise
            sets = problem.maps.needed if index >= len(levels) - fixed.careful_rounds else 1
            context = precision.leaving(_LEFT * float(level.detach()))
            z = self._denoise(noisy, noise, sets, _FLIPS[index % 4], context) * (weights > 0)
            rounds.append(z)
            logits.append(advice[:, 4] + _PACE * self.dials[index, 3] + fixed.recency * index)
            fall = levels[min(index + 1, len(levels) - 1)] / level
            dual, alpha = (noisy - z) * (fall * dials[index, 2]), alpha / fall
            variance = fixed.prior * weights.square() * on_variance
            sources = torch.stack(
                [fixed.missed * power(z).sum(0), energies[4] * (index > 0)]
            ).detach()
            missed = (blur(sources, 4.0) * torch.stack([on_signal[0], on_rest[0]])).sum(0)
        if attention:
            z = (torch.stack(logits).softmax(0) * torch.stack(rounds)).sum(0)
        explained = maps.forward(z)
        return explained + rest, problem.floor(explained)

    def _levels(self, noise: Tensor) -> Tensor:
        """τ falls geometrically, from a level that clears coherent aliasing to near the noise."""
        fixed, (least, gain) = self.constants, (_PACE * self.last_level).exp()
        last = torch.hypot(fixed.least_level * least, fixed.noise_level * gain * noise).log()
        first = last.clamp_min(fixed.first_level)
        way = torch.linspace(0, 1, len(self.dials), device=noise.device)
        return (torch.lerp(first, last, way) + _PACE * self.dials[:, 0]).exp()

    def _advice(
        self, problem: Problem, way: float, level: Tensor, energies: list[Tensor]
    ) -> Tensor:
        """The guide's logarithms of factors ``(set, 5, y, x)``, found at half the resolution."""
        values = problem.maps.values
        with torch.no_grad():
            maps = torch.broadcast_tensors(values, values.flip(0), *energies, energies[0].flip(0))
            planes = functional.avg_pool2d(torch.stack(maps, 1), 2, ceil_mode=True)
            planes[:, :2] = 4 * planes[:, :2].clamp_min(0.4) - 3
            planes[:, 2:] = (planes[:, 2:] / level**2 + 1e-3).log() / 3
            facts = [
                (problem.noise / level + 0.003).log() / 2 + 1,
                math.log(problem.sampler.density) + 1,
                math.log(max(problem.missing, math.exp(-3))),
                (len(problem.images) / 6) ** 0.5 - 1,
                way,
                torch.arange(len(values), device=values.device).clamp_max(1).reshape(-1, 1, 1),
            ]
            constants = [
                torch.as_tensor(fact, device=planes.device).to(planes).expand_as(planes[:, 0])
                for fact in facts
            ]
            planes = torch.cat([planes, torch.stack(constants, 1)], 1)
        advice = self.guide(planes.contiguous(memory_format=torch.channels_last)).float()
        advice = (5 * (advice * _PACE / 5).tanh()).contiguous()
        return functional.interpolate(advice, values.shape[-2:], mode="bilinear")

    def _precision(self, images: Tensor, level: Tensor) -> Precision:
        """While the network learns, the training loop sets the precision."""

        def probe() -> Tensor:
            part = resize(images[:1], _PROBE)
            return self.denoiser(part, level.expand(part.shape)) - part

        return Precision(images.device, None if self.dials.requires_grad else probe)

    def _denoise(
        self,
        noisy: Tensor,
        noise: Tensor,
        count: int,
        flips: list[int],
        precision: AbstractContextManager[object],
    ) -> Tensor:
        """Denoise `count` sets, flipped another way in each round, and merely shrink the rest."""
        with precision:
            strong = self.denoiser(noisy[:count].flip(flips), noise[:count].flip(flips)).flip(flips)
        if count >= len(noisy):
            return strong
        energy = blur(power(noisy[count:]), 2.0)
        return torch.cat([strong, noisy[count:] * (energy / (energy + 4 * noise[count:].square()))])


class _Covariance:
    """``P C Pᴴ + s² I``, the covariance of the measured samples."""

    def __init__(
        self, sampler: Sampler, maps: Sensitivities, variance: Tensor, missed: Tensor, slack: Tensor
    ) -> None:
        self.sampler, self.maps = sampler, maps
        self.variance, self.missed, self.slack = (
            value.to(torch.complex64) for value in (variance, missed, slack)
        )

    def spread(self, alpha: Tensor) -> Tensor:
        """``C Pᴴ α``."""
        images = self.sampler.adjoint(alpha)
        within = self.maps.forward(self.variance * self.maps.adjoint(images))
        return within.addcmul_(self.missed, images)

    def __call__(self, alpha: Tensor) -> Tensor:
        return self.sampler.forward(self.spread(alpha)).addcmul_(self.slack, alpha)


def _edges(images: Tensor) -> Tensor:
    return power(images - images.roll(1, -1)) + power(images - images.roll(1, -2))
