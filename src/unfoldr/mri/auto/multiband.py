"""The default method on a multiband scan: the network on all bands, merged with slice-GRAPPA."""

from dataclasses import replace
from typing import cast

import torch

from unfoldr.core.filters import blur, total_power
from unfoldr.mri.auto.uncertainty import error_map
from unfoldr.mri.conditioning import Whitened, mix
from unfoldr.mri.data.bands import Bands
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.multiband import solved_together
from unfoldr.mri.problem import ProblemSolver
from unfoldr.mri.slice_grappa import Separated

# The network can avoid slice-GRAPPA's expected error in so many coils. The rest is lost noise.
_AVOIDABLE = 3
# Each method's weight in the floor's power. Overlapping bands make both read the noise too high.
_FLOORS = 0.25, 0.6


def separated(network: ProblemSolver, kspace: KSpace, uncertainty: bool = False) -> Separated:
    """Where the two differ by more than slice-GRAPPA is expected to err, the network has erred."""
    group, own, linear = solved_together(network, kspace)
    change, extent = torch.zeros_like(own.kspace), kspace.sampling.extent
    change[:, :, *extent] = (linear.kspace - own.kspace)[:, :, *extent]  # It does not extrapolate.
    disagreement = blur(total_power(change.detach()), 2.0) + 1e-9
    avoidable = blur(group.kernels.error, 2.0) * min(_AVOIDABLE / len(change), 0.5)
    share = (1 - avoidable / disagreement).clamp_min(0)
    floor = (_FLOORS[0] * own.floor**2 + _FLOORS[1] * linear.floor**2) ** 0.5
    result = group.restored(Reconstruction(own.kspace + share * change, floor))
    if not uncertainty:
        return result
    again = separated(network, _rescanned(kspace, result, group.white))
    deviation = group.white.deviation / len(result.bands) ** 0.5
    missing = 1 - (1 - kspace.sampling.missing_share) / len(result.bands)
    bands = [
        replace(first, uncertainty=error_map(first, second, deviation, missing))
        for first, second in zip(result.bands, again.bands, strict=True)
    ]
    return Separated.of(bands)


@torch.no_grad()
def _rescanned(kspace: KSpace, result: Separated, white: Whitened) -> KSpace:
    """With fresh noise, on other lines, and with the bands added in other phases."""
    bands = cast(Bands, kspace.bands)
    turns = torch.arange(len(bands)) * (len(bands) // 2) / len(bands)
    phases = bands.phases * torch.exp(2j * torch.pi * turns)[:, None].numpy()
    bands, generator = Bands(bands.references, phases), torch.Generator().manual_seed(0)
    noise = torch.randn(white.kspace.samples.shape, dtype=torch.complex64, generator=generator)
    samples = bands.summed(torch.stack([each.kspace for each in result.bands], 1))
    samples = samples + mix(white.backward, noise.to(samples.device))
    return replace(kspace.scanned(samples, kspace.sampling.moved()), bands=bands, run=None)
