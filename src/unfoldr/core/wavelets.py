"""An orthogonal wavelet transform: Daubechies' four taps, with periodic borders."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from unfoldr.core.operators import Operator

_ROOT = math.sqrt(3)
_LOW = [value / math.sqrt(32) for value in (1 + _ROOT, 3 + _ROOT, 3 - _ROOT, 1 - _ROOT)]


@dataclass(frozen=True)
class Wavelet(Operator):
    """An operator on the last `axes`, whose sides are multiples of ``2**levels``.

    The coefficients have the image's shape, with the coarsest in the top left corner.
    """

    levels: int
    axes: int = 2

    def forward(self, image: Tensor) -> Tensor:
        result = image.clone()
        for level in range(self.levels):
            corner = self.corner(result, level)
            corner.copy_(reduce(_split, reversed(range(-self.axes, 0)), corner))
        return result

    def adjoint(self, coefficients: Tensor) -> Tensor:
        result = coefficients.clone()
        for level in reversed(range(self.levels)):
            corner = self.corner(result, level)
            corner.copy_(reduce(_join, range(-self.axes, 0), corner))
        return result

    def corner(self, coefficients: Tensor, level: int) -> Tensor:
        """A view of the smooth part that is left after `level` levels."""
        return _start(coefficients, [side >> level for side in coefficients.shape[-self.axes :]])


@dataclass(frozen=True)
class WaveletDictionary(Operator):
    """A tight frame from coefficients to images of any `shape`, on a grid moved by `shift`."""

    shape: Sequence[int]
    shift: tuple[int, ...] = (0, 0)
    wavelet: Wavelet = Wavelet(3)

    def forward(self, coefficients: Tensor) -> Tensor:
        axes = tuple(range(-len(self.shift), 0))
        image = self.wavelet.adjoint(coefficients).roll([-by for by in self.shift], axes)
        return _start(image, self.shape)

    def adjoint(self, image: Tensor) -> Tensor:
        ends = [n for side in self.shape[::-1] for n in (0, -side % 2**self.wavelet.levels)]
        axes = tuple(range(-len(self.shift), 0))
        return self.wavelet.forward(functional.pad(image, ends).roll(self.shift, axes))


def _start(values: Tensor, shape: Sequence[int]) -> Tensor:
    index: tuple[Any, ...] = (..., *map(slice, shape))
    return values[index]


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
