"""Sharpening: the learned prior extends k-space to twice the matrix."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from unfoldr.core.fourier import positions, resize
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.auto.uncertainty import error_map
from unfoldr.mri.calibration import Calibration, calibrated
from unfoldr.mri.conditioning import whiten
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.kspace import KSpace, Reconstruction

# Beyond the edge of k-space the coils tell little, and any error of their maps grows into stripes.
# So a sample is taken to be no more exact than this, where bright tissue is 1.
_LEAST_NOISE = 0.012


@dataclass(frozen=True)
class Sharpening:
    """A `Reconstructor` for a scan with no gaps, whose result has twice its matrix each way.

    The result holds the measured samples times 2, which under the orthonormal transform keeps the
    image's brightness. For the same reason it has no noise floor of its own.
    """

    network: UnrolledAdmm

    def __call__(self, kspace: KSpace) -> Reconstruction:
        padded = Reconstruction(2 * resize(kspace.samples, [2 * size for size in kspace.shape]))
        if not kspace.samples.any():
            return replace(padded, uncertainty=padded.magnitude())
        found, network = doubled(kspace), self.network.to(kspace.samples.device)
        with torch.set_grad_enabled(kspace.samples.requires_grad):
            made = found.restored(found.solved(found.scan, network)).kspace
        # The prior makes edges too steep in a filtered scan, so its far guesses count less.
        y, x = (2 * positions(2 * size, made).abs() / size for size in kspace.shape)
        sharp = Reconstruction(made * (2 / y[:, None].maximum(x).clamp_min(1)))
        # About as much detail is still missing as was added, and in the same places.
        return replace(sharp, uncertainty=error_map(sharp, padded, found.white.deviation, 0.0))


def doubled(kspace: KSpace) -> Calibration:
    """That of a scan with no gaps, as the centre of twice its matrix, of which the rest is missing.

    The noise is measured on the scan's own matrix, whose edge shows it best.
    """
    rows, columns = (2 * size for size in kspace.shape)
    sampling = Cartesian(resize(kspace.sampling.mask, (rows, columns)), np.s_[0:rows, 0:columns])
    white = whiten(kspace).sharing(KSpace(resize(kspace.samples, (rows, columns)), sampling))
    found = calibrated(white, white.kspace.grid())
    return replace(found, deviation=max(1.0, _LEAST_NOISE * found.scale))
