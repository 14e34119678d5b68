"""Denoising of a completed scan, by a trained denoiser and the noise that it shows."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unfoldr.core.filters import blur, total_power
from unfoldr.mri.auto.denoiser import Denoiser
from unfoldr.mri.calibration import calibrate
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.encoding import Sensitivities

_PASSES = 2
_VIEWS: tuple[tuple[list[int], bool], ...] = (
    ([], False),
    ([-2, -1], True),
    ([-1], False),
    ([-2], True),
)


@dataclass(frozen=True)
class NoiseRemoval:
    """The last step after any method. Its result has no noise floor.

    The coils are combined by their maps and denoised. What the maps miss stays only where it
    stands above the noise.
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
        maps = Sensitivities(calibration.maps.vectors[: calibration.maps.needed])
        images, noise = calibration.images(result.kspace), self.strength * calibration.noise
        combined = maps.adjoint(images)
        rest = images - maps.forward(combined)
        share = 1.5 * len(rest) * noise**2 / blur(total_power(rest), 2.0).clamp_min(1e-20)
        images = maps.forward(self._denoised(combined, noise)) + rest * (1 - share).clamp_min(0)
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
