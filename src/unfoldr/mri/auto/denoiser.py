"""The small network that the default method calls in every round."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from unfoldr.core.filters import padded
from unfoldr.mri.auto.prior import Memory, Prior

_DIMMED = 0.15  # The image is far brighter than its errors, and would drown them.


class Denoiser(Prior):
    """A residual U-Net from a noisy complex image and its noise map to the clean image.

    It has no biases, so scaling its inputs scales the output alike. It has no blocks on the way
    down, and adds the last call's features there. So each call costs half as much, and a few calls
    make one deep network.
    """

    def __init__(
        self, widths: Sequence[int], inputs: int = 7, encoder: type[nn.Module] | None = None
    ) -> None:
        super().__init__()
        self.enter = _convolution(inputs, widths[0])
        self.encoders = nn.ModuleList(map(encoder or _Recall, widths))
        self.decoders = nn.ModuleList(Block(width) for width in widths)
        steps = list(pairwise(widths))
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2, bias=False) for a, b in steps)
        self.ups = nn.ModuleList(nn.Conv2d(b, 4 * a, 1, bias=False) for a, b in steps)
        self.leave = _convolution(widths[0], 2)
        nn.init.zeros_(self.leave.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self, image: Tensor, noise: Tensor, memory: Memory | None = None, index: int = 0
    ) -> Memory:
        (height, width), parts = (
            image.shape[-2:],
            map(torch.view_as_real, self._inputs(image, memory)),
        )
        planes = padded(
            torch.cat([*parts, noise[..., None]], -1).movedim(-1, 1), 2 ** len(self.downs)
        )
        features, skips = self.enter(planes.contiguous(memory_format=torch.channels_last)), []
        for level in range(len(self.encoders)):
            features = self.downs[level - 1](features) if level else features
            skips.append(features := self._encoded(features, level, memory))
        skips[-1] = self.decoders[-1](features)
        for level in reversed(range(len(self.ups))):
            features = _enlarged(self.ups[level], skips[level + 1]).add_(skips[level])
            skips[level] = self.decoders[level](features)
        change = self.leave(skips[0])[..., :height, :width].float().movedim(1, -1)
        return Memory(image + torch.view_as_complex(change.contiguous()), skips)

    def _inputs(self, image: Tensor, memory: Memory | None) -> list[Tensor]:
        detail = image - sum(image.roll(by, axis) for by in (-1, 1) for axis in (-2, -1)) / 4
        return [_DIMMED * image, detail, image - memory.estimate if memory else detail]

    def _encoded(self, features: Tensor, level: int, memory: Memory | None) -> Tensor:
        if not memory or not memory.features:
            return features
        return self.encoders[level](features, memory.features[level])


class Block(nn.Module):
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
