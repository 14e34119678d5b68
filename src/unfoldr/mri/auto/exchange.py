"""How the planes of a stack inform each other in the denoiser.

Neighbours have an order, so each looks to the two beside it. Contrasts have none, so each looks
to a mean of all, weighted in each pixel and channel, as the MRI paper merges its branches.
"""

import torch
from torch import Tensor, nn

from unfoldr.core.filters import blur, padded
from unfoldr.mri.auto.prior import Context

_CELL = 4
_RIDGE = 0.25  # Of the noise's variance. The planes' own noise does most of the regularising.


class Exchange(nn.Module):
    """A residual step on features ``(plane, channel, y, x)``. It starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        kinds = "contrasts", "neighbours"
        self.first = nn.ModuleDict({kind: nn.Linear(width, 3 * width, False) for kind in kinds})
        self.second = nn.ModuleDict({kind: nn.Linear(width, width, False) for kind in kinds})
        for parameter in self.second.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, context: Context) -> Tensor:
        kind, stacks = str(context.joint), features.movedim(1, -1).unflatten(0, (-1, context.depth))
        own, first, second = self.first[kind](stacks).chunk(3, -1)
        if kind == "neighbours":
            others = _beside(first, second)
        else:
            weights = first.abs()
            total = weights.sum(1, keepdim=True) + 1e-12
            others = ((weights * second).sum(1, keepdim=True) / total).to(own)
        return features + self.second[kind]((own + others).abs()).flatten(0, 1).movedim(-1, 1)


def unpredicted(image: Tensor, noise: Tensor, context: Context) -> Tensor:
    """What the others of its stack leave unexplained of each plane ``(batch, y, x)``.

    A neighbour is predicted by the mean of the two beside it. A contrast is predicted by its local
    regression on all others, whose residual is ``(Λ x)ₛ / Λₛₛ`` for their precision matrix Λ.
    """
    if not context.joint:
        return torch.zeros_like(image)
    stacks = image.unflatten(0, (-1, context.depth))
    if context.joint == "neighbours":
        return (stacks - _beside(stacks, stacks) / 2).flatten(0, 1)
    with torch.autocast(image.device.type, enabled=False):
        cells = _cells(stacks)
        with torch.no_grad():
            gram = blur((cells @ cells.mH).movedim((1, 2), (-2, -1)), 1.0).movedim((-2, -1), (1, 2))
            ridge = _RIDGE * _cells(noise.unflatten(0, stacks.shape[:2])).square().sum(-1)
            ridge = ridge + 1e-5 * gram.diagonal(0, -2, -1).real + 1e-20
            precision = _inverse(gram + ridge.diag_embed())
            weights = precision / precision.diagonal(0, -2, -1).real[..., None]
        left = (weights @ cells).unflatten(-1, (_CELL, _CELL)).permute(0, 3, 1, 4, 2, 5)
    return left.flatten(4).flatten(2, 3).flatten(0, 1)[:, : image.shape[1], : image.shape[2]]


def _inverse(matrices: Tensor) -> Tensor:
    """Of positive ones, by Gauss and Jordan. Torch's runs neither on MPS nor in a CUDA graph."""
    size = matrices.shape[-1]
    both = torch.cat([matrices, torch.eye(size, device=matrices.device).expand_as(matrices)], -1)
    for at in range(size):
        row = both[..., at, :] / both[..., at, at, None].real
        both = both - both[..., at, None] * row.unsqueeze(-2)
        both[..., at, :] = row
    return both[..., size:]


def _beside(before: Tensor, after: Tensor) -> Tensor:
    """The plane `before` plus the plane `after`, along axis 1. The ends are mirrored."""
    last, following = [before[:, 1:2], before[:, :-1]], [after[:, 1:], after[:, -2:-1]]
    return torch.cat(last, 1) + torch.cat(following, 1)


def _cells(stacks: Tensor) -> Tensor:
    """From ``(stack, plane, y, x)`` to ``(stack, row, column, plane, pixel)``."""
    cut = padded(stacks, _CELL).unflatten(3, (-1, _CELL)).unflatten(2, (-1, _CELL))
    return cut.permute(0, 2, 4, 1, 3, 5).flatten(4)
