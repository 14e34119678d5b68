"""Other scans that a fully sampled one could have been, to train for more than the data shows."""

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.mri.data.kspace import KSpace

_LEAST_SIDE = 96
_TIGHTEST_VIEW = 0.6


def varied(full: KSpace, rng: np.random.Generator) -> KSpace:
    """`full` at times with the other phase axis, a coarser matrix or a tighter field of view.

    A network that sees only heads with air around them learns to rely on that air.
    """
    if full.mask[full.sampling.extent].shape != full.shape:
        return full  # Folding would spread signal into the padding.
    samples = full.samples.mT if rng.random() < 0.5 else full.samples
    if rng.random() < 0.5:
        share = _share(0.0, min(full.shape), rng)
        samples = resize(samples, [round(share * side) for side in samples.shape[1:]])
    if rng.random() < 0.5:
        height = samples.shape[1]
        samples = folded_over(samples, round(height * _share(_TIGHTEST_VIEW, height, rng)))
    return KSpace.of(samples)


def _share(least: float, side: int, rng: np.random.Generator) -> float:
    return rng.uniform(min(1.0, max(least, _LEAST_SIDE / side)), 1)


def folded_over(samples: Tensor, height: int) -> Tensor:
    """The scan with a field of view of `height` rows, into which the others fold over."""
    *leading, rows, columns = samples.shape
    places = (torch.arange(rows) - rows // 2 + height // 2) % height
    view = samples.new_zeros(*leading, height, columns)
    return fft(view.index_add_(-2, places, ifft(samples, [-2])), [-2])
