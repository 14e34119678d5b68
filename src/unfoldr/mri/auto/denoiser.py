"""The small network that the default method calls in every round."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class Denoiser(nn.Module):
    """A residual U-Net from a noisy complex image and its noise map to the clean image.

    It has no biases, so scaling both inputs scales the output alike.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.enter = _convolution(3, widths[0])
        self.encoders = nn.ModuleList(_Block(width) for width in widths)
        self.decoders = nn.ModuleList(_Block(width) for width in widths)
        steps = list(pairwise(widths))
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2, bias=False) for a, b in steps)
        self.ups = nn.ModuleList(nn.Conv2d(b, 4 * a, 1, bias=False) for a, b in steps)
        self.leave = _convolution(widths[0], 2)
        nn.init.zeros_(self.leave.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor, noise: Tensor) -> Tensor:
        """Denoise ``(batch, y, x)``. `noise` is the standard deviation of each complex pixel."""
        height, width = image.shape[-2:]
        multiple = 2 ** len(self.downs)
        planes = torch.stack([image.real, image.imag, noise], 1)
        planes = functional.pad(planes, (0, -width % multiple, 0, -height % multiple), "replicate")
        features = self.enter(planes.contiguous(memory_format=torch.channels_last))
        skips = []
        for encoder, down in zip(self.encoders, self.downs, strict=False):
            skips.append(encoder(features))
            features = down(skips[-1])
        features = self.decoders[-1](self.encoders[-1](features))
        for level in reversed(range(len(skips))):
            features = functional.pixel_shuffle(self.ups[level](features), 2)
            features = self.decoders[level](features + skips[level])
        change = self.leave(features)[..., :height, :width]
        return image + torch.complex(change[:, 0].float(), change[:, 1].float())


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = _convolution(width, width)
        self.second = _convolution(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
