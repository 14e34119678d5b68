"""A series' `Problem`, ``y_t = A_t x_t + noise`` with ``A_t = P_t S``, as the networks see it.

Their images are ``(time, set, 2, y, x)``, of real and imaginary parts.
"""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from unfoldr.dynamic.combs import CombNormal
from unfoldr.mri.encoding import Sampler, Sensitivities, Stacked
from unfoldr.mri.problem import Problem


def samplers(problem: Problem) -> Sequence[Sampler]:
    """``P_t`` of each frame of a series' `problem`."""
    return cast(Stacked, problem.sampler).parts


def back_projected(problem: Problem) -> Tensor:
    """``A_tᴴ y_t`` for every frame. Coil images exist for one frame at a time."""
    pairs = zip(
        samplers(problem), cast(Stacked, problem.sampler).split(problem.samples), strict=True
    )
    images = (sampler.adjoint(samples)[:, None] for sampler, samples in pairs)
    return torch.cat([as_frames(problem.sensitivities.adjoint(each)) for each in images])


def as_frames(images: Tensor) -> Tensor:
    """From a problem's complex ``(set, time, y, x)`` to the layout here."""
    return parts(images.transpose(0, 1))


class Normal:
    """``A_tᴴ A_t`` for every frame. Coil images exist for one frame at a time, in training too.

    Args:
        vectors: The sensitivities ``(set, coil, 1, y, x)`` that all frames share.

    Attributes:
        coupled: The axes along which it mixes pixels. A fully sampled readout is not among them.
    """

    def __init__(self, samplers: Sequence[Sampler], vectors: Tensor) -> None:
        self.samplers, self.maps = samplers, Sensitivities(vectors[:, :, 0])
        self.coupled: Sequence[int] = max((each.dims for each in self.samplers), key=len)
        self._direct = CombNormal.of(samplers, vectors) or self._by_transforms

    def __call__(self, images: Tensor) -> Tensor:
        return _SelfAdjoint.apply(images, lambda each: parts(self._direct(joined(each))))

    def _by_transforms(self, images: Tensor) -> Tensor:
        frames = [
            self.maps.adjoint(sampler.normal(self.maps.forward(frame)))
            for sampler, frame in zip(self.samplers, images, strict=True)
        ]
        return torch.stack(frames)


class _SelfAdjoint(torch.autograd.Function):
    """Such a map is its own derivative, so nothing has to be kept for the backward pass."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, apply: Any) -> Tensor:
        ctx.apply_map = apply
        return apply(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.apply_map(gradient), None


def parts(images: Tensor) -> Tensor:
    """From complex ``(..., y, x)`` to real ``(..., 2, y, x)``."""
    return torch.stack([images.real, images.imag], -3)


def joined(images: Tensor) -> Tensor:
    """The inverse of `parts`."""
    return torch.complex(*images.unbind(-3))
