"""The default method: the unfolded network, merged with GRAPPA where that is the better guess."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unfoldr.core.filters import blur, power, total_power
from unfoldr.core.fourier import fft, ifft
from unfoldr.mri.acs import SMALLEST_CENTRE
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.auto.uncertainty import error_map, moved_mask, rescanned
from unfoldr.mri.calibration import Calibration, calibrate
from unfoldr.mri.conditioning import mix
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.sampling import DENSE, Sampling
from unfoldr.mri.grappa import grappa_with_error

_QUIET = 0.004  # With more noise than this, the network's prior wins.
_OPTIMISM = 4.0  # GRAPPA's true squared error over what its fit predicts, on real scans.
_REFUTED = 0.15  # With less of a share by recall, GRAPPA has overfitted its calibration region.
_LEAST_SHARE = 0.1  # The two err apart, so a little of even the worse one helps.
_REGION = 6.0  # Samples over which errors are averaged.
_GROSS = 4 * _OPTIMISM  # Twice GRAPPA's true error, squared.


@dataclass(frozen=True)
class Auto:
    """A `Reconstructor` for any scan with a calibration region, a reference scan or maps."""

    network: UnrolledAdmm
    uncertainty: bool = False

    def __call__(self, kspace: KSpace) -> Reconstruction:
        calibration = calibrate(kspace)
        white, scan = calibration.white, calibration.scan
        filled = self._fill(calibration, scan)
        result = white.restore(filled)
        if not self.uncertainty:
            return result
        unit = torch.eye(scan.coils, device=kspace.samples.device) * min(calibration.deviation, 1)
        again = self._fill(calibration, rescanned(scan, filled, unit))
        first, second = (Reconstruction(mix(white.backward, r.kspace)) for r in (filled, again))
        deviation = white.deviation * min(calibration.deviation, 1)
        return replace(
            result, uncertainty=error_map(first, second, deviation, kspace.missing_share)
        )

    def _fill(self, calibration: Calibration, scan: KSpace) -> Reconstruction:
        network = self.network.to(scan.samples.device)
        result = calibration.solved(scan, network)
        if min(scan.calibration_shape) < SMALLEST_CENTRE:
            return result
        scan = replace(scan, sampling=Sampling.of(scan.mask))  # GRAPPA does not extrapolate.
        quiet, dense = calibration.scale * _QUIET > 1, scan.sampling.outer_density > DENSE
        if (not quiet and not dense) or scan.acceleration == 1:
            return result
        samples, (other, expected) = result.kspace, grappa_with_error(scan)
        other = replace(other, kspace=torch.where(other.kspace == 0, samples, other.kspace))
        if quiet:  # The limit is then what two sets of maps can express, and GRAPPA has none.
            share = _share(scan, samples, other.kspace, expected).clamp_min(_LEAST_SHARE)
            samples = samples + share * (other.kspace - samples)
        if dense:
            samples = _overruled(samples, other.kspace, expected)
        return replace(result, kspace=samples)


@torch.no_grad()
def _share(scan: KSpace, own: Tensor, other: Tensor, expected: Tensor) -> Tensor:
    """GRAPPA's share ``(ky, kx)``, by two kinds of evidence."""
    recall, disagreement = _by_recall(scan, own, other), total_power(other - own)
    if (recall * disagreement).sum() < _REFUTED * disagreement.sum():
        return torch.zeros_like(recall)
    share = _by_fit(disagreement, expected)
    # On masks that are not lines, recall flatters GRAPPA.
    return share if scan.sampling.skipped_axis is None else share.maximum(recall)


def _by_fit(disagreement: Tensor, expected: Tensor) -> Tensor:
    """GRAPPA's share ``(ky, kx)``, by the error that its fit leads one to expect.

    If the two estimates err independently, the square of their difference is the sum of their
    squared errors.
    """
    disagreement = blur(disagreement, _REGION) + 1e-9
    expected = _OPTIMISM * blur(expected, _REGION)
    # Its prediction is too rough to follow locally unless GRAPPA is also ahead on the whole.
    trust = ((1 - expected.sum() / disagreement.sum()) / 0.6).clamp(0, 1)
    return trust * (1 - expected / disagreement).clamp_min(0)


def _by_recall(scan: KSpace, own: Tensor, other: Tensor) -> Tensor:
    """GRAPPA's share in the blend whose filled-in samples best predict the measured ones again."""
    sampling, block = (
        Sampling(moved_mask(scan), scan.sampling.extent),
        scan.calibration(SMALLEST_CENTRE),
    )
    first, second = (
        (grappa_with_error(KSpace(each * sampling.mask, sampling, block))[0].kspace - scan.samples)
        * scan.mask
        for each in (own, other)
    )
    change = first - second
    gain, size = (
        blur(each.sum(0), _REGION) for each in ((first.conj() * change).real, power(change))
    )
    return (gain / (size + 1e-9)).clamp(0, 1)


def _overruled(own: Tensor, other: Tensor, expected: Tensor) -> Tensor:
    """At low rates GRAPPA makes no gross errors, so it wins wherever the pictures differ grossly.

    That happens when a ghost in the calibration region gives two aliased places the same maps.
    """
    difference = ifft(other - own)
    disagreement = blur(total_power(difference.detach()), 2.0) + 1e-9
    return own + fft(difference * (1 - _GROSS * expected.mean() / disagreement).clamp_min(0))
