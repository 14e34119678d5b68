"""The default method under an operator that the user has put together.

It is read as ``P S``. If its first factor is not `Sensitivities`, all of it is P, on one channel.
"""

import itertools
import math
from dataclasses import replace

import torch
from torch import Tensor

from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.filters import blur, high_pass, phase_of, power, total_power
from unfoldr.core.fourier import at_most, fft, ifft
from unfoldr.core.operators import (
    LinearOperator,
    Product,
    checked_adjoint,
    largest_eigenvalue,
    white_noise,
)
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.effect import Effect
from unfoldr.mri.encoding import Fourier, Sampler, Sensitivities
from unfoldr.mri.maps import CoilMaps
from unfoldr.mri.noncartesian.density import Weighted
from unfoldr.mri.noncartesian.nufft import Nufft
from unfoldr.mri.problem import Problem, brightness

_PHASE_WIDTH = 32
_ROUGH_STEPS = 30
_SHIFTS = range(-3, 4)
_GAIN = 1.15  # A result is a little smoother than the truth, and so easier to find again.


class _Normalised(Sampler):
    """The user's P as a `Sampler`: with a trajectory's density weights, and a norm of about 1.

    Args:
        operator: P.
        like: Coil images ``(coil, *space)``.
        axis: Where P has their coils. It is None if P takes one channel, and has no such axis.
    """

    dims: tuple[int, ...] = (-2, -1)
    effort = 2.0
    roots: Tensor | float = 1.0
    gain = 1.0

    def __init__(self, operator: LinearOperator, like: Tensor, axis: int | None) -> None:
        self._operator, self._axis, core = operator, axis, operator
        while isinstance(core, Effect):
            core = core.fourier
        if isinstance(core, Nufft):
            self.roots = (core := Weighted(core.points.to(like.real), core.shape)).roots
        if isinstance(core, Sampler):
            self.effort, self.step, self.redundant = core.effort, core.step, core.redundant
            self.dims = max(self.dims, core.dims, key=len)
        if not isinstance(operator, Fourier | Nufft):
            self.gain = float(largest_eigenvalue(self, like, 12) * self.step) ** -0.5
        if isinstance(core, Sampler):
            self.coverage = core.coverage
        else:  # The mean diagonal of PᴴP in k-space, from random phases.
            probe = phase_of(white_noise(like))
            self.coverage = (fft(self.normal(ifft(probe))) * probe.conj()).real.mean(0)

    def forward(self, images: Tensor) -> Tensor:
        images = images[0] if self._axis is None else images.movedim(0, self._axis)
        return (self._operator.forward(images) * (self.roots * self.gain)).to(torch.complex64)

    def adjoint(self, samples: Tensor) -> Tensor:
        images = self._operator.adjoint(samples * (self.roots * self.gain)).to(torch.complex64)
        return images[None] if self._axis is None else images.movedim(self._axis, 0)

    def coarse(self, samples: Tensor, shape: tuple[int, int]) -> tuple[Sampler, Tensor] | None:
        if not isinstance(self._operator, Fourier) or self._axis is None:
            return None
        return self._operator.coarse(samples.movedim(self._axis, 0), shape)


def with_learned_prior(
    network: UnrolledAdmm,
    samples: Tensor,
    operator: LinearOperator,
    noise: float | None,
    uncertainty: bool = False,
) -> tuple[Tensor, ...]:
    """The x of ``samples = operator.forward(x) + noise``, and if asked the error of its size."""
    with torch.no_grad():
        like = checked_adjoint(operator, samples)
        if not like.any():
            return (like, like.abs())[: 1 + uncertainty]
        sampler, vectors, axis = _factors(operator, like)
        maps = CoilMaps.spanning(vectors)
        size = float(sampler.adjoint(samples * sampler.roots).abs().max())
    problem, scale = _problem(samples * (1 / size), sampler, maps, noise and noise / size)

    def image(coil_images: Tensor) -> Tensor:
        found = _combined(coil_images, vectors) * (size * scale * sampler.gain)
        return found.movedim(0, axis).reshape(like.shape)

    first = network(problem)[0]
    if not uncertainty:
        return (image(first),)
    with torch.no_grad():
        difference = (
            image(_found_again(network, problem, first, sampler.roots)).abs() - image(first).abs()
        )
    peak = float(difference.abs().max()) or 1.0
    return image(first), _GAIN * peak * blur((difference / peak).square(), 2.5).sqrt()


def _factors(operator: LinearOperator, like: Tensor) -> tuple[_Normalised, Tensor, int]:
    """P; the maps, with an axis for each of a stack's; and the number of those axes."""
    if not isinstance(operator, Product) or not isinstance(maps := operator.inner, Sensitivities):
        return _Normalised(operator, like[None], None), torch.ones_like(like)[None, None], 0
    coil_images = maps(like).to(like)
    axis = coil_images.ndim + maps.axis
    sampler = _Normalised(operator.outer, coil_images.movedim(axis, 0), axis)
    return sampler, maps.vectors.to(like)[:, :, *[None] * axis], axis


