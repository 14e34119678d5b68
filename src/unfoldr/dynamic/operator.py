"""The MRI encoding of a series, on images ``(time, set, 2, y, x)`` of real and imaginary parts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unfoldr.dynamic.combs import CombNormal
from unfoldr.mri.encoding import Sampler, Sensitivities


class SeriesProblem(NamedTuple):
    """Frames ``y_t = A_t x_t + noise``, where ``A_t = P_t V``. It holds no coil's samples.

    Attributes:
        seen: ``A_tᴴ y_t``.
        samplers: Each ``P_t``.
        vectors: The coil maps V.
        weights: How much signal each set of maps may hold in each pixel, from 0 to 1.
        start: The picture of the time average, as one frame.
        noise: The standard deviation σ of a complex sample.
    """

    seen: Tensor
    samplers: Sequence[Sampler]
    vectors: Tensor
    weights: Tensor
    start: Tensor
    noise: Tensor


class Normal:
    """``A_tᴴ A_t`` for every frame. Coil images exist for one frame at a time, in training too.

    Attributes:
        coupled: The axes along which it mixes pixels. A fully sampled readout is not among them.
    """

    def __init__(self, samplers: Sequence[Sampler], vectors: Tensor) -> None:
        self.samplers, self.maps = samplers, Sensitivities(vectors)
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
