"""Denoising of a completed scan, by a trained denoiser and the noise that it shows."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unfoldr.core.filters import blur, total_power
from unfoldr.mri.auto.denoiser import Denoiser
from unfoldr.mri.calibration import calibrate
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.encoding import Sensitivities

_PASSES = 2
_REACH = 1.5
_DOUBT = 1.5  # The most that the noise power may exceed its estimate.
_SURE = 3.0  # Standard deviations.
_VIEWS: tuple[tuple[list[int], bool], ...] = (
    ([], False),
    ([-2, -1], True),
    ([-1], False),
    ([-2], True),
)


@dataclass(frozen=True)
class NoiseRemoval:
    """The last step after any method. Its result has no noise floor.

    The coils are combined by their maps and denoised. A set of maps with little fold-over, and
    what the maps miss, stay only where they stand above the noise.
    """

    denoiser: Denoiser
    strength: float = 1.0

    def __call__(self, measured: KSpace, result: Reconstruction) -> Reconstruction:
        if not result.kspace.any():
            return result
        whole = KSpace.of(result.kspace)
        if torch.equal(result.kspace, measured.samples):  # Only then does a noise scan still hold.
            whole = replace(whole, noise=measured.noise)
        calibration = calibrate(whole)
        maps, needed = Sensitivities(calibration.maps.vectors), calibration.maps.needed
        images, noise = calibration.images(result.kspace), self.strength * calibration.noise
        combined = maps.adjoint(images)
        rest = _above_noise(images - maps.forward(combined), len(images) - len(combined), noise)
        spare = [_above_noise(each[None], 1, noise) for each in combined[needed:]]
        images = maps.forward(torch.cat([self._denoised(combined[:needed], noise), *spare])) + rest
        clean = Reconstruction(calibration.kspace(images) * whole.mask)
        if result.uncertainty is None:
            return clean
        change = blur((clean.magnitude() - result.magnitude()).square(), 1.0)
        return replace(clean, uncertainty=(result.uncertainty.square() + change).sqrt())

    def _denoised(self, images: Tensor, noise: Tensor) -> Tensor:
        """The mean over four views."""
        denoiser, made = self.denoiser.to(images.device), []
        for flips, turned in _VIEWS:
            view = images.flip(flips).mT if turned else images.flip(flips)
            view = denoiser.passes(view, noise.expand(view.shape), _PASSES)
            made.append((view.mT if turned else view).flip(flips))
        return torch.stack(made).mean(0)


def _above_noise(images: Tensor, channels: int, noise: Tensor) -> Tensor:
    """`images` with noise in this many `channels`, scaled down to their signal's local power."""
    local = blur(total_power(images), _REACH).clamp_min(1e-20)
    expected = channels * noise**2
    level = local.median().clamp(expected, _DOUBT * expected)
    chance = _SURE * level / math.sqrt(max(channels, 1) * 4 * math.pi * _REACH**2)
    excess = (local - level).clamp_min(chance)
    return images * ((excess - chance**2 / excess) / local).clamp_min(1e-20).sqrt()
