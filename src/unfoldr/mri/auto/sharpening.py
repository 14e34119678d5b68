"""Sharpening: the learned prior extends k-space to twice the matrix."""

from dataclasses import replace

import numpy as np

from unfoldr.core.fourier import resize
from unfoldr.mri.calibration import Calibration, calibrated
from unfoldr.mri.conditioning import whiten
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.kspace import KSpace

# Beyond the edge of k-space the coils tell little, and any error of their maps grows into stripes.
# So a sample is taken to be no more exact than this, where bright tissue is 1.
_LEAST_NOISE = 0.012


def doubled(kspace: KSpace) -> Calibration:
    """That of a scan with no gaps, as the centre of twice its matrix, of which the rest is missing.

    The noise is measured on the scan's own matrix, whose edge shows it best.
    """
    rows, columns = (2 * size for size in kspace.shape)
    samples, mask = (resize(v, (rows, columns)) for v in (kspace.samples, kspace.sampling.mask))
    white = whiten(kspace).sharing(KSpace(samples, Cartesian(mask, np.s_[0:rows, 0:columns])))
    found = calibrated(white, white.kspace.grid())
    return replace(found, deviation=max(1.0, _LEAST_NOISE * found.scale))
