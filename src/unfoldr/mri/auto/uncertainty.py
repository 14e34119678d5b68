"""The expected error of a reconstruction, by a parametric bootstrap.

The completed k-space is taken for the truth and scanned again, with fresh noise, through the same
mask moved onto the samples that were filled in, or the trajectory rotated. Where the method then
fails to find its own result again, it is likely to have erred the first time. That takes in
aliasing, noise amplification and detail that the prior cannot vouch for.
"""

import torch
from torch import Tensor

from unfoldr.core.filters import blur
from unfoldr.mri.conditioning import mix
from unfoldr.mri.data.kspace import KSpace, Reconstruction

_GAIN = 1.15  # A result is a little smoother than the truth, and so easier to find again.


@torch.no_grad()
def rescanned(kspace: KSpace, result: Reconstruction, mixing: Tensor, seed: int = 0) -> KSpace:
    """The `result` for `kspace`, scanned again. `mixing` turns unit white noise into the scan's."""
    generator, shape = torch.Generator().manual_seed(seed), (mixing.shape[1], *kspace.shape)
    white = torch.randn(shape, dtype=torch.complex64, generator=generator, device="cpu")
    noisy = result.kspace + mix(mixing, white.to(result.kspace.device))
    return kspace.scanned(kspace.completed(noisy), kspace.sampling.moved())


@torch.no_grad()
def error_map(
    result: Reconstruction, repeat: Reconstruction, deviation: float, missing: float
) -> Tensor:
    """The RMS error ``(y, x)`` to expect of the image, for samples with noise of `deviation`."""
    first, second = (Reconstruction(r.kspace / deviation).magnitude() for r in (result, repeat))
    scatter = blur((second - first).square(), 2.5)
    # No method can know the noise of the missing samples; half of it shows in a magnitude.
    return deviation * (_GAIN**2 * scatter + missing / 2).sqrt()
