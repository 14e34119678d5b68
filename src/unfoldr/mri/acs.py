"""The autocalibration signal (ACS): a fully sampled block at the centre of k-space."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from unfoldr.core.filters import total_power
from unfoldr.core.fourier import ifft, resize

WIDEST_ACS = 48

_RESOLVED = 3e-7  # Of the trace, which for patches is dozens of times the largest eigenvalue.


def patches(block: Tensor, kernel: tuple[int, int]) -> Tensor:
    """The calibration matrix: a row for each place of `kernel`, in the order ``(ky, kx, coil)``."""
    windows = block.permute(1, 2, 0).unfold(0, kernel[0], 1).unfold(1, kernel[1], 1)
    return windows.permute(0, 1, 3, 4, 2).flatten(2).flatten(0, 1)


def gram_matrix(rows: Tensor, least: float) -> Tensor:
    """``rowsᴴ rows``, in a precision that resolves eigenvalues as small as `least`."""
    if _RESOLVED * float(total_power(rows).sum()) > least:
        rows = rows.to(torch.complex128)
    return rows.mH @ rows


def noise_edge(shape: Sequence[int]) -> float:
    """The eigenvalue of ``MᴴM`` above which a matrix M with unit noise shows signal.

    Those of pure noise end at ``(√rows + √columns)²`` (Marchenko and Pastur, 1967). The margin
    covers the error of the noise's estimate.
    """
    return (1.3 * sum(map(math.sqrt, shape))) ** 2


def hann(size: int, like: Tensor) -> Tensor:
    """The Hann window, without the zeros at its ends."""
    return torch.hann_window(size + 2, periodic=False, device=like.device)[1:-1]


def low_resolution(block: Tensor, shape: tuple[int, int]) -> Tensor:
    """Images of this `shape` from a Hann-windowed centre."""
    down, across = (hann(size, block) for size in block.shape[-2:])
    return ifft(resize(block * torch.outer(down, across), shape))
