"""Fat and water from three or more gradient echoes."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from unfoldr.relaxometry.least_squares import Values
from unfoldr.relaxometry.pixels import Estimate, Pixels
from unfoldr.relaxometry.precession import Precession, Trial

# Liver fat (Hamilton and others, NMR Biomed 24:784, 2011): each peak's ppm, and its weight.
_PEAKS = {1.3: 0.70, 2.1: 0.12, 0.9: 0.088, 5.3: 0.047, 4.2: 0.039, 2.75: 0.006}
_WATER_PPM = 4.7
_KHZ_PER_PPM_AND_TESLA = 0.042577478


def fat_and_water(times: Values, tesla: float) -> Precession:
    """The model in which fat precesses more slowly than water."""
    shifts = (np.array(list(_PEAKS)) - _WATER_PPM) * _KHZ_PER_PPM_AND_TESLA * tesla
    fat = np.exp(2j * np.pi * times[:, None] * shifts) @ list(_PEAKS.values())
    return Precession(times, np.array([np.ones_like(fat), fat], np.complex64), -shifts[0])


def conjugated(pixels: Pixels) -> Pixels:
    return replace(pixels, data=pixels.data.conj())


def is_reversed(model: Precession, slices: Iterable[Pixels], bipolar: bool) -> bool:
    """Whether the conjugates of the `slices` fit better. With one peak of fat, neither would."""
    sums = np.zeros((2, 2))
    for pixels in slices:
        sums += [model.trial(each, bipolar)[:2] for each in (pixels, conjugated(pixels))]
    # Water alone fits both senses alike, and then the data's own stands.
    return Trial(*sums[1]).beats(Trial(*sums[0]))


def fit_fat_water(pixels: Pixels, model: Precession, ramp: Values) -> dict[str, Estimate]:
    """Fit ``(W + F c(t)) exp(iφ + (2πi f − R2*) t)``. The fat fraction is ``F / (W + F)``."""
    (water, fat, _, field, rate), covariance, residual = found = model.fitted(pixels, ramp)
    variance = pixels.variance(residual, 2 * len(model.times) - 5)
    errors = found.errors(variance)
    total = np.copysign(abs(water + fat) + 1e-9, water + fat)
    slope = np.array([-fat, water]) / total**2
    spread = np.einsum("pn,pqn,qn->n", slope, covariance[:2, :2], slope).clip(0)
    return {
        "PDFFmap": Estimate(100 * (fat / total).clip(0, 1), 100 * np.sqrt(spread * variance)),
        "water": Estimate(abs(water), errors[0]),
        "fat": Estimate(abs(fat), errors[1]),
        "R2starmap": Estimate(1000 * rate, 1000 * errors[4]),
        "fieldmap": Estimate(1000 * field, 1000 * errors[3]),
    }
