"""The statistics of neighbouring samples in a fully sampled block of k-space."""

from torch import Tensor

from unfoldr.core.fourier import resize


def patches(block: Tensor, kernel: tuple[int, int]) -> Tensor:
    """The calibration matrix: a row for each place of `kernel`, in the order ``(ky, kx, coil)``."""
    windows = block.permute(1, 2, 0).unfold(0, kernel[0], 1).unfold(1, kernel[1], 1)
    return windows.permute(0, 1, 3, 4, 2).flatten(2).flatten(0, 1)


def at_most(block: Tensor, width: int) -> Tensor:
    """The middle of `block`, no wider than `width` either way."""
    return resize(block, [min(size, width) for size in block.shape[-2:]])
