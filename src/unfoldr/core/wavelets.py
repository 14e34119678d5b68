"""An orthogonal two-dimensional wavelet transform: Daubechies' four taps, with periodic borders."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from unfoldr.core.operators import Operator

_ROOT = math.sqrt(3)
_LOW = [value / math.sqrt(32) for value in (1 + _ROOT, 3 + _ROOT, 3 - _ROOT, 1 - _ROOT)]


@dataclass(frozen=True)
class Wavelet(Operator):
    """An operator on ``(..., y, x)`` whose sides are multiples of ``2 ** levels``.

    The coefficients have the image's shape, with the coarsest in the top left corner.
    """

    levels: int

    def forward(self, image: Tensor) -> Tensor:
        result = image.clone()
        for level in range(self.levels):
            corner = self.corner(result, level)
            corner.copy_(_split(_split(corner, -1), -2))
        return result

    def adjoint(self, coefficients: Tensor) -> Tensor:
        result = coefficients.clone()
        for level in reversed(range(self.levels)):
            corner = self.corner(result, level)
            corner.copy_(_join(_join(corner, -2), -1))
        return result

    @staticmethod
    def corner(coefficients: Tensor, level: int) -> Tensor:
        """A view of the smooth part that is left after `level` levels."""
        height, width = coefficients.shape[-2:]
        return coefficients[..., : height >> level, : width >> level]


@dataclass(frozen=True)
class WaveletDictionary(Operator):
    """A tight frame from coefficients to images of any `shape`, on a grid moved by `shift`."""

    shape: Sequence[int]
    shift: tuple[int, int] = (0, 0)
    wavelet: Wavelet = Wavelet(3)

    def forward(self, coefficients: Tensor) -> Tensor:
        image = self.wavelet.adjoint(coefficients).roll([-by for by in self.shift], (-2, -1))
        return image[..., : self.shape[0], : self.shape[1]]

    def adjoint(self, image: Tensor) -> Tensor:
        below, beside = (-side % 2**self.wavelet.levels for side in self.shape)
        padded = functional.pad(image, (0, beside, 0, below))
        return self.wavelet.forward(padded.roll(self.shift, (-2, -1)))


def _split(values: Tensor, dim: int) -> Tensor:
    even, odd = values.unflatten(dim, (-1, 2)).unbind(dim)
    taps = (even, odd, even.roll(-1, dim), odd.roll(-1, dim))
    a, b, c, d = _LOW
    return torch.cat([_mix(taps, (a, b, c, d)), _mix(taps, (d, -c, b, -a))], dim)


def _join(values: Tensor, dim: int) -> Tensor:
    low, high = values.chunk(2, dim)
    taps = (low, high, low.roll(1, dim), high.roll(1, dim))
    a, b, c, d = _LOW
    pair = [_mix(taps, (a, d, c, b)), _mix(taps, (b, -c, d, -a))]
    return torch.stack(pair, dim).flatten(dim - 1, dim)


def _mix(taps: tuple[Tensor, ...], weights: tuple[float, ...]) -> Tensor:
    result = taps[0] * weights[0]
    for tap, weight in zip(taps[1:], weights[1:], strict=True):
        result.add_(tap, alpha=weight)
    return result
