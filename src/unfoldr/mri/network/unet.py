"""The U-Net that the MRI paper uses as its backbone (its figure 6a)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_CONVOLUTIONS_PER_STAGE = 3


class UNet(nn.Module):
    """Maps ``(batch, channels, y, x)`` of any height and width to the same shape.

    The first stage has `width` features, and each further one twice as many at half the size.
    The last layer starts at zero, so that ``z + T(z)`` starts as the identity.
    """

    def __init__(self, channels: int, width: int = 64, stages: int = 5) -> None:
        super().__init__()
        widths = [width * 2**stage for stage in range(stages)]
        rising = widths[-2::-1]
        self.encoder = nn.ModuleList(_stage(*pair) for pair in pairwise([channels, *widths]))
        self.unpool = nn.ModuleList(
            _layer(nn.ConvTranspose2d(2 * size, size, 3, 2, 1, output_padding=1, bias=False))
            for size in rising
        )
        self.decoder = nn.ModuleList(_stage(2 * size, size) for size in rising)
        self.output = nn.Conv2d(width, channels, 1)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, z: Tensor) -> Tensor:
        height, width = z.shape[-2:]
        step = 2 ** len(self.decoder)
        # Batch norm needs more than one value in the smallest stage.
        padding = (0, max(-width % step, 2 * step - width), 0, -height % step)
        features = functional.pad(z, padding).contiguous(memory_format=torch.channels_last)
        skips: list[Tensor] = []
        for stage in self.encoder:
            skips.append(stage(functional.avg_pool2d(skips[-1], 2) if skips else features))
        features = skips.pop()
        for unpool, stage in zip(self.unpool, self.decoder, strict=True):
            features = stage(torch.cat([unpool(features), skips.pop()], 1))
        return self.output(features)[..., :height, :width]


def _stage(inputs: int, outputs: int) -> nn.Sequential:
    sizes = [inputs] + [outputs] * _CONVOLUTIONS_PER_STAGE
    return nn.Sequential(
        *(_layer(nn.Conv2d(*pair, 3, padding=1, bias=False)) for pair in pairwise(sizes))
    )


def _layer(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    # He's scale keeps the features' size from layer to layer even while batch norm is frozen.
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU())
