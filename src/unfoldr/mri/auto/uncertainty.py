"""The expected error of a reconstruction, by a parametric bootstrap.

The completed k-space is taken for the truth and scanned again, with fresh noise, through the same
mask moved onto the samples that were filled in. Where the method then fails to find its own result
again, it is likely to have erred the first time. That takes in aliasing, noise amplification and
detail that the prior cannot vouch for.
"""

import itertools
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from unfoldr.core.filters import blur
from unfoldr.mri.conditioning import mix
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.sampling import line_axis

REPEATS = 3

_GAIN = 1.15  # A result is a little smoother than the truth, and so easier to find again.


@torch.no_grad()
def rescanned(
    kspace: KSpace, result: Reconstruction, repeat: int, mixing: Tensor, seed: int = 0
) -> KSpace:
    """The `result` for `kspace`, scanned again. `mixing` turns unit white noise into the scan's."""
    generator, mask = (
        torch.Generator().manual_seed(seed * REPEATS + repeat),
        moved_mask(kspace, repeat),
    )
    shape = mixing.shape[1], *mask.shape
    white = torch.randn(shape, dtype=torch.complex64, generator=generator, device="cpu")
    samples = kspace.completed(result.kspace + mix(mixing, white.to(mask.device))) * mask
    return replace(kspace, samples=samples, sampling=replace(kspace.sampling, mask=mask))


@torch.no_grad()
def error_map(
    result: Reconstruction, repeats: Iterable[Reconstruction], deviation: float, missing: Tensor
) -> Tensor:
    """The RMS error ``(y, x)`` to expect of the picture, for samples with noise of `deviation`."""
    first, *others = (
        Reconstruction(each.kspace / deviation).magnitude() for each in (result, *repeats)
    )
    scatter = blur((torch.stack(others) - first).square().mean(0), 1.5)
    # No method can know the noise of the missing samples; half of it shows in a magnitude.
    return deviation * (_GAIN**2 * scatter + missing.float().mean() / 2).sqrt()


def moved_mask(kspace: KSpace, repeat: int) -> Tensor:
    """The shift of the mask that shares the least with it and earlier repeats. The centre stays."""
    extent = kspace.sampling.extent
    inner = kspace.mask[extent]
    steps = ([0] if line_axis(inner) == 1 - axis else range(-3, 4) for axis in (0, 1))
    shifts = sorted(itertools.product(*steps), key=lambda s: abs(s[0]) + abs(s[1]))
    covered, candidates = (
        REPEATS * blur(inner.float(), 0.6),
        [inner.roll(s, (0, 1)) for s in shifts],
    )
    for _ in range(repeat + 1):
        moved = min(candidates, key=lambda mask: float(covered[mask].sum()))
        covered = covered + moved
    mask = torch.zeros_like(kspace.mask)
    mask[extent], mask[kspace.sampling.calibration] = moved, True
    return mask
