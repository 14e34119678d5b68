"""Denoising of a completed scan, by a trained denoiser and the noise that it shows."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unfoldr.core.filters import blur, total_power
from unfoldr.mri.auto.prior import Prior
from unfoldr.mri.calibration import calibrate
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.encoding import Sensitivities

_REACH = 1.5
_DOUBT = 1.5  # The most that the noise power may exceed its estimate.
_SURE = 3.0  # Standard deviations.


@dataclass(frozen=True)
class NoiseRemoval:
    """The last step after any method. Its result has no noise floor.

    The coils are combined by their maps and denoised. A set of maps with little fold-over, and
    what the maps miss, stay only where they stand above the noise.
    """

    denoiser: Prior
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
        denoised = self.denoiser.to(images.device).averaged(combined[:needed], noise)
        images = maps.forward(torch.cat([denoised, *spare])) + rest
        clean = Reconstruction(calibration.kspace(images) * whole.mask)
        if result.uncertainty is None:
            return clean
        change = blur((clean.magnitude() - result.magnitude()).square(), 1.0)
        return replace(clean, uncertainty=(result.uncertainty.square() + change).sqrt())


def _above_noise(images: Tensor, channels: int, noise: Tensor) -> Tensor:
    """`images` with noise in this many `channels`, scaled down to their signal's local power."""
    local = blur(total_power(images), _REACH).clamp_min(1e-20)
    expected = channels * noise**2
    level = local.median().clamp(expected, _DOUBT * expected)
    chance = _SURE * level / math.sqrt(max(channels, 1) * 4 * math.pi * _REACH**2)
    excess = (local - level).clamp_min(chance)
    return images * ((excess - chance**2 / excess) / local).clamp_min(1e-20).sqrt()
