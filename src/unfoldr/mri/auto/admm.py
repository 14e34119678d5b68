"""The default method's network: ADMM unfolded into rounds.

With ``z`` the denoised images, ``d`` the dual and τ the round's level, a round does::

    C = S diag(v) Sᴴ + r I                       the prior covariance of the coil images, per pixel
    (P C Pᴴ + s² I) α = y − P S (z − d)          a few warm-started steps of conjugate gradients
    X = S (z − d) + C Pᴴ α;  u = Sᴴ X;  R = X − S u
    z = denoise(u + d);  d = (u + d − z) τ_next / τ

``r`` stands for what the maps miss. The guide adjusts ``v``, ``r`` and the denoiser's noise map,
and weighs the rounds for the output. While τ is high, fine detail lies below it, so the first
rounds solve for the centre of k-space alone. The others pass over the air, and over a set of maps
that holds less than the noise. The data step takes all planes of a stack together. In training,
the first axis of the space holds separate problems, each with a σ of its own.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from unfoldr import progress
from unfoldr.core.cg import conjugate_gradients, least_misfit
from unfoldr.core.devices import Precision
from unfoldr.core.filters import blur, power, total_power
from unfoldr.core.fourier import nearest, resampled, resize
from unfoldr.mri.auto.constants import Constants
from unfoldr.mri.auto.guide import PACE, Guide
from unfoldr.mri.auto.prior import Memory, Prior, pieces
from unfoldr.mri.encoding import Sampler, Sensitivities
from unfoldr.mri.problem import Problem

_PROBE = (64, 64)
_LEFT = 0.7  # The error that the denoiser leaves, over the round's level.
_COARSE_SIDE = 128  # A smaller matrix would hold little but the calibration region.
_LEAST_STEPS = 2.5
_AIR = (0.004, 0.04)
_MARGIN = 4
# The rounds learned to keep the noise of measured samples. Where those are redundant, that
# amplifies it, by 6 dB in a noisy UTE scan. So σ counts for this much more there.
_REDUNDANT = 1.6

Box = tuple[slice, slice]
Schedule = Sequence[Sequence[float]]
"""For each round τ and σ / τ, which decide its precision and its steps."""


class _State(NamedTuple):
    """What a round hands to the next: z, d, the factor on v, r, α and the prior's memories.

    The denoiser works inside `box`, and outside it there is only air.
    """

    z: Tensor
    dual: Tensor
    on_variance: Tensor
    missed: Tensor
    alpha: Tensor | None = None
    memories: Sequence[Memory] = ()
    box: Box = (slice(None), slice(None))

    def moved_to(self, problem: Problem, air: float, multiple: int) -> "_State":
        """On a finer grid, where α and the features mean nothing. `air` bounds z's level there."""
        (sets, coils, *_), shape = problem.maps.vectors.shape, problem.shape
        z, dual = (resampled(each[:sets], shape) for each in (self.z, self.dual))
        dropped = blur(total_power(self.z[sets:].detach()), 2.0) / coils
        on_variance = nearest(self.on_variance[:sets], shape)
        box = _occupied(total_power(z.detach()), air**2, multiple) if air else self.box
        missed = nearest(self.missed + dropped, shape)
        memories = [Memory(each) for _, (each,) in pieces([z[0, ..., *box]], problem.joint)]
        return _State(z, dual, on_variance, missed, None, memories, box)


class _Plan(NamedTuple):
    """What the rounds on one grid share.

    Attributes:
        seen, guess: The zero-filled images and the first guess, in the sets of maps.
        fineness: The factor on σ that the grid brings.
    """

    problem: Problem
    seen: Tensor
    guess: Tensor
    fineness: float
    levels: Tensor
    schedule: Schedule
    precision: Precision

    @classmethod
    def of(
        cls,
        problem: Problem,
        whole: Problem,
        levels: Tensor,
        schedule: Schedule,
        precision: Precision,
    ) -> "_Plan":
        seen = problem.sensitivities.adjoint(problem.images)
        guess = seen if problem.guess is None else problem.sensitivities.adjoint(problem.guess)
        fineness = math.sqrt(math.prod(problem.shape) / math.prod(whole.shape))
        return cls(problem, seen, guess, fineness, levels, schedule, precision)


