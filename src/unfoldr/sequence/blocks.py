"""Frames as grids of flattened blocks, and the sensing that measures each block."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from unfoldr.sequence.dictionaries import Block, dct_by_frequency

# From low frequencies to high: the share of a frame's measurements that a band of DCT terms gets,
# and after how many frames each of its terms is measured again.
_BANDS = ((36 / 64, 1), (10 / 64, 2), (10 / 64, 4), (8 / 64, 8))
_STRIDE = 5  # Odd, so that a cycle meets every term; large, so that a few frames spread over them.


def grid_of(shape: tuple[int, ...], block: Block) -> tuple[int, int]:
    """How many rows and columns of blocks cover frames of `shape` ``(..., y, x)``."""
    return -(-shape[-2] // block[0]), -(-shape[-1] // block[1])


def to_blocks(frames: Tensor, block: Block) -> Tensor:
    """``(..., y, x)`` to ``(..., row, column, n)``. Edge blocks are filled by repeating pixels."""
    for axis, count, size in zip((-2, -1), grid_of(frames.shape, block), block, strict=True):
        if (length := frames.shape[axis]) != count * size:
            sources = torch.arange(count * size, device=frames.device).clamp(max=length - 1)
            frames = frames.index_select(axis, sources)
    tiles = frames.unflatten(-1, (-1, block[1])).unflatten(-3, (-1, block[0]))
    return tiles.transpose(-3, -2).flatten(-2)


def from_blocks(blocks: Tensor, block: Block) -> Tensor:
    """The inverse of `to_blocks`, but for the filling."""
    return blocks.unflatten(-1, block).transpose(-3, -2).flatten(-2).flatten(-3, -2)


@dataclass(frozen=True)
class BlockSensing:
    """The linear operator that applies one matrix to each block of a frame."""

    matrix: Tensor
    block: Block

    def forward(self, frames: Tensor) -> Tensor:
        return to_blocks(frames, self.block) @ self.matrix.T

    def adjoint(self, measurements: Tensor) -> Tensor:
        return from_blocks(measurements @ self.matrix, self.block)


def cycling_dct(block: Block, measured: int, phases: int) -> Tensor:
    """``(phases, measured, n)`` rows of the DCT: the lowest in every frame, higher ones in turn.

    With one phase, these are just the lowest terms.
    """
    ranks, start, used, share = [], 0, 0, 0.0
    for part, period in _BANDS:
        share += part
        slots = round(share * measured) - used
        used += slots
        while period > phases or start + slots * period + measured - used > math.prod(block):
            period //= 2
        turn = torch.arange(phases)[:, None] * _STRIDE % period
        ranks.append(start + turn + period * torch.arange(slots))
        start += slots * period
    return dct_by_frequency(block).T[torch.cat(ranks, dim=1)]
