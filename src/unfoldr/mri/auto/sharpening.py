"""Sharpening: the learned prior extends k-space to twice the matrix."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.filters import divided, peak_of, total_power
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
_RINGS = 0.64, 0.8, 1.0, 1.25, 1.56  # Their borders, where the edge of the measured k-space is 1.
_STEEPER = 1.75  # Only a part of the true detail can be guessed.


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
        sharp = Reconstruction(2 * _tapered(made))
        # About as much detail is still missing as was added, and in the same places.
        return replace(sharp, uncertainty=error_map(sharp, padded, found.white.deviation, 0.0))


def _tapered(extended: Tensor) -> Tensor:
    """The prior makes edges too steep in a filtered scan, whose measured k-space falls steeply.

    So its far guesses count less, and their power must fall from ring to ring as that did, or more.
    """
    y, x = (4 * positions(size, extended).abs() / size for size in extended.shape[1:])
    reach = y[:, None].maximum(x)
    extended = extended * reach.clamp_min(1).rsqrt()
    rings = torch.bucketize(reach, reach.new_tensor(_RINGS))
    local = total_power(divided(extended.detach(), peak_of(extended)))
    _, inner, edge, *outer = (local[rings == at].mean() for at in range(len(_RINGS) + 1))
    fall, gains = (edge / inner).clamp_max(1) ** _STEEPER, reach.new_ones(len(_RINGS) + 1)
    for steps, guessed in enumerate(outer, 1):
        gains[2 + steps] = (edge * fall**steps / guessed).nan_to_num().clamp_max(1).sqrt()
    return extended * gains[rings]


def doubled(kspace: KSpace) -> Calibration:
    """That of a scan with no gaps, as the centre of twice its matrix, of which the rest is missing.

    The noise is measured on the scan's own matrix, whose edge shows it best.
    """
    rows, columns = (2 * size for size in kspace.shape)
    sampling = Cartesian(resize(kspace.sampling.mask, (rows, columns)), np.s_[0:rows, 0:columns])
    white = whiten(kspace).sharing(KSpace(resize(kspace.samples, (rows, columns)), sampling))
    found = calibrated(white, white.kspace.grid())
    return replace(found, deviation=max(1.0, _LEAST_NOISE * found.scale))
