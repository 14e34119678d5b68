"""The expected error of a reconstruction, by a parametric bootstrap.

The completed k-space is taken for the truth and scanned again, with fresh noise, through the same
mask moved onto the samples that were filled in. Where the method then fails to find its own result
again, it is likely to have erred the first time. That takes in aliasing, noise amplification and
detail that the prior cannot vouch for.
"""

import itertools
from dataclasses import replace

import torch
from torch import Tensor

from unfoldr.core.filters import blur
from unfoldr.mri.conditioning import Whitened, mix
from unfoldr.mri.kspace import KSpace, Reconstruction, Reconstructor

_REPEATS = 3
_GAIN = 1.15  # A result is a little smoother than the truth, and so easier to find again.


@torch.no_grad()
def expected_error(fill: Reconstructor, white: Whitened, result: Reconstruction) -> Tensor:
    """The RMS error ``(y, x)`` to expect of the picture, where `fill` gave `result` for `white`."""
    kspace, generator = white.kspace, torch.Generator().manual_seed(0)
    deviation = (white.noise_power / white.original.coils) ** 0.5

    def picture(scan: KSpace, filled: Reconstruction) -> Tensor:
        samples = mix(white.backward / deviation, scan.completed(filled.kspace))
        return Reconstruction(samples).magnitude()

    first, squares = picture(kspace, result), []
    for mask in _moved_masks(kspace):
        noise = torch.randn(result.kspace.shape, dtype=torch.complex64, generator=generator)
        samples = kspace.completed(result.kspace + noise.to(mask.device)) * mask
        again = replace(kspace, samples=samples, sampling=replace(kspace.sampling, mask=mask))
        squares.append((picture(again, fill(again)) - first).square())
    # No method can know the noise of the missing samples; half of it shows in a magnitude.
    unknowable = kspace.sampling.missing.float().mean() / 2
    return deviation * (_GAIN**2 * blur(torch.stack(squares).mean(0), 1.5) + unknowable).sqrt()


def _moved_masks(kspace: KSpace) -> list[Tensor]:
    """The shifts of the mask that share the least with it and with each other. The centre stays."""
    extent = kspace.sampling.extent
    inner = kspace.mask[extent]
    shifts = sorted(itertools.product(range(-3, 4), repeat=2), key=lambda s: abs(s[0]) + abs(s[1]))
    covered, masks = _REPEATS * blur(inner.float(), 0.6), []
    for _ in range(_REPEATS):
        moved = min(
            (inner.roll(shift, (0, 1)) for shift in shifts), key=lambda m: float(covered[m].sum())
        )
        covered = covered + moved
        mask = torch.zeros_like(kspace.mask)
        mask[extent], mask[kspace.sampling.calibration] = moved, True
        masks.append(mask)
    return masks
