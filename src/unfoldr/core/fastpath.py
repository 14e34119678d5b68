"""Faster inference for any convolutional network, with the same result."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

M = TypeVar("M", bound=nn.Module)

_WIDTHS = range(40, 257)  # Transforms cost narrower kernels too much time, and wider ones memory.
_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))  # Over 24.
_OUTPUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))


def inference_copy(network: M) -> M:
    """An evaluation copy: channels last, batch norms folded, wide convolutions as `Winograd`."""
    network = copy.deepcopy(network).eval()
    for layer in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        match list(layer):
            case [nn.Conv2d() | nn.ConvTranspose2d() as first, nn.BatchNorm2d() as norm, nn.ReLU()]:
                transposed = isinstance(first, nn.ConvTranspose2d)
                layer[0] = fuse_conv_bn_eval(first, norm, transpose=transposed)
                layer[1], layer[2] = nn.Identity(), nn.ReLU(inplace=True)
    for name, layer in list(network.requires_grad_(False).named_modules()):
        if type(layer) is nn.Conv2d and Winograd.suits(layer):
            network.set_submodule(name, Winograd(layer))
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class Winograd(nn.Conv2d):
    """A 3×3 convolution in a quarter of the products: F(4×4, 3×3) of Lavin and Gray (2016).

    It magnifies rounding errors, and GPUs have their own, so it serves the CPU in float32 alone.
    """

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__(plain.in_channels, plain.out_channels, 3, 1, 1, bias=False, device="meta")
        self.weight = plain.weight
        before, within, after = map(plain.weight.new_tensor, (_INPUT, _KERNEL, _OUTPUT))
        kernels = torch.einsum("ay,bx,oiyx->abio", within / 24, within / 24, plain.weight)
        self.kernels = nn.Buffer(kernels.flatten(0, 1).contiguous(), persistent=False)
        self.before, self.after = (nn.Buffer(each, persistent=False) for each in (before, after))

    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        form = layer.kernel_size, layer.stride, layer.dilation, layer.padding, layer.padding_mode
        return (
            form == ((3, 3), (1, 1), (1, 1), (1, 1), "zeros")
            and (layer.groups, layer.bias) == (1, None)
            and layer.in_channels in _WIDTHS
            and layer.out_channels in _WIDTHS
        )

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu or input.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        count, channels, height, width = input.shape
        rows, columns = -(-height // 4), -(-width // 4)
        margins = (0, 0, 1, 4 * columns + 1 - width, 1, 4 * rows + 1 - height)
        tiles = functional.pad(input.movedim(1, -1), margins).unfold(1, 6, 4).unfold(2, 6, 4)
        tiles = _both_ways(self.before, tiles.permute(4, 5, 0, 1, 2, 3))
        tiles = _both_ways(self.after, tiles.view(36, -1, channels) @ self.kernels)
        tiles = tiles.view(4, 4, count, rows, columns, -1).permute(2, 3, 0, 4, 1, 5)
        return tiles.reshape(count, 4 * rows, 4 * columns, -1)[:, :height, :width].movedim(-1, 1)


def _both_ways(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Along both sides of 6×6 `tiles`, which come first in the order of their axes."""
    down = (matrix @ tiles.reshape(6, -1)).unflatten(1, (6, -1))
    return matrix.expand(len(matrix), -1, -1).bmm(down)
