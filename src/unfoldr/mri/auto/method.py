"""The default method: the unfolded network, merged with GRAPPA where that is the better guess."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unfoldr.core.filters import blur, power
from unfoldr.core.fourier import fft, ifft
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.auto.uncertainty import REPEATS, error_map, rescanned
from unfoldr.mri.conditioning import mix, whiten
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.encoding import pose
from unfoldr.mri.grappa import grappa_with_error

_QUIET = 0.004  # With more noise than this, the network's prior wins.
_OPTIMISM = 4.0  # GRAPPA's true squared error over what its fit predicts, on real scans.
_DENSE = 0.3  # Every third line, or more.
_GROSS = 4 * _OPTIMISM  # Twice GRAPPA's true error, squared.


@dataclass(frozen=True)
class Auto:
    """A `Reconstructor` for any scan with a calibration region."""

    network: UnrolledAdmm
    uncertainty: bool = False
    attention: bool = True

    def __call__(self, kspace: KSpace) -> Reconstruction:
        white = whiten(kspace)
        filled = self._fill(white.kspace)
        result = white.restore(filled)
        if not self.uncertainty:
            return result
        unit = torch.eye(white.kspace.coils, device=kspace.samples.device)

        def again(repeat: int) -> Reconstruction:
            scan = rescanned(white.kspace, filled, repeat, unit)
            return Reconstruction(mix(white.backward, scan.completed(self._fill(scan).kspace)))

        first = Reconstruction(mix(white.backward, white.kspace.completed(filled.kspace)))
        repeats, missing = map(again, range(REPEATS)), kspace.sampling.missing
        return replace(result, uncertainty=error_map(first, repeats, white.deviation, missing))

    def _fill(self, white: KSpace) -> Reconstruction:
        problem, frame = pose(white)
        result = frame.outward(*self.network.to(white.samples.device)(problem, self.attention))
        quiet, dense = bool(problem.noise < _QUIET), _outer_density(white) > _DENSE
        if not quiet and not dense:
            return result
        other, expected = grappa_with_error(white)
        samples = white.completed(result.kspace)
        if quiet:
            samples = _merged(samples, other.kspace, expected)
        if dense:
            samples = _overruled(samples, other.kspace, expected)
        return replace(result, kspace=samples)


def _outer_density(kspace: KSpace) -> float:
    """The share of the samples outside the calibration region that were measured."""
    measured = kspace.mask.sum() - kspace.mask[kspace.sampling.calibration].sum()
    return float(measured / (measured + kspace.sampling.missing.sum()).clamp_min(1))


def _merged(own: Tensor, other: Tensor, expected: Tensor) -> Tensor:
    """Where there is almost no noise, the limit is what two sets of maps can express.

    GRAPPA has no such limit. If the two estimates err independently, the square of their
    difference is the sum of their squared errors, and GRAPPA's own fit tells its part of that.
    """
    disagreement = blur(power((other - own).detach()).sum(0), 6.0) + 1e-9
    expected = _OPTIMISM * blur(expected, 6.0)
    # Its prediction is too rough to follow locally unless GRAPPA is also ahead on the whole.
    trust = ((1 - expected.sum() / disagreement.sum()) / 0.6).clamp(0, 1)
    return own + trust * (1 - expected / disagreement).clamp_min(0) * (other - own)


def _overruled(own: Tensor, other: Tensor, expected: Tensor) -> Tensor:
    """At low rates GRAPPA makes no gross errors, so it wins wherever the pictures differ grossly.

    That happens when a ghost in the calibration region gives two aliased places the same maps.
    """
    difference = ifft(other - own)
    disagreement = blur(power(difference.detach()).sum(0), 2.0) + 1e-9
    return own + fft(difference * (1 - _GROSS * expected.mean() / disagreement).clamp_min(0))
