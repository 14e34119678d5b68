"""The expected error of a reconstruction, by a parametric bootstrap.

The completed k-space is taken for the truth and scanned again, with fresh noise, through the same
mask moved onto the samples that were filled in, or the trajectory rotated. Where the method then
fails to find its own result again, it is likely to have erred the first time. That takes in
aliasing, noise amplification and detail that the prior cannot vouch for.
"""

import itertools
import math
from dataclasses import replace

import torch
from torch import Tensor

from unfoldr.core.filters import blur
from unfoldr.mri.conditioning import mix
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.sampling import Sampling, line_axis
from unfoldr.mri.noncartesian.delays import spoke_steps
from unfoldr.mri.noncartesian.shots import Shots, sampled_along

_GAIN = 1.15  # A result is a little smoother than the truth, and so easier to find again.


@torch.no_grad()
def rescanned(kspace: KSpace, result: Reconstruction, mixing: Tensor, seed: int = 0) -> KSpace:
    """The `result` for `kspace`, scanned again. `mixing` turns unit white noise into the scan's."""
    generator, shape = torch.Generator().manual_seed(seed), (mixing.shape[1], *kspace.shape)
    white = torch.randn(shape, dtype=torch.complex64, generator=generator, device="cpu")
    noisy = result.kspace + mix(mixing, white.to(result.kspace.device))
    if isinstance(kspace, Shots):
        return kspace.holding(sampled_along(noisy, _rotated(kspace)))
    sampling = _flipped(replace(kspace.sampling, mask=_moved_mask(kspace)))
    return replace(kspace, samples=kspace.completed(noisy) * sampling.mask, sampling=sampling)


@torch.no_grad()
def error_map(
    result: Reconstruction, repeat: Reconstruction, deviation: float, missing: float
) -> Tensor:
    """The RMS error ``(y, x)`` to expect of the picture, for samples with noise of `deviation`."""
    first, second = (Reconstruction(r.kspace / deviation).magnitude() for r in (result, repeat))
    scatter = blur((second - first).square(), 2.5)
    # No method can know the noise of the missing samples; half of it shows in a magnitude.
    return deviation * (_GAIN**2 * scatter + missing / 2).sqrt()


def _flipped(sampling: Sampling) -> Sampling:
    """Partial Fourier from the other side, which was filled in."""
    mask, extent = sampling.mask, list(sampling.extent)
    for axis, whole in enumerate(sampling.target or sampling.extent):
        if whole != (part := extent[axis]):
            shift = whole.start + whole.stop - mask.shape[axis]
            mask = mask.flip(axis).roll(shift, axis)
            extent[axis] = slice(
                whole.start + whole.stop - part.stop, whole.start + whole.stop - part.start
            )
    return replace(sampling, mask=mask, extent=(extent[0], extent[1]))


def _rotated(scan: Shots) -> Tensor:
    """The trajectory, turned by half the gap between its shots."""
    used, sides = scan.trajectory[scan.mask.any(1)], scan.trajectory.new_tensor(scan.matrix)
    angle = math.pi / (2 * len(used)) * (1 + (spoke_steps(used) is None))
    cosine, sine = math.cos(angle), math.sin(angle)
    return used / sides @ used.new_tensor([[cosine, -sine], [sine, cosine]]) * sides


def _moved_mask(kspace: KSpace) -> Tensor:
    """The shift of the mask that lies farthest from it. The centre stays."""
    extent = kspace.sampling.extent
    inner = kspace.mask[extent]
    steps = ([0] if line_axis(inner) == 1 - axis else range(-3, 4) for axis in (0, 1))
    shifts = sorted(itertools.product(*steps), key=lambda s: abs(s[0]) + abs(s[1]))
    covered, mask = blur(inner.float(), 0.6), torch.zeros_like(kspace.mask)
    mask[extent] = min((inner.roll(s, (0, 1)) for s in shifts), key=lambda m: (covered * m).sum())
    mask[kspace.sampling.calibration] = True
    return mask
