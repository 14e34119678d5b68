"""Self-supervision by data undersampling (SSDU; Yaman and others, 2020).

A slice with no answer hides a tenth of its measured lines, points or shots, and the network
predicts them from the rest.

The ACS and the 24 central lines are never hidden. A single slice both trains and validates: its
validation lines are taken out before its noise and maps are estimated.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from unfoldr.core.fourier import central, fft, ifft, resize
from unfoldr.errors import UnfoldrError, about
from unfoldr.mri.calibration import Calibration, calibrate
from unfoldr.mri.conditioning import whiten
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.layout import has_acs
from unfoldr.mri.data.sampling import box_shape
from unfoldr.mri.trust import held_out
from unfoldr.tasks.data.packed import Packed, pattern_of
from unfoldr.tasks.data.slices import StoredSlice
from unfoldr.tasks.data.strips import strip_width

_CENTRE = 24  # Never hidden, even beside a reference scan: it sets the phase and the brightness.
_SEEDS = 1000
_MOST_CACHED_BYTES = 2**30


class Prediction(NamedTuple):
    """A problem, and the samples that were hidden from it, with their pattern."""

    given: Packed
    hidden_samples: Tensor
    hidden_pattern: Tensor

    @classmethod
    def of(cls, calibration: Calibration, hidden: KSpace) -> "Prediction":
        """Of `hidden` samples in the virtual coils, from the others of the calibrated scan."""
        given = calibration.problem(calibration.scan.undersampled(~hidden.mask))
        target = calibration.problem(hidden)
        return cls(Packed.of(given), target.samples, pattern_of(target.sampler))

    def strip(self, pixels: int, rng: np.random.Generator) -> "Prediction":
        """About this many `pixels`, drawn by their signal. Only whole lines allow the cut."""
        given, hidden, pattern = self
        rows = strip_width(pixels, given.start.shape[2], 32, 8)
        if rows >= given.start.shape[1] or min(given.samples.ndim, hidden.ndim) < 3:
            return self
        signal = given.start.abs().sum((0, 2)).unfold(0, rows, 1).sum(1).double().numpy() ** 2
        first = int(rng.choice(len(signal), p=signal / signal.sum()))

        def cut(values: Tensor) -> Tensor:
            return values.narrow(-2, first, rows).contiguous() if values.ndim > 1 else values

        return Prediction(Packed(*map(cut, given)), cut(hidden), cut(pattern))


@dataclass(frozen=True)
class Predictions:
    """Makes them of undersampled slices, each of which is calibrated once while memory lasts.

    Attributes:
        validating: The slices that validate. Each sets its validation lines aside before anything
            is estimated from it, so it may train as well.
        pixels: The size of what a step learns from.
    """

    validating: frozenset[StoredSlice]
    pixels: int
    _cache: dict[tuple[StoredSlice, bool], Calibration] = field(default_factory=dict, repr=False)

    def training(self, stored: StoredSlice, plane: KSpace, rng: np.random.Generator) -> Prediction:
        with about(stored.path):
            calibration = self._calibration(stored, plane, small=True)
            scan = calibration.scan
            hidden = scan.undersampled(_hidden(scan, int(rng.integers(_SEEDS))))
        prediction = Prediction.of(calibration, hidden)
        if calibration.guess is not None:  # Beyond its centre, hidden samples went into it.
            given, shape = prediction.given, calibration.grid.shape
            plain = given.problem().images
            centre = resize(fft(given.start - plain), [2 * n // 3 for n in _centre(shape)])
            start = plain + ifft(resize(centre, shape))
            prediction = prediction._replace(given=given._replace(start=start))
        return prediction.strip(self.pixels, rng)

    def validation(self, stored: StoredSlice, plane: KSpace) -> Prediction:
        """Of the validation lines, from the whole slice at its full resolution."""
        with about(stored.path):
            calibration = self._calibration(stored, plane, small=False)
            hidden = plane.undersampled(_hidden(plane))
        return Prediction.of(calibration, calibration.white.apply(hidden))

    def _calibration(self, stored: StoredSlice, plane: KSpace, small: bool) -> Calibration:
        if (stored, small) in self._cache:
            return self._cache[stored, small]
        if len(plane.shape) == 3:
            raise UnfoldrError(
                "It has a 3-D trajectory, and training takes slices.", "Leave it out."
            )
        if plane.sampling.on_grid and not has_acs(plane):
            raise UnfoldrError(
                "It is undersampled, and has neither a calibration region nor a reference scan.",
                "Train on scans with a fully sampled centre, or raw files that hold a reference.",
            )
        if stored in self.validating:
            plane = plane.undersampled(~_hidden(plane))
        # The noise shows in fine detail, so it is estimated before that is cut off.
        calibration = calibrate(_reduced(whiten(plane).kspace, self.pixels) if small else plane)
        if sum(map(_bytes, self._cache.values())) < _MOST_CACHED_BYTES:
            self._cache[stored, small] = calibration
        return calibration


def _hidden(kspace: KSpace, seed: int = 0) -> Tensor:
    """The samples that `held_out` takes beyond the centre, by the first seed that gives any."""
    outer = kspace.mask.clone()
    if kspace.sampling.on_grid:
        sampling = kspace.sampling
        for box in (sampling.calibration, tuple(map(central, kspace.shape, _centre(kspace.shape)))):
            rows, columns = (
                slice(None) if sampling.skipped_axis == 1 - at else box[at] for at in (0, 1)
            )
            outer[rows, columns] = False
    candidates = kspace.undersampled(outer)
    for each in range(seed, seed + 10):
        if (hidden := held_out(candidates, each)).any() and (kspace.mask & ~hidden).any():
            return hidden
    raise UnfoldrError(
        "It has too few shots, or too few lines beyond its centre, to hide some and predict them.",
        "Train on scans with three or more of those in each slice.",
    )


def _centre(shape: tuple[int, ...]) -> list[int]:
    return [min(_CENTRE, size // 3) for size in shape]


def _reduced(kspace: KSpace, pixels: int) -> KSpace:
    """What steps learn from. Whole lines are cut into strips later, and need a symmetric echo.

    Any other aliasing crosses the whole image, which is made small by its resolution.
    """
    shrink = min(1.0, math.sqrt(pixels / math.prod(kspace.shape)))
    rows, columns = (round(size * shrink) for size in kspace.shape)
    if not kspace.sampling.on_grid:
        return kspace.cropped((rows, columns))
    if kspace.sampling.skipped_axis == 1:
        return _reduced(kspace.transposed(), pixels)
    (height, width), echo = kspace.shape, kspace.sampling.extent[1]
    symmetric = min(2 * (width // 2 - echo.start) + 1, 2 * (echo.stop - width // 2))
    if kspace.sampling.skipped_axis == 0 and symmetric >= _centre(kspace.shape)[1]:
        mask = kspace.mask.any(1, keepdim=True).repeat(1, symmetric)
    else:
        down, across = (max(side, _CENTRE) for side in box_shape(kspace.sampling.calibration))
        shape = min(height, max(rows, 2 * down)), min(width, max(columns, 2 * across))
        mask = resize(kspace.mask, shape)
    return replace(kspace, samples=resize(kspace.samples, mask.shape), sampling=Cartesian.of(mask))


def _bytes(calibration: Calibration) -> int:
    return 2 * (calibration.maps.vectors.nbytes + calibration.scan.samples.nbytes)
