"""The small network that the default method calls in every round."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unfoldr.core.filters import padded

_DIMMED = 0.15  # The image is far brighter than its errors, and would drown them.


class Memory(NamedTuple):
    """What one call leaves for the next: its estimate, and its features at each level."""

    estimate: Tensor
    features: Sequence[Tensor] = ()


class Denoiser(nn.Module):
    """A residual U-Net from a noisy complex image and its noise map to the clean image.

    It has no biases, so scaling its inputs scales the output alike. A `recurrent` one has no blocks
    on the way down, and adds the last call's features there. So each call costs half as much, and
    a few calls make one deep network.
    """

    def __init__(self, widths: Sequence[int], recurrent: bool = False) -> None:
        super().__init__()
        self.recurrent = recurrent
        self.enter = _convolution(7 if recurrent else 3, widths[0])
        self.encoders = nn.ModuleList((_Recall if recurrent else _Block)(each) for each in widths)
        self.decoders = nn.ModuleList(_Block(width) for width in widths)
        steps = list(pairwise(widths))
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2, bias=False) for a, b in steps)
        self.ups = nn.ModuleList(nn.Conv2d(b, 4 * a, 1, bias=False) for a, b in steps)
        self.leave = _convolution(widths[0], 2)
        nn.init.zeros_(self.leave.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor, noise: Tensor, memory: Memory | None = None) -> Memory:
        """Denoise ``(batch, y, x)``. `noise` is the standard deviation of each complex pixel."""
        height, width = image.shape[-2:]
        features, skips = self.enter(self._planes(image, noise, memory)), []
        for level, encoder in enumerate(self.encoders):
            features = self.downs[level - 1](features) if level else features
            if not self.recurrent:
                features = encoder(features)
            elif memory and memory.features:
                features = encoder(features, memory.features[level])
            skips.append(features)
        skips[-1] = self.decoders[-1](features)
        for level in reversed(range(len(self.ups))):
            features = _enlarged(self.ups[level], skips[level + 1]).add_(skips[level])
            skips[level] = self.decoders[level](features)
        change = self.leave(skips[0])[..., :height, :width].float().movedim(1, -1)
        return Memory(image + torch.view_as_complex(change.contiguous()), skips)

    def passes(self, image: Tensor, noise: Tensor, count: int) -> Tensor:
        """The estimate after `count` calls on the same image."""
        memory = self(image, noise)
        for _ in range((count - 1) * self.recurrent):
            memory = self(image, noise, memory)
        return memory.estimate

    def _planes(self, image: Tensor, noise: Tensor, memory: Memory | None) -> Tensor:
        images = [image]
        if self.recurrent:
            detail = image - sum(image.roll(by, axis) for by in (-1, 1) for axis in (-2, -1)) / 4
            images = [_DIMMED * image, detail, image - memory.estimate if memory else detail]
        planes = torch.cat([*map(torch.view_as_real, images), noise[..., None]], -1).movedim(-1, 1)
        return padded(planes, 2 ** len(self.downs)).contiguous(memory_format=torch.channels_last)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = _convolution(width, width)
        self.second = _convolution(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


class _Recall(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Parameter(torch.full((width,), 0.4))

    def forward(self, features: Tensor, remembered: Tensor) -> Tensor:
        return features.addcmul_(self.gate[:, None, None], remembered)


def _enlarged(up: nn.Module, features: Tensor) -> Tensor:
    """``pixel_shuffle(up(features), 2)``, in one pass."""
    kernel = up.get_parameter("weight").reshape(-1, 2, 2, features.shape[1]).movedim(-1, 0)
    return functional.conv_transpose2d(features, kernel, stride=2)


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
