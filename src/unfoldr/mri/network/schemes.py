"""The MRI paper's four ways to use one backbone ``T`` (its figure 5), with ``R(z) = z + T(z)``.

A backbone is any module that maps ``(batch, channels, y, x)`` to the same shape. All branches of
a scheme share it, so that only the attention adds parameters.
"""

from typing import Protocol

import torch
from torch import Tensor, nn


class Measurement(Protocol):
    """What a scheme may ask about the scan behind its input."""

    def restored(self, z: Tensor) -> Tensor:
        """`z` with the measured samples put back, where the recipe asks for that."""
        ...

    def thinned(self, keep: float, generator: torch.Generator | None) -> Tensor:
        """``M z``: the input from the calibration region and a random share of the rest."""
        ...


class Scheme(nn.Module):
    """``attention(branches(z))``."""

    def __init__(self, backbone: nn.Module, attention: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.attention = attention

    def branches(self, z: Tensor, scan: Measurement) -> list[Tensor]:
        raise NotImplementedError

    def forward(self, z: Tensor, scan: Measurement) -> Tensor:
        branches = torch.stack(self.branches(z, scan), 1)
        # The branches carry the whole image, which reduced precision would round too coarsely.
        with torch.autocast(z.device.type, enabled=False):
            return self.attention(branches)


class Standard(Scheme):
    """One branch, ``R(z)`` (53)."""

    def branches(self, z: Tensor, scan: Measurement) -> list[Tensor]:
        return [z + self.backbone(z)]


class Residual(Scheme):
    """Two branches, ``z`` and ``T(z)`` (54)."""

    def branches(self, z: Tensor, scan: Measurement) -> list[Tensor]:
        return [z, self.backbone(z).to(z.dtype)]


class Iterative(Scheme):
    """``R(z), R(R(z)), …``, `count` in all (57)."""

    def __init__(self, backbone: nn.Module, attention: nn.Module, count: int) -> None:
        super().__init__(backbone, attention)
        self.count = count

    def branches(self, z: Tensor, scan: Measurement) -> list[Tensor]:
        rounds = [z + self.backbone(z)]
        while len(rounds) < self.count:
            z = scan.restored(rounds[-1])
            rounds.append(z + self.backbone(z))
        return rounds


class Bootstrap(Scheme):
    """``R(M_n z)`` for `count` random masks (50). Outside training they are always the same."""

    def __init__(self, backbone: nn.Module, attention: nn.Module, count: int, keep: float) -> None:
        super().__init__(backbone, attention)
        self.count = count
        self.keep = keep

    def branches(self, z: Tensor, scan: Measurement) -> list[Tensor]:
        generator = None if self.training else torch.Generator().manual_seed(0)
        views = (scan.thinned(self.keep, generator) for _ in range(self.count))
        return [view + self.backbone(view) for view in views]
