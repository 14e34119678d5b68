"""The noise power across an image, from what an estimate leaves of the measured samples.

It is not even: without oversampling, a receiver's filter takes it away at the ends of the readout.
"""

import math

import torch
from torch import Tensor

from unfoldr.core.filters import blur, total_power
from unfoldr.core.fourier import fft, ifft, positions, resize
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.sampling import box_shape
from unfoldr.mri.encoding import Fourier, Sampler

_LEAST_CENTRE = (12, 12)
_WIDEST_CENTRE = 32
_EVEN = 0.3  # Within this share of the view from its middle, the filter takes nothing.


def noise_power(left: Tensor, sampler: Sampler, most: Tensor) -> Tensor:
    """``(y, x)``, summed over coils, from the coil images of the residual. It is at `most` that."""
    local = blur(total_power(left), 4.0) / sampler.density
    if len(sampler.dims) == 1:
        local = local.kthvalue(math.ceil(0.4 * local.shape[-1]), -1, True).values.expand_as(local)
    else:  # No direction is left in which to pass over what the maps miss.
        local = 0.9 * local
    local = local.clamp_max(most)
    if (
        left.ndim > 3
        or not isinstance(sampler, Fourier)
        or not resize(sampler.coverage, _LEAST_CENTRE).all()
    ):
        return local
    # Aliasing evens the noise out, but the fully sampled centre still shows where it lies.
    sides = box_shape(Cartesian.of(sampler.coverage).calibration)
    centre = total_power(ifft(resize(fft(left), [min(side, _WIDEST_CENTRE) for side in sides])))
    for axis in sampler.dims:
        profile = _profile(centre.movedim(axis, 0).median(1).values, local.shape[axis])
        local = local * profile.unsqueeze(-3 - axis)
    return local


def _profile(levels: Tensor, size: int) -> Tensor:
    """From `levels` along an axis to `size` factors that fall at its ends, with a mean of 1."""
    few = len(levels)
    ends = positions(few, levels).abs() > _EVEN * few
    levels = torch.where(ends, (levels / (levels.median() + 1e-30)).clamp_max(1), 1)
    places = positions(size, levels) * few / size + few // 2
    below = places.floor().long()
    profile = levels[below % few].lerp(levels[(below + 1) % few], places - below)
    return profile / profile.mean()
