"""The denoisers of models that releases up to 0.6.0 stored. They are not to change."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from unfoldr.core.filters import padded
from unfoldr.mri.auto.denoiser import Block, Recall, convolution, enlarged
from unfoldr.mri.auto.prior import ALONE, Context, Memory, Prior

_DIMMED = 0.15  # The image is far brighter than its errors, and would drown them.
_FLIPS: tuple[list[int], ...] = ([], [-1], [-2], [-2, -1])


class RecurrentDenoiser(Prior):
    """A residual U-Net from a noisy complex image and its noise map to the clean image.

    It has no biases, so scaling its inputs scales the output alike. It has no blocks on the way
    down, and adds the last call's features there. So each call costs half as much, and a few calls
    make one deep network.
    """

    def __init__(
        self, widths: Sequence[int], inputs: int = 7, encoder: type[nn.Module] | None = None
    ) -> None:
        super().__init__()
        self.enter = convolution(inputs, widths[0])
        self.encoders = nn.ModuleList(map(encoder or Recall, widths))
        self.decoders = nn.ModuleList(_Rectified(width) for width in widths)
        steps = list(pairwise(widths))
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2, bias=False) for a, b in steps)
        self.ups = nn.ModuleList(nn.Conv2d(b, 4 * a, 1, bias=False) for a, b in steps)
        self.leave = convolution(widths[0], 2)
        nn.init.zeros_(self.leave.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self, image: Tensor, noise: Tensor, memory: Memory | None = None, context: Context = ALONE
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
            features = enlarged(self.ups[level], skips[level + 1]).add_(skips[level])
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


class PlainDenoiser(RecurrentDenoiser):
    """It has blocks on the way down, and sees the image flipped another way in each round."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(widths, 3, _Rectified)

    def forward(
        self, image: Tensor, noise: Tensor, memory: Memory | None = None, context: Context = ALONE
    ) -> Memory:
        flips = _FLIPS[context.index % len(_FLIPS)]
        return Memory(super().forward(image.flip(flips), noise.flip(flips)).estimate.flip(flips))

    def _inputs(self, image: Tensor, memory: Memory | None) -> list[Tensor]:
        return [image]

    def _encoded(self, features: Tensor, level: int, memory: Memory | None) -> Tensor:
        return self.encoders[level](features)


class _Rectified(Block):
    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)
