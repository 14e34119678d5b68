"""Sensitivity maps, in the form that the solvers take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle

import torch
from torch import Tensor

from unfoldr.core.filters import blur, phase_of, power, total_power
from unfoldr.core.fourier import at_most, ifft, nearest, resize
from unfoldr.mri.acs import WIDEST_ACS, hann, low_resolution

FOLDED = 0.005
"""A second set that holds this share of the energy shows fold-over, and is solved for in full."""

GUESS_WIDTH = 32
"""So many central samples of a first image give the maps their phase."""

_FIRST_RAMP, _SECOND_RAMP = (0.3, 0.8), (0.5, 0.95)
_LEAST_WEIGHT = 0.05
_AJAR = 0.6
_NEEDED_HERE = 0.025  # This share of a pixel's and the mean power raises that bound by 1.
_RIM = 0.025  # Of the view.
_SEEN = 96  # The least side of the image in which misses are sought.
_BLURRED = 0.005  # The share that even true maps miss of an image at low resolution.


@dataclass(frozen=True)
class CoilMaps:
    """Orthonormal sensitivities ``(set, coil, *space)``, and their eigenvalues ``(set, *space)``.

    The space is ``(y, x)`` or ``(*joint, y, x)``, and planes share a joint axis of length 1.
    An eigenvalue is near 1 where its set explains signal. Further sets are needed where the
    object folds over. Each set has the phase that makes its low-resolution image real, and
    `shares` is the part of those images' energy that each set holds. `misses` is what the sets
    leave of them in each pixel, for each coil and over their mean power. It is high in the corners
    of a filled view, where four places meet.
    """

    vectors: Tensor
    values: Tensor
    shares: Tensor
    misses: Tensor

    @classmethod
    def spanning(cls, maps: Tensor, spare: bool = True) -> "CoilMaps":
        """From any `maps`, by Gram and Schmidt in each pixel. Where a map is zero it stays so.

        With `spare`, an array gets at least two sets, as in ESPIRiT: the second if need be empty.
        """
        maps = maps / maps.abs().max().clamp_min(1e-30)
        sets: list[Tensor] = []
        for each in maps:
            rest = each - sum(other * (other.conj() * each).sum(0) for other in sets)
            left = total_power(rest)
            sets.append(
                rest * left.clamp_min(1e-30).rsqrt() * (left > 1e-6 * total_power(each) + 1e-12)
            )
        if spare and len(sets) == 1 < maps.shape[1]:
            sets.append(torch.zeros_like(sets[0]))
        values = power(vectors := torch.stack(sets)).sum(1)
        shares = values.flatten(1).sum(1) / values.sum().clamp_min(1)
        return cls(vectors, values, shares, torch.zeros_like(values[0]))

    @classmethod
    def stacked(cls, planes: Sequence["CoilMaps"]) -> "CoilMaps":
        """Those of `planes` along a joint axis. A set is needed if any of them needs it."""
        vectors, values, shares, misses = zip(
            *((p.vectors, p.values, p.shares, p.misses.expand(p.shape)) for p in planes),
            strict=True,
        )
        most = torch.stack(shares).amax(0)
        return cls(torch.stack(vectors, 2), torch.stack(values, 1), most, torch.stack(misses))

    def planes(self) -> list["CoilMaps"]:
        """The inverse of `stacked`."""
        missed = self.misses.expand(self.values.shape[1:])
        parts = zip(self.vectors.unbind(2), self.values.unbind(1), missed, strict=True)
        return [CoilMaps(vectors, values, self.shares, misses) for vectors, values, misses in parts]

    @cached_property
    def needed(self) -> int:
        """The number of sets up to the last that shows fold-over."""
        return 1 + max((at for at, s in enumerate(self.shares.tolist()) if s > FOLDED), default=0)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[-2], self.values.shape[-1]

    def phased_like(self, block: Tensor, noise: float = 0.0) -> "CoilMaps":
        """With the phase, the shares and the misses that a central `block` of k-space shows.

        `noise` is the standard deviation of its white noise.
        """
        if block.ndim > 3:
            pairs = zip(cycle(self.planes()), block.unbind(1))  # The planes may share their maps.
            whole = self.stacked([maps.phased_like(each, noise) for maps, each in pairs])
            energies = power(block).sum((0, 2, 3))[:, None, None]
            return replace(whole, misses=whole.misses * energies / (energies.mean() + 1e-30))
        smooth = low_resolution(at_most(block, WIDEST_ACS), self.shape)
        images = (self.vectors.conj() * smooth).sum(1)
        shares = power(images).flatten(1).sum(1)
        vectors = self.vectors * phase_of(images)[:, None]
        shares = shares / shares.sum().clamp_min(1e-30)
        return CoilMaps(vectors, self.values, shares, self._misses(block, noise))

    def _misses(self, block: Tensor, noise: float) -> Tensor:
        """Whole lines count, as stray signal can lie far from their middle."""
        pairs = list(zip(block.shape[-2:], self.shape, strict=True))
        longest = int(pairs[1][0] > pairs[0][0])
        whole = [axis == longest and side >= size for axis, (side, size) in enumerate(pairs)]
        tapers = [
            block.real.new_ones(size) if line else hann(min(side, size, WIDEST_ACS), block)
            for line, (side, size) in zip(whole, pairs, strict=True)
        ]
        window = torch.outer(*tapers)
        shape = [
            min(size, max(_SEEN, 2 * len(taper)))
            for size, taper in zip(self.shape, tapers, strict=True)
        ]
        images = ifft(resize(resize(block, window.shape) * window, shape))
        seen = total_power(images)
        held = total_power((nearest(self.vectors, shape).conj() * images).sum(1))
        hiss = 2 * len(block) * noise**2 * window.square().sum() / math.prod(shape)
        misses = blur((1 - _BLURRED) * seen - held - hiss, 1.0).clamp_min(0)
        return nearest(misses / (len(block) * seen.mean()).clamp_min(1e-30), self.shape)

    def on(self, shape: tuple[int, int]) -> "CoilMaps":
        """On another matrix of the same view."""
        parts = self.vectors, self.values, torch.atleast_2d(self.misses)
        vectors, values, misses = (nearest(each, shape).contiguous() for each in parts)
        return CoilMaps(vectors, values, self.shares, misses)

    def shared(self) -> "CoilMaps":
        """A plane's maps, for all the frames or echoes along one joint axis."""
        vectors, values = self.vectors.unsqueeze(-3), self.values.unsqueeze(-3)
        return CoilMaps(vectors, values, self.shares, self.misses)

    def tightened(self, block: Tensor | None = None) -> "CoilMaps":
        """With the sets that show no fold-over all but closed.

        They stay open where the image of a central `block` needs them. They open where it has
        signal at the rim of the view, since the maps of the view's two sides meet there.
        """
        most, values = torch.full_like(self.values, _AJAR), self.values
        if block is not None:
            smooth = low_resolution(at_most(block, WIDEST_ACS), self.shape)
            seen = blur(power((self.vectors.conj() * smooth).sum(1)), 2.0)
            seen = seen / (_NEEDED_HERE * (seen[0] + seen[0].mean())).clamp_min(1e-30)
            inner = most.new_ones([size - 2 * math.ceil(_RIM * size) for size in self.shape])
            rim = (1 - resize(inner, self.shape)) * seen[0].clamp_max(1)
            most, values = most + seen + rim, torch.lerp(values, values[:1], rim)
        most[: self.needed] = math.inf
        return replace(self, values=values.minimum(most))

    @cached_property
    def held(self) -> Tensor:
        """``SᴴS``: 1, and 0 where a map is zero."""
        return total_power(self.vectors, 1)

    @cached_property
    def weights(self) -> Tensor:
        """How much signal each set may hold, from 0 to 1: a soft form of ESPIRiT's crop."""
        first = _ramp(self.values[:1], *_FIRST_RAMP).clamp_min(_LEAST_WEIGHT)
        return torch.cat([first, _ramp(self.values[1:], *_SECOND_RAMP).square()])


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)
