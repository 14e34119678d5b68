"""The default method: the unfolded network, merged with GRAPPA where that may help."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.arrays import like
from unfoldr.core.fourier import at_most, fft, resize
from unfoldr.core.solvers import best_gain
from unfoldr.mri.acs import low_resolution
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.auto.merger import Estimates, Merger, lost_power
from unfoldr.mri.auto.multiband import separated
from unfoldr.mri.auto.uncertainty import error_map, rescanned, smooth_doubt
from unfoldr.mri.calibration import Calibration
from unfoldr.mri.conditioning import mix
from unfoldr.mri.data.cartesian import DENSE, Cartesian
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.layout import has_acs
from unfoldr.mri.data.plane import OWN_ACS, USUAL_ACS
from unfoldr.mri.data.run import Run, run_of
from unfoldr.mri.grappa import grappa, grappa_with_error
from unfoldr.mri.reference import GUIDED_SIDE, gain_over
from unfoldr.mri.slice_grappa import Separated, bands_of
from unfoldr.mri.stack import Stack, calibrate_stack

_QUIET = 0.006  # With more noise than this, the network's prior wins.
_COILS_PER_RATE = 6
_GUESS_SHARE = 0.2  # More would harm a scan whose reference has another contrast.


@dataclass(frozen=True)
class Auto:
    """A `Reconstructor` for any scan with a calibration region, a reference scan or maps."""

    network: UnrolledAdmm
    merger: Merger
    uncertainty: bool = False

    def __call__(self, kspace: KSpace) -> Reconstruction:
        run = run_of(kspace)
        if run and run.mean is not None and not self.uncertainty and _unfolds_well(kspace):
            return self._steady(run, kspace)
        return self._alone(kspace)

    def together(self, planes: Sequence[KSpace]) -> list[Reconstruction]:
        """The `planes` of a stack, which are related as their `joint` says."""
        stack = calibrate_stack(planes, planes[0].joint)
        filled = self._filled(stack, [each.scan for each in stack.planes])
        results = [each.restored(own) for each, own in zip(stack.planes, filled, strict=True)]
        if not self.uncertainty:
            return results
        white, noise = stack.planes[0].white, min(stack.planes[0].deviation, 1)
        unit = torch.eye(white.kspace.coils, device=white.forward.device) * noise
        scans = [rescanned(each.scan, filled[at], unit, at) for at, each in enumerate(stack.planes)]
        for at, again in enumerate(self._filled(stack, scans)):
            old, new = (Reconstruction(mix(white.backward, r.kspace)) for r in (filled[at], again))
            error = error_map(old, new, white.deviation * noise, planes[at].sampling.missing_share)
            error = error.hypot(smooth_doubt(stack.planes[at], filled[at]))
            results[at] = replace(results[at], uncertainty=error)
        return results

    def _alone(self, kspace: KSpace) -> Reconstruction:
        if kspace.bands:
            return separated(self.network.to(kspace.samples.device), kspace, self.uncertainty)
        return self.together([kspace])[0]

    def _steady(self, run: Run, kspace: KSpace) -> Reconstruction:
        """``G y + g (auto(m) − G m)``, for GRAPPA or slice-GRAPPA G, the run's mean m and a gain g.

        That is linear in the frame y. A learned prior would shrink a faint activation, and hand a
        part of it to the other bands.
        """
        mean = replace(kspace, samples=run.mean.to(kspace.samples))

        def find_errors() -> list[Tensor]:
            pairs = zip(bands_of(self._alone(mean)), bands_of(grappa(mean)), strict=True)
            return [better.kspace - linear.kspace for better, linear in pairs]

        gain = best_gain(mean.samples, kspace.samples)
        pairs = zip(bands_of(grappa(kspace)), run.once("errors", find_errors), strict=True)
        bands = [replace(band, kspace=band.kspace + gain * error) for band, error in pairs]
        return Separated.of(bands) if kspace.bands else bands[0]

    def _filled(self, stack: Stack, scans: Sequence[KSpace]) -> list[Reconstruction]:
        results = stack.solved(scans, self.network.to(scans[0].samples.device))
        return list(map(self._merged, stack.planes, stack.levels, scans, results))

    def _merged(
        self, calibration: Calibration, level: float, scan: KSpace, result: Reconstruction
    ) -> Reconstruction:
        result = _with_guess(calibration, scan, result)
        if not worth_merging(scan, level):
            return result
        estimates = beside_grappa(calibration, scan, result, level)
        merged = self.merger.to(scan.samples.device)(estimates)
        return replace(result, kspace=scan.completed(calibration.grid.kspace(merged)))


def _with_guess(calibration: Calibration, scan: KSpace, result: Reconstruction) -> Reconstruction:
    """A reference's guess errs apart from the network in smooth patterns, so a mix errs less.

    The guess is a little too dark, the more so in a weak echo, so the result keeps its own gain.
    """
    own, guess = calibration.white.original, calibration.guess
    if guess is None or own.reference is None or own.maps is not None or own.effects:
        return result
    other, ours = (at_most(k, GUIDED_SIDE) for k in (calibration.grid.kspace(guess), result.kspace))
    change = fft(low_resolution(other - best_gain(ours, other) * ours, scan.shape))
    return replace(result, kspace=scan.completed(result.kspace + _GUESS_SHARE * change))


def _unfolds_well(scan: KSpace) -> bool:
    """Whether the coils alone fill its gaps, with little more noise than the network leaves."""
    rate = 1 / max(Cartesian.of(scan.mask).outer_density, 1e-3)
    unfolds = rate <= min(scan.coils / 2, max(1 / DENSE, scan.coils / _COILS_PER_RATE))
    return bool(scan.bands) or (has_acs(scan) and (unfolds or scan.acceleration == 1))


def grappa_applies(scan: KSpace) -> bool:
    """Whether it has a calibration region, several coils, and gaps between its samples."""
    calibrated = has_acs(scan)
    return calibrated and scan.coils > 1 and Cartesian.of(scan.mask).acceleration > 1


def worth_merging(scan: KSpace, level: float) -> bool:
    """Whether GRAPPA may repay its time, for bright tissue at this `level` over the noise.

    It does where the maps limit the result: in a quiet scan, and at a low rate when a ghost in the
    ACS has given two aliased places the same maps. On a small ACS, GRAPPA errs more than that.
    """
    if scan.effects or not grappa_applies(scan) or not scan.samples.any():
        return False
    dense = Cartesian.of(scan.mask).outer_density > DENSE and has_acs(scan, OWN_ACS)
    return dense or _is_quiet(scan, level)


def _is_quiet(scan: KSpace, level: float) -> bool:
    """GRAPPA's kernels are no better than a reference scan, so that must be quiet too."""
    if scan.reference is not None:
        level /= max(1.0, float(gain_over(scan.samples.detach(), scan.mask, scan.reference)))
    return level * _QUIET > 1


def beside_grappa(
    calibration: Calibration, scan: KSpace, result: Reconstruction, level: float
) -> Estimates:
    """The network's `result` beside GRAPPA's, which takes from it what must be extrapolated.

    It takes the centre too. That is so bright that a slight error of a kernel makes a false patch.
    """
    grid, gaps = calibration.grid, Cartesian.of(scan.mask)
    assert isinstance(result.floor, Tensor)
    linear, expected = grappa_with_error(replace(scan, sampling=gaps))
    centre = resize(np.ones((USUAL_ACS, USUAL_ACS), bool), scan.shape)
    filled = like(gaps.missing & ~centre, scan.samples)
    other = torch.where(filled, linear.kspace, result.kspace)
    if not _is_quiet(scan, level):  # In a quiet scan, errors are too small for this check.
        expected = expected.maximum(lost_power(other, scan.mask, filled))
    own, other, expected, mask = map(grid.cut, (result.kspace, other, expected, scan.mask))
    return Estimates.of(
        own, other, grid.power_in(result.floor**2), expected, mask, calibration.maps
    )
