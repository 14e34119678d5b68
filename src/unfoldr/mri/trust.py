"""Tests of whether a method erases what is there, and of how it does with no reference."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.arrays import like
from unfoldr.core.filters import box_mean
from unfoldr.core.fourier import fft, ifft
from unfoldr.mri.data.kspace import KSpace

SPOT_WIDTH = 5
SPOT_CONTRAST = 0.3

_SPOTS = 12
_SPOT_SPACING = 14


@dataclass(frozen=True)
class Lesions:
    """A fully sampled scan with small bright spots put into it, and where they are."""

    kspace: KSpace
    spots: Tensor
    """Boolean ``(spot, y, x)``."""

    def kept(self, true_change: Tensor, seen_change: Tensor) -> list[float]:
        """For each spot, the share of the reference's change that a method's image shows."""
        return [float(seen_change[spot].sum() / true_change[spot].sum()) for spot in self.spots]


def add_lesions(full: KSpace, image: Tensor, allowed: Tensor, seed: int = 0) -> Lesions:
    """Brighten discs at random places in tissue, in all coils alike, where `allowed` is on.

    There are up to 12 in a slice, 5 pixels wide and 30% brighter. In a series each lasts one frame.
    """
    tissue = image > 0.25 * float(np.percentile(image, 99))
    free = (box_mean((tissue & allowed).float(), SPOT_WIDTH + 2) > 0.99).numpy()
    rows, columns = np.indices(free.shape)
    rng = np.random.default_rng(seed)
    discs: list[np.ndarray] = []
    while len(discs) < _SPOTS and free.any():
        row, column = rng.choice(np.argwhere(free))
        distance = np.hypot(rows - row, columns - column)
        discs.append(distance <= SPOT_WIDTH / 2)
        free &= distance > _SPOT_SPACING
    spots = torch.from_numpy(np.array(discs, bool).reshape(-1, *free.shape))
    samples = fft(ifft(full.samples) * (1 + SPOT_CONTRAST * spots.any(0))) * full.mask
    return Lesions(replace(full, samples=samples), spots)


def held_out(kspace: KSpace, seed: int = 0) -> Tensor:
    """A mask of a tenth of the measured samples outside the ACS, in whole lines or shots."""
    return like(kspace.sampling.held_out(seed), kspace.samples)
