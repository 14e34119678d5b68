"""Cosine dictionaries for blocks of pixels. Atoms are columns, and blocks are flattened by rows."""

import math

import torch
from torch import Tensor

Block = tuple[int, int]


def cosines(size: int, count: int) -> Tensor:
    """`count` unit cosines of `size` samples. With ``count == size``, the orthonormal DCT-II."""
    atoms = torch.cos(torch.outer(torch.arange(size) + 0.5, torch.arange(count) * math.pi / count))
    return atoms / atoms.norm(dim=0)


def dct(block: Block, oversampling: int = 1) -> Tensor:
    """The two-dimensional DCT, with `oversampling` times the frequencies along each axis."""
    return torch.kron(*(cosines(size, size * oversampling) for size in block))


def dct_by_frequency(block: Block) -> Tensor:
    """The orthonormal DCT in zigzag order: by the sum of an atom's two frequencies."""
    y, x = torch.meshgrid(*(torch.arange(size) for size in block), indexing="ij")
    rank = (y + x) * sum(block) ** 2 + (y - x) ** 2  # Within a diagonal, from its middle outwards.
    return dct(block)[:, rank.flatten().argsort(stable=True)]


def pixels_and_dct(block: Block) -> Tensor:
    """Single pixels beside the DCT: thin strokes are sparse in one, smooth areas in the other.

    The cosines start short, so that the first codes prefer pixels.
    """
    return torch.cat([torch.eye(math.prod(block)), 0.3 * dct(block)], dim=1)
