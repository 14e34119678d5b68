"""The network that the default method calls in every round."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from unfoldr.core.filters import padded
from unfoldr.mri.auto.exchange import Exchange, unpredicted
from unfoldr.mri.auto.prior import ALONE, Context, Memory, Prior

_DIMMED = 0.15  # The image is far brighter than its errors, and would drown them.
_OWN, _CHANNELS = 9, 16  # The inputs that it has outside the rounds, and inside them.
_MOST_DOUBT = 1.0  # As a logarithm. More would slow the data step, and unsettle training.


class Denoiser(Prior):
    """A residual U-Net from a stack of noisy complex planes and their noise maps to clean ones.

    Its first level is at half the resolution. It has no biases, so scaling its inputs scales the
    output alike. Each level adds the last call's features on the way down, so a few calls make one
    deep network. All levels but the last exchange features across the stack.
    """

    joins = True

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.multiple, steps = 2 ** len(widths), list(pairwise(widths))
        self.enter = nn.Conv2d(_CHANNELS, widths[0], 4, 2, 1, bias=False)
        self.recalls = nn.ModuleList(map(Recall, widths))
        # A second block at every other level fills the time that a plane may take.
        self.encoders = nn.ModuleList(
            nn.Identity() if level % 2 else Block(width) for level, width in enumerate(widths)
        )
        self.exchanges = nn.ModuleList(map(Exchange, widths[:-1]))
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2, bias=False) for a, b in steps)
        self.ups = nn.ModuleList(nn.Conv2d(b, 4 * a, 1, bias=False) for a, b in steps)
        self.decoders = nn.ModuleList(map(Block, widths))
        self.leave = convolution(widths[0], 16)  # Four outputs for 2×2 pixels; the last is spare.
        for last in (self.leave, *(m.second for m in self.modules() if isinstance(m, Block))):
            nn.init.zeros_(last.weight)
        for step in (self.enter, *self.downs):  # So that the features keep their size on the way.
            nn.init.kaiming_uniform_(step.get_parameter("weight"), nonlinearity="linear")
        nn.init.zeros_(self.enter.weight[:, _OWN:])
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self, image: Tensor, noise: Tensor, memory: Memory | None = None, context: Context = ALONE
    ) -> Memory:
        features, skips = self.enter(self._inputs(image, noise, memory, context)), []
        for level, encoder in enumerate(self.encoders):
            features = self.downs[level - 1](features) if level else features
            if memory and memory.features:
                features = self.recalls[level](features, memory.features[level])
            features = encoder(features)
            if context.joint and level < len(self.exchanges):
                features = self.exchanges[level](features, context)
            skips.append(features)
        skips[-1] = self.decoders[-1](features)
        for level in reversed(range(len(self.ups))):
            features = enlarged(self.ups[level], skips[level + 1]).add_(skips[level])
            skips[level] = self.decoders[level](features)
        made = functional.pixel_shuffle(self.leave(skips[0]), 2)
        real, imaginary, doubt = made[:, :3, : image.shape[1], : image.shape[2]].float().unbind(1)
        size = (noise.detach() + _DIMMED * image.detach().abs()).clamp_min(1e-12)
        doubt = (_MOST_DOUBT * (doubt / size).tanh()).exp()
        return Memory(image + torch.complex(real, imaginary), skips, doubt)

    def _inputs(
        self, image: Tensor, noise: Tensor, memory: Memory | None, context: Context
    ) -> Tensor:
        detail = image - sum(image.roll(by, axis) for by in (-1, 1) for axis in (-2, -1)) / 4
        change = image - memory.estimate if memory else detail
        own = _DIMMED * image, detail, change, unpredicted(image, noise, context)
        parts = [*map(torch.view_as_real, own), noise[..., None]]
        if context.evidence:
            dual, seen, guess, deviation = context.evidence
            known = dual, 2 * _DIMMED * (image - seen), 2 * _DIMMED * (guess - seen)
            parts += [*map(torch.view_as_real, known), deviation[..., None]]
        else:
            parts.append(noise.new_zeros(*noise.shape, _CHANNELS - _OWN))
        planes = padded(torch.cat(parts, -1).movedim(-1, 1), self.multiple)
        return planes.contiguous(memory_format=torch.channels_last)


class Block(nn.Module):
    """Its activation is the absolute value. With a ReLU and no biases, the coarse levels die."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = convolution(width, width)
        self.second = convolution(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).abs()).add_(features)


class Recall(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Parameter(torch.full((width,), 0.4))

    def forward(self, features: Tensor, remembered: Tensor) -> Tensor:
        return features.addcmul_(self.gate[:, None, None].to(features), remembered.to(features))


def enlarged(up: nn.Module, features: Tensor) -> Tensor:
    """``pixel_shuffle(up(features), 2)``, in one pass."""
    kernel = up.get_parameter("weight").reshape(-1, 2, 2, features.shape[1]).movedim(-1, 0)
    return functional.conv_transpose2d(features, kernel, stride=2)


def convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
