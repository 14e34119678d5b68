"""Denoising of completed planes, by a trained denoiser and the noise that they show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unfoldr.core.filters import blur, total_power
from unfoldr.core.fourier import at_most, fft
from unfoldr.mri.auto.prior import Prior
from unfoldr.mri.conditioning import whiten
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.plane import Joint
from unfoldr.mri.encoding import Sensitivities
from unfoldr.mri.maps import GUESS_WIDTH, CoilMaps
from unfoldr.mri.stack import calibrate_stack

Pair = tuple[KSpace, Reconstruction]
"""A plane's measured samples, and its result."""

_REACH = 1.5
_DOUBT = 1.5  # The most that the noise power may exceed its estimate.
_SURE = 3.0  # Standard deviations.


@dataclass(frozen=True)
class NoiseRemoval:
    """A step after any method. Its results have no noise floor.

    The coils are combined by their maps and denoised. A set of maps with little fold-over, and
    what the maps miss, stay only where they stand above the noise.
    """

    denoiser: Prior
    strength: float = 1.0

    def __call__(self, pairs: Sequence[Pair], joint: Joint | None = None) -> list[Reconstruction]:
        """The results of a stack's planes without their noise."""
        planes = [_completed(*pair) for pair in pairs]
        if not any(plane.samples.any() for plane in planes):
            return [result for _, result in pairs]
        # Only the planes of a volume lie in different places, and need maps of their own.
        stack = calibrate_stack(planes, pairs[0][0].joint or "contrasts").planes
        found = CoilMaps.stacked([own.maps for own in stack])
        # The noise of a volume's planes follows the receiver's filter along the readout.
        levels = [_level(own.scan) if pairs[0][0].joint == "neighbours" else 1.0 for own in stack]
        noise = self.strength * stack[0].noise * found.values.new_tensor(levels)[:, None, None]
        images = torch.stack([c.images(p.samples) for c, p in zip(stack, planes, strict=True)], 1)
        # The phase of a wider centre would follow the noise, and turn it into a floor in the air.
        maps = Sensitivities(found.phased_like(at_most(fft(images), GUESS_WIDTH)).vectors)
        combined, needed = maps.adjoint(images), found.needed
        rest = _above_noise(images - maps.forward(combined), len(images) - len(combined), noise)
        spare = [_above_noise(each[None], 1, noise) for each in combined[needed:]]
        denoised = self.denoiser.to(images.device).averaged(combined[:needed], noise, joint)
        images = maps.forward(torch.cat([denoised, *spare])) + rest
        return [
            _in_place_of(result, own.kspace(image) * plane.mask)
            for (_, result), own, plane, image in zip(
                pairs, stack, planes, images.unbind(1), strict=True
            )
        ]


def _completed(measured: KSpace, result: Reconstruction) -> KSpace:
    """A noise scan still holds only if the method has changed nothing."""
    unchanged = torch.equal(result.kspace, measured.samples)
    return replace(KSpace.of(result.kspace), noise=measured.noise if unchanged else None)


def _level(white: KSpace) -> float:
    """The noise that a plane shows in the stack's virtual coils."""
    return whiten(replace(white, noise=None)).deviation if white.samples.any() else 1.0


def _in_place_of(result: Reconstruction, kspace: Tensor) -> Reconstruction:
    """What was taken away adds to the uncertainty."""
    clean = Reconstruction(kspace)
    if result.uncertainty is None:
        return clean
    change = blur((clean.magnitude() - result.magnitude()).square(), 1.0)
    return replace(clean, uncertainty=(result.uncertainty.square() + change).sqrt())


def _above_noise(images: Tensor, channels: int, noise: Tensor) -> Tensor:
    """`images` with noise in this many `channels`, scaled down to their signal's local power."""
    local = blur(total_power(images), _REACH).clamp_min(1e-20)
    expected = channels * noise**2
    level = local.flatten(1).median(1).values[:, None, None].clamp(expected, _DOUBT * expected)
    chance = _SURE * level / math.sqrt(max(channels, 1) * 4 * math.pi * _REACH**2)
    excess = (local - level).clamp_min(chance)
    return images * ((excess - chance**2 / excess) / local).clamp_min(1e-20).sqrt()
