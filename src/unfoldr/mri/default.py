"""The default method: the unfolded network, merged with GRAPPA where that is the better guess."""

from dataclasses import dataclass, replace

from unfoldr.core.filters import blur, power
from unfoldr.mri.conditioning import whiten
from unfoldr.mri.encoding import pose
from unfoldr.mri.grappa import grappa_with_error
from unfoldr.mri.kspace import KSpace, Reconstruction
from unfoldr.mri.uncertainty import expected_error
from unfoldr.mri.unfolded import Unfolded

_QUIET = 0.004  # With more noise than this, the network's prior wins.
_OPTIMISM = 4.0  # GRAPPA's true squared error over what its fit predicts, on real scans.


@dataclass(frozen=True)
class Default:
    """A `Reconstructor` for any scan with a calibration region."""

    network: Unfolded
    uncertainty: bool = False
    attention: bool = True

    def __call__(self, kspace: KSpace) -> Reconstruction:
        white = whiten(kspace)
        result = self._fill(white.kspace)
        error = expected_error(self._fill, white, result) if self.uncertainty else None
        return replace(white.restore(result), uncertainty=error)

    def _fill(self, white: KSpace) -> Reconstruction:
        problem, frame = pose(white)
        result = frame.outward(*self.network.to(white.samples.device)(problem, self.attention))
        return _with_grappa(result, white) if problem.noise < _QUIET else result


def _with_grappa(result: Reconstruction, white: KSpace) -> Reconstruction:
    """Where there is almost no noise, the limit is what two sets of maps can express.

    GRAPPA has no such limit. If the two estimates err independently, the square of their
    difference is the sum of their squared errors, and GRAPPA's own fit tells its part of that.
    """
    other, expected = grappa_with_error(white)
    own = white.completed(result.kspace)
    disagreement = blur(power((other.kspace - own).detach()).sum(0), 6.0) + 1e-9
    expected = _OPTIMISM * blur(expected, 6.0)
    # Its prediction is too rough to follow locally unless GRAPPA is also ahead on the whole.
    trust = ((1 - expected.sum() / disagreement.sum()) / 0.6).clamp(0, 1)
    share = trust * (1 - expected / disagreement).clamp_min(0)
    return replace(result, kspace=own + share * (other.kspace - own))
