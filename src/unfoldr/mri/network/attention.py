"""Ways to merge the branches ``(batch, branch, channel, y, x)`` of a scheme into one output.

Each starts as the plain sum of the branches times `start`: 1 for a sum, 1/N for a mean.
"""

import math

import torch
from torch import Tensor, nn

_HIDDEN = 64


class BranchWeights(nn.Module):
    """The weights ``w(z)`` of equation 44: each branch's average → MLP N, 64, N → sigmoid."""

    def __init__(self, count: int, start: float) -> None:
        super().__init__()
        # A sigmoid cannot start at 1 or above, so there its range is stretched.
        self.limit = 1.0 if start < 1 else 2 * start
        last = nn.Linear(_HIDDEN, count)
        nn.init.zeros_(last.weight)
        nn.init.constant_(last.bias, math.log(start / (self.limit - start)))
        self.mlp = nn.Sequential(nn.Linear(count, _HIDDEN), nn.ReLU(), last)

    def forward(self, branches: Tensor) -> Tensor:
        """``(batch, branch)`` weights."""
        return self.limit * self.mlp(branches.flatten(2).mean(2)).sigmoid()


class BranchAttention(nn.Module):
    """``Σ w_n(z) branch_n``, with weights computed from the branches (equation 44)."""

    def __init__(self, count: int, start: float) -> None:
        super().__init__()
        self.weights = BranchWeights(count, start)

    def forward(self, branches: Tensor) -> Tensor:
        return torch.einsum("bn,bn...->b...", self.weights(branches), branches)


class ConvolutionAttention(nn.Module):
    """A 1×1 convolution of the concatenated branches (60, 61). It is fixed once trained."""

    def __init__(self, count: int, start: float, channels: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(count * channels, channels, 1)
        self.mix.weight.data = start * torch.eye(channels).repeat(1, count)[..., None, None]
        self.mix.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, branches: Tensor) -> Tensor:
        return self.mix(branches.flatten(1, 2))


class NoAttention(nn.Module):
    """The plain sum or mean, as in the paper's figure 9."""

    def __init__(self, start: float) -> None:
        super().__init__()
        self.weight = start

    def forward(self, branches: Tensor) -> Tensor:
        return self.weight * branches.sum(1)
