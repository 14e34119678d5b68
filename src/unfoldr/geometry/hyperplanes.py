"""A feature as a scaled distance to a hyperplane (equations 32 to 37)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Hyperplane:
    """The points ``x`` with ``⟨normal, x⟩ + offset = 0``, where a neuron switches."""

    normal: Tensor
    offset: float

    @classmethod
    @torch.no_grad()
    def of(
        cls, convolution: nn.Conv2d, shape: torch.Size, neuron: tuple[int, int, int]
    ) -> "Hyperplane":
        """Of the `neuron` ``(channel, y, x)``, in the space of inputs ``(channels, y, x)``.

        The normal is the channel's filter, shifted to the neuron (33). The convolution keeps the
        size of its input; fold batch norm into it first.
        """
        channel, y, x = neuron
        kernel = convolution.weight[channel]
        (height, width), (up, left) = shape[-2:], (side // 2 for side in kernel.shape[1:])
        padding = (x - left, width - 1 - x - left, y - up, height - 1 - y - up)
        offset = 0.0 if convolution.bias is None else float(convolution.bias[channel])
        return cls(functional.pad(kernel, padding), offset)

    def distance(self, point: Tensor) -> float:
        """Positive on the side where the neuron is active."""
        return float(((self.normal * point).sum() + self.offset) / self.normal.norm())

    def feature(self, point: Tensor) -> float:
        """The neuron's output: the distance times the normal's length, or zero (32)."""
        return max(self.distance(point), 0.0) * float(self.normal.norm())

    def before_relu(self, unconstrained: Tensor) -> "Hyperplane":
        """The same boundary among the earlier layer's features before their ReLU (37).

        Its normal loses the coordinates that are off at `unconstrained`, so it bends there.
        """
        return Hyperplane(self.normal * (unconstrained > 0), self.offset)