class UnrolledAdmm(nn.Module):
    """All that the default method has learned. It fits any number of coils and any mask."""

    def __init__(self, denoiser: Prior, rounds: int, steps: int, constants: Constants) -> None:
        super().__init__()
        self.steps, self.constants = steps, constants
        self.denoiser = denoiser
        self.log_factors = nn.Parameter(torch.zeros(rounds, 4))
        """For each round, the logarithms of factors on τ, s, the dual and its share."""
        self.last_level = nn.Parameter(torch.zeros(2))
        self.guide = Guide()
        # Files keep the factors' first name, since a model's digest covers its weights' names.
        self.register_load_state_dict_pre_hook(partial(_rename, "dials", "log_factors"))
        self.register_state_dict_post_hook(partial(_rename, "log_factors", "dials"))

    def forward(self, problem: Problem, schedule: Schedule | None = None) -> tuple[Tensor, Tensor]:
        """The coil images and the noise floor. Given a `schedule`, it never waits for a GPU."""
        if problem.sampler.redundant:
            problem = replace(problem, noise=_REDUNDANT * problem.noise)
        levels = self._levels(problem.noise)
        precision = self._precision(problem, levels[len(levels) // 2])
        with torch.autocast(levels.device.type, enabled=False):  # The data step needs its digits.
            return self._rounds(problem, levels, schedule or self.schedule(problem), precision)

    def _rounds(
        self, problem: Problem, levels: Tensor, schedule: Schedule, precision: Precision
    ) -> tuple[Tensor, Tensor]:
        fixed = self.constants
        coarse = min(fixed.coarse_rounds, len(levels) - 1)
        first = problem.coarse(coarse_shape(problem.shape)) if coarse else problem
        plan = _Plan.of(first, problem, levels, schedule, precision)
        z = first.maps.weights * plan.guess
        del first  # Its maps go with its plan.
        missed = fixed.missed * blur(total_power(z), 4.0)
        state = _State(z, torch.zeros_like(z), torch.ones_like(z.real), missed)
        for index in progress.steps(range(coarse), "Unfolding"):
            state = self._round(plan, state, index)[0]
        if coarse:
            air = 0.0 if self.training else float((2.5 * problem.noise.min()).clamp(*_AIR))
            problem = problem.without_faint_sets()
            state = state.moved_to(problem, air, self.denoiser.multiple)
            plan = _Plan.of(problem, problem, levels, schedule, precision)
        total = weight = z.real.new_zeros(())
        for index in progress.steps(range(coarse, len(levels)), "Solving"):
            state, share = self._round(plan, state, index)
            share = (
                share
                * (PACE * self.log_factors[index, 3] - fixed.recency * (len(levels) - index)).exp()
            )
            total, weight = total + share * state.z, weight + share
        maps, missed = problem.sensitivities, self._missed(problem, state)
        rest = problem.sampler.adjoint(cast(Tensor, state.alpha))
        rest = (rest - maps.forward(maps.adjoint(rest))) * missed
        explained = maps.forward(total / weight)
        return rest.add_(explained), problem.floor(explained)

    def schedule(self, problem: Problem) -> Schedule:
        """That of a problem, or the usual one of a batch."""
        levels = self._levels(problem.noise)
        pairs = torch.stack([levels, problem.noise / levels], 1).view(len(levels), 2, -1)
        return pairs.median(2).values.tolist()

    def _round(self, plan: _Plan, state: _State, index: int) -> tuple[_State, Tensor]:
        """The next state, and the round's share of the output. The last keeps its own r and α."""
        problem, levels = plan.problem, plan.levels
        fixed, maps, weights = self.constants, problem.sensitivities, problem.maps.weights
        level, factors = levels[index], (PACE * self.log_factors[index]).exp()
        covariance = _Covariance(
            problem.sampler,
            maps,
            weights.square() * state.on_variance * (fixed.prior * level**2),
            self._missed(problem, state),
            (problem.noise**2 + (fixed.slack * level) ** 2) * factors[1],
        )
        mean = state.z - state.dual
        left = problem.samples - problem.sampler.forward(maps.forward(mean))
        dims = (0, *range(2, left.ndim)) if level.ndim else None
        ratio = (fixed.slack**2 + (plan.schedule[index][1] * plan.fineness) ** 2) ** -0.5
        steps = round(self._steps(index, ratio) * problem.sampler.effort)
        alpha = covariance.solved(left, steps, state.alpha, dims)
        change, rest_power = covariance.spread(alpha)
        u = mean * problem.maps.held + change
        noisy = u + state.dual
        with torch.no_grad():
            energies = [power(u), power(noisy - state.z), _edges(noisy), power(state.dual)]
        advice = self.guide.advise(
            problem, index / len(levels), level, [*energies, rest_power[None]]
        )
        noise = (level * weights).clamp_min(fixed.least_noise) * advice.on_noise
        z, doubt, memories = self._denoised(plan, state, index, noisy, noise)
        z = z * (weights > 0)
        if index == len(levels) - 1:
            return state._replace(z=z, alpha=alpha), advice.on_share
        fall = levels[index + 1] / level
        sources = fixed.missed * total_power(z.detach()), rest_power * (index > 0)
        from_signal, from_rest = blur(torch.stack(sources), 4.0)
        missed = from_signal * advice.on_signal[0] + from_rest * advice.on_rest[0]
        dual = (noisy - z) * (fall * factors[2])
        on_variance = advice.on_variance * doubt
        state = _State(z, dual, on_variance, missed, alpha * (1 / fall), memories, state.box)
        return state, advice.on_share

    def _missed(self, problem: Problem, state: _State) -> Tensor:
        return state.missed + self.constants.unexplained * problem.unexplained

    def _denoised(
        self, plan: _Plan, state: _State, index: int, noisy: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor, list[Memory]]:
        """z, the prior's doubt, and its memories."""
        problem, careful = plan.problem, index >= len(plan.levels) - self.constants.careful_rounds
        fields = noisy, noise, state.dual, plan.seen, plan.guess
        z, doubt, earlier = _shrunk(noisy, noise), torch.ones_like(noise), iter(state.memories)
        memories: list[Memory] = []
        # Set by set, so that a set which joins in a later round leaves the others their memories.
        for at in range(problem.maps.needed if careful else 1):
            inside = (at, ..., *state.box)
            parts = pieces([*(each[inside] for each in fields), problem.noise], problem.joint)
            with plan.precision.leaving(_LEFT * plan.schedule[index][0]):
                made = [
                    self.denoiser(
                        image,
                        level,
                        next(earlier, None),
                        context._replace(index=index, evidence=evidence),
                    )
                    for context, (image, level, *evidence) in parts
                ]
            z[inside] = torch.cat([each.estimate for each in made]).view_as(z[inside])
            if doubts := [each.doubt for each in made if each.doubt is not None]:
                doubt[inside] = torch.cat(doubts).view_as(doubt[inside])
            memories += made
        return z, doubt, memories

    def _steps(self, index: int, ratio: float) -> float:
        """Those of conjugate gradients, which converge the more slowly the higher τ / s is."""
        fixed = self.constants
        steps = min(self.steps, _LEAST_STEPS + fixed.steps_per_ratio * ratio)
        if index >= len(self.log_factors) - fixed.converged_rounds:
            # The full matrix has had few steps, and a quiet scan's detail shows only after many.
            return min(max(steps, 2 * ratio - _LEAST_STEPS), 3 * self.steps)
        return steps if index else 2 * steps

    def _levels(self, noise: Tensor) -> Tensor:
        """τ falls geometrically, from a level that clears coherent aliasing to near the noise."""
        fixed, (least, gain) = self.constants, (PACE * self.last_level).exp()
        last = torch.hypot(fixed.least_level * least, fixed.noise_level * gain * noise).log()
        first = last.clamp_min(fixed.first_level)
        way = torch.linspace(0, 1, len(self.log_factors), device=noise.device)
        way, learned = (each.view(-1, *[1] * noise.ndim) for each in (way, self.log_factors[:, 0]))
        return (torch.lerp(first, last, way) + PACE * learned).exp()

    def _precision(self, problem: Problem, level: Tensor) -> Precision:
        """While the network learns, the training loop sets the precision."""

        def probe() -> Tensor:
            start, first = (
                resize(each, _PROBE) for each in (problem.start, problem.maps.vectors[0])
            )
            planes = (first.conj() * start).sum(0).reshape(-1, *_PROBE)
            part = planes[len(planes) // 2, None]
            return self.denoiser(part, level.mean().expand(part.shape)).estimate - part

        return Precision(level.device, None if self.log_factors.requires_grad else probe)


class _Covariance:
    """``P C Pᴴ + s² I``, the covariance of the measured samples."""

    def __init__(
        self, sampler: Sampler, maps: Sensitivities, variance: Tensor, missed: Tensor, slack: Tensor
    ) -> None:
        self.sampler, self.maps, self.missed = sampler, maps, missed
        self.variance, self.slack = variance.to(torch.complex64), slack.to(torch.complex64)
        self._missed_twice = torch.stack([missed, missed], -1)  # Real products take half as long.

    def spread(self, alpha: Tensor) -> tuple[Tensor, Tensor]:
        """``C Pᴴ α``: its images in the sets of maps, and the power of the rest in a mean coil."""
        images = self.sampler.adjoint(alpha)
        within = self.maps.adjoint(images)
        with torch.no_grad():
            beside = (total_power(images) - total_power(within)).clamp_min(0)
            rest = beside * self.missed.square() / len(images)
        return (self.variance + self.missed) * within, rest

    def solved(
        self, left: Tensor, steps: int, start: Tensor | None, dims: tuple[int, ...] | None
    ) -> Tensor:
        """α, for what is `left` of the samples.

        Training differentiates the steps themselves. Given the gradient of the exact solution, the
        denoiser learns to rely on a convergence that they do not reach.
        """
        if self.sampler.redundant:
            return least_misfit(self._gram, self.slack, left, steps, start, dims)
        return conjugate_gradients(
            lambda alpha: self._gram(alpha).addcmul_(self.slack, alpha),
            left,
            steps,
            start,
            dims=dims,
        )

    def _gram(self, alpha: Tensor) -> Tensor:
        return self.sampler.around(self._times, alpha)

    def _times(self, images: Tensor, at: range | None) -> Tensor:
        """C times the coil `images` of a slab."""
        maps, part = (
            (self.maps.slab(at), slice(at.start, at.stop)) if at else (self.maps, slice(None))
        )
        spread = maps.forward(self.variance[:, part] * maps.adjoint(images))
        torch.view_as_real(spread).addcmul_(self._missed_twice[part], torch.view_as_real(images))
        return spread


def _rename(
    old: str, new: str, _: object, weights: dict[str, Tensor], at: str, *__: object
) -> None:
    if at + old in weights:
        weights[at + new] = weights.pop(at + old)


def _edges(images: Tensor) -> Tensor:
    return power(images - images.roll(1, -1)) + power(images - images.roll(1, -2))


def _shrunk(noisy: Tensor, noise: Tensor) -> Tensor:
    """A local Wiener filter, for the places and sets that are not worth the denoiser."""
    energy = blur(power(noisy), 2.0)
    return noisy * (energy / (energy + 4 * noise.square()))


def _occupied(energy: Tensor, least: float, multiple: int) -> Box:
    """The rectangle of the lines with this mean `energy` in some plane, and a margin; or all."""
    sides, planes = [], energy.reshape(-1, *energy.shape[-2:])
    for line in (planes.mean(2).amax(0) >= least, planes.mean(1).amax(0) >= least):
        first, last = (int(each.byte().argmax()) for each in (line, line.flip(0)))
        first, stop = max(0, first - _MARGIN), len(line) - max(0, last - _MARGIN)
        size = min(len(line), stop - first + (first - stop) % multiple)
        sides.append(slice(first := min(first, len(line) - size), first + size))
    return sides[0], sides[1]


def coarse_shape(shape: Sequence[int]) -> tuple[int, int]:
    """That of the first rounds."""
    shrink = max(0.5, _COARSE_SIDE / max(shape))
    height, width = (min(side, 8 * max(2, round(side * shrink / 8))) for side in shape)
    return height, width
