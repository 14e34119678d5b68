"""The autocalibration signal (ACS): a fully sampled block at the centre of k-space."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from unfoldr.core.filters import total_power
from unfoldr.core.fourier import ifft, resize

WIDEST_ACS = 48

_RESOLVED = 3e-7  # Of the trace, which for patches is dozens of times the largest eigenvalue.


def patches(block: Tensor, kernel: Sequence[int]) -> Tensor:
    """The calibration matrix: a row for each place of `kernel`, in the order ``(ky, kx, coil)``."""
    windows, axes = block.movedim(0, -1), len(kernel)
    for axis, size in enumerate(kernel):
        windows = windows.unfold(axis, size, 1)
    return windows.movedim(axes, -1).flatten(axes).flatten(0, axes - 1)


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


def low_resolution(block: Tensor, shape: Sequence[int]) -> Tensor:
    """Images or volumes of this `shape` from a Hann-windowed centre."""
    axes = range(-len(shape), 0)
    window = math.prod(hann(block.shape[at], block).view(-1, *[1] * (-1 - at)) for at in axes)
    return ifft(resize(block * window, shape), axes)
