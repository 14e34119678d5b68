"""The default method: the unfolded network, merged with GRAPPA where that is the better guess."""

from dataclasses import dataclass, replace

from unfoldr.core.filters import blur, power
from unfoldr.mri.encoding import pose
from unfoldr.mri.grappa import grappa_with_error
from unfoldr.mri.kspace import KSpace, Reconstruction
from unfoldr.mri.unfolded import Unfolded

_QUIET = 0.004  # With more noise than this, the network's prior always wins.
_OPTIMISM = 4.0  # GRAPPA's true squared error over what its fit predicts, on real scans.


@dataclass(frozen=True)
class Default:
    """A `Reconstructor` for k-space whose noise is white with unit variance."""

    network: Unfolded
    uncertainty: bool = False
    attention: bool = True

    def __call__(self, kspace: KSpace) -> Reconstruction:
        problem, frame = pose(kspace)
        network = self.network.to(kspace.samples.device)
        estimate = network(problem, self.attention)
        error = network.error(problem, estimate) if self.uncertainty else None
        result = frame.outward(estimate.images, estimate.floor, error)
        return _with_grappa(result, kspace) if problem.noise < _QUIET else result


def _with_grappa(result: Reconstruction, kspace: KSpace) -> Reconstruction:
    """Where there is almost no noise, the limit is what two sets of maps can express.

    GRAPPA has no such limit. If the two estimates err independently, the square of their
    difference is the sum of their squared errors, and GRAPPA's own fit tells its part of that.
    """
    other, expected = grappa_with_error(kspace)
    difference = (other.kspace - result.kspace) * kspace.sampling.missing
    disagreement = blur(power(difference.detach()).sum(0), 6.0) + 1e-9
    expected = _OPTIMISM * blur(expected, 6.0)
    # Its prediction is too rough to follow locally unless GRAPPA is also ahead on the whole.
    trust = ((1 - expected.sum() / disagreement.sum()) / 0.6).clamp(0, 1)
    kept = 1 - trust * (1 - expected / disagreement).clamp_min(0)
    merged = replace(result, kspace=result.kspace + (1 - kept) * difference)
    if result.uncertainty is None:
        return merged
    left = (kept * disagreement).sum() / disagreement.sum()
    return replace(merged, uncertainty=result.uncertainty * left.sqrt())