def _problem(
    samples: Tensor, sampler: _Normalised, maps: CoilMaps, noise: float | None
) -> tuple[Problem, float]:
    """With the noise, the scale and the phase that a rough fit shows; and that scale."""
    samples, spanned = samples * sampler.roots, Sensitivities(maps.vectors)
    with torch.no_grad():
        encoding = Product(sampler, spanned)
        image, left = _fit(encoding, samples)
        if noise is None:
            noise = _noise_level(encoding, samples, left, sampler.roots)
        guess = spanned(image)
        # With the measured samples put back, it also shows what the maps miss.
        centre = at_most(fft(guess + sampler.adjoint(samples - sampler(guess))), _PHASE_WIDTH)
        maps, scale = maps.phased_like(centre, noise).tightened(), brightness(guess) or 1.0
    deviation, missing = guess.real.new_tensor(noise / scale), max(0.0, 1 - sampler.density)
    return Problem(samples / scale, sampler, maps, deviation, missing, guess / scale), scale


def _combined(coil_images: Tensor, vectors: Tensor) -> Tensor:
    """The images ``(set, *space)`` whose coil images are nearest, under maps at any scale."""
    peak = float(vectors.abs().max())
    maps = Sensitivities(vectors / peak)
    length = total_power(maps.vectors, 1)
    scale = length.clamp_min(1e-30).rsqrt() * (length > 1e-12)
    found = conjugate_gradients(
        lambda x: scale * maps.normal(scale * x),
        scale * maps.adjoint(coil_images),
        len(vectors),
        dims=(0,),
    )
    return found * scale / peak


def _found_again(
    network: UnrolledAdmm, problem: Problem, coil_images: Tensor, roots: Tensor | float
) -> Tensor:
    """The bootstrap of `uncertainty`. The sampling cannot move, so a phase ramp moves k-space."""
    sampler, coverage = problem.sampler, problem.sampler.coverage.float()
    near = blur(coverage, 0.6)
    shifts = sorted(itertools.product(_SHIFTS, _SHIFTS), key=lambda each: math.hypot(*each))
    overlaps = torch.stack([(near * coverage.roll(each, (-2, -1))).sum() for each in shifts])
    # Of the shifts that lie about as far from the samples as any, the least keeps most of the ACS.
    shift = shifts[int((overlaps <= overlaps.min().lerp(overlaps.max(), 0.05)).byte().argmax())]
    y, x = (
        torch.arange(n, device=near.device) * (by / n)
        for by, n in zip(shift, problem.shape, strict=True)
    )
    ramp = torch.exp(2j * math.pi * (y[:, None] + x))
    samples = sampler(coil_images * ramp)
    samples = samples + problem.noise * roots * white_noise(samples) * (problem.samples != 0)
    maps = replace(problem.maps, vectors=problem.maps.vectors * ramp)
    spanned = Sensitivities(maps.vectors)
    guess = spanned(_fit(sampler @ spanned, samples)[0])
    return network(replace(problem, samples=samples, maps=maps, guess=guess))[0]


def _fit(encoding: Product, samples: Tensor) -> tuple[Tensor, float]:
    """Rough least-squares images, and the energy that they leave of the samples."""
    seen = encoding.adjoint(samples)
    image = conjugate_gradients(lambda x: encoding.normal(x) + 1e-4 * x, seen, _ROUGH_STEPS)
    return image, float(power(samples - encoding(image)).sum())


def _noise_level(encoding: Product, samples: Tensor, left: float, roots: Tensor | float) -> float:
    """The smaller of two upper bounds on σ. One needs more samples than the image has pixels."""
    unit = white_noise(samples) * (samples != 0) * roots
    level = _quiet_level(encoding.adjoint(samples)[0], encoding.adjoint(unit)[0])
    spare = _fit(encoding, unit)[1]
    return min(level, (left / spare) ** 0.5) if spare > 0.1 * power(unit).sum() else level


def _quiet_level(seen: Tensor, unit: Tensor) -> float:
    """σ, from where the fine detail of ``Aᴴy`` is faintest beside that of ``Aᴴ`` of unit noise."""
    y, x = (torch.linspace(-1, 1, size, device=seen.device) for size in seen.shape[-2:])
    window = high_pass(torch.hypot(y[:, None], x))
    detail, noise = (blur(power(ifft(fft(each) * window)), 4.0) for each in (seen, unit))
    ratios = (detail / noise)[noise > noise.mean() / 4]
    return float(ratios.kthvalue(math.ceil(0.2 * len(ratios))).values.sqrt())
