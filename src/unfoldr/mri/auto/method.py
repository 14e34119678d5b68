"""The default method: the unfolded network, merged with GRAPPA where that may help."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unfoldr.core.arrays import like
from unfoldr.core.filters import blur, total_power
from unfoldr.core.fourier import fft, ifft
from unfoldr.errors import UnfoldrError
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.auto.merger import Estimates, Merger
from unfoldr.mri.auto.multiband import separated
from unfoldr.mri.auto.uncertainty import error_map, rescanned
from unfoldr.mri.calibration import Calibration, calibrate
from unfoldr.mri.conditioning import mix, whiten
from unfoldr.mri.data.cartesian import DENSE, Cartesian
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.layout import has_acs
from unfoldr.mri.data.run import Run, run_of
from unfoldr.mri.grappa import grappa_with_error

_QUIET = 0.006  # With more noise than this, the network's prior wins.
_COILS_PER_RATE = 6
_GROSS = 16.0  # Twice GRAPPA's true error, squared, over what its fit predicts.


@dataclass(frozen=True)
class Auto:
    """A `Reconstructor` for any scan with a calibration region, a reference scan or maps."""

    network: UnrolledAdmm
    merger: Merger
    uncertainty: bool = False

    def __call__(self, kspace: KSpace) -> Reconstruction:
        if kspace.bands:
            return separated(self.network.to(kspace.samples.device), kspace, self.uncertainty)
        if self.uncertainty and kspace.effects:
            raise UnfoldrError(
                "The uncertainty map moves the samples, and the scan's effects are tied to them.",
                "Use unfoldr.solve with uncertainty=True.",
            )
        run = run_of(kspace)
        if run and run.mean is not None and not self.uncertainty and _unfolds_well(kspace):
            return self._steady(run, kspace)
        calibration = calibrate(kspace)
        white, scan = calibration.white, calibration.scan
        filled = self._fill(calibration, scan)
        result = calibration.restored(filled)
        if not self.uncertainty:
            return result
        unit = torch.eye(scan.coils, device=kspace.samples.device) * min(calibration.deviation, 1)
        again = self._fill(calibration, rescanned(scan, filled, unit))
        first, second = (Reconstruction(mix(white.backward, r.kspace)) for r in (filled, again))
        deviation = white.deviation * min(calibration.deviation, 1)
        return replace(
            result, uncertainty=error_map(first, second, deviation, kspace.sampling.missing_share)
        )

    def _steady(self, run: Run, kspace: KSpace) -> Reconstruction:
        """GRAPPA, less its error on the run's mean, which the network shows.

        That is linear in the frame. A learned prior would shrink a faint activation.
        """
        white, mean = whiten(kspace), replace(kspace, samples=run.mean.to(kspace.samples))

        def find_error() -> Tensor:
            calibration = calibrate(mean)
            scan = calibration.scan
            return self._fill(calibration, scan).kspace - grappa_with_error(scan)[0].kspace

        # The whitened mean has no extreme scale, and its strongest coil tells a gain.
        seen = run.once("mean", lambda: whiten(mean).kspace.samples[0].flatten())
        gain = torch.vdot(seen, white.kspace.samples[0].flatten()) / torch.vdot(seen, seen)
        linear = grappa_with_error(white.kspace)[0]
        better = linear.kspace + gain * run.once("error", find_error)
        return white.restore(replace(linear, kspace=better))

    def _fill(self, calibration: Calibration, scan: KSpace) -> Reconstruction:
        device = scan.samples.device
        result = calibration.solved(scan, self.network.to(device))
        if scan.effects or not grappa_applies(scan):
            return result
        if calibration.scale * _QUIET > 1:
            merged = self.merger.to(device)(beside_grappa(calibration, scan, result))
            return replace(result, kspace=scan.completed(calibration.grid.kspace(merged)))
        if Cartesian.of(scan.mask).outer_density > DENSE:
            return replace(
                result, kspace=_without_gross_errors(result.kspace, *_by_grappa(scan, result))
            )
        return result


def _unfolds_well(scan: KSpace) -> bool:
    """Whether the coils alone fill its gaps, with little more noise than the network leaves."""
    rate = 1 / max(Cartesian.of(scan.mask).outer_density, 1e-3)
    unfolds = rate <= min(scan.coils / 2, max(1 / DENSE, scan.coils / _COILS_PER_RATE))
    return has_acs(scan) and (unfolds or scan.acceleration == 1)


def grappa_applies(scan: KSpace) -> bool:
    """Whether it has a calibration region, several coils, and gaps between its samples."""
    calibrated = has_acs(scan)
    return calibrated and scan.coils > 1 and Cartesian.of(scan.mask).acceleration > 1


def beside_grappa(calibration: Calibration, scan: KSpace, result: Reconstruction) -> Estimates:
    """The network's `result` beside GRAPPA's."""
    grid = calibration.grid
    assert isinstance(result.floor, Tensor)
    own, other, expected, mask = map(
        grid.cut, (result.kspace, *_by_grappa(scan, result), scan.mask)
    )
    return Estimates.of(
        own, other, grid.power_in(result.floor**2), expected, mask, calibration.maps
    )


def _by_grappa(scan: KSpace, result: Reconstruction) -> tuple[Tensor, Tensor]:
    """Its k-space and its expected error. It does not extrapolate, and takes that from `result`."""
    gaps = Cartesian.of(scan.mask)
    other, expected = grappa_with_error(replace(scan, sampling=gaps))
    return torch.where(like(gaps.missing, scan.samples), other.kspace, result.kspace), expected


def _without_gross_errors(own: Tensor, other: Tensor, expected: Tensor) -> Tensor:
    """At low rates GRAPPA makes no gross errors, so it wins wherever the images differ grossly.

    That happens when a ghost in the calibration region gives two aliased places the same maps.
    """
    difference = ifft(other - own)
    disagreement = blur(total_power(difference.detach()), 2.0) + 1e-9
    return own + fft(difference * (1 - _GROSS * expected.mean() / disagreement).clamp_min(0))
