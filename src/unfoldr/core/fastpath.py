"""Faster inference for any convolutional network, with the same result."""

import copy
import os
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from unfoldr.errors import UnfoldrError

M = TypeVar("M", bound=nn.Module)

_HARMLESS = 0.05


def inference_copy(network: M) -> M:
    """An evaluation copy, channels last, with each batch norm folded into its convolution."""
    network = copy.deepcopy(network).eval()
    for layer in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        match list(layer):
            case [nn.Conv2d() | nn.ConvTranspose2d() as first, nn.BatchNorm2d() as norm, nn.ReLU()]:
                transposed = isinstance(first, nn.ConvTranspose2d)
                layer[0] = fuse_conv_bn_eval(first, norm, transpose=transposed)
                layer[1], layer[2] = nn.Identity(), nn.ReLU(inplace=True)
    return network.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32.

    Set ``UNFOLDR_PRECISION`` to ``float32`` or ``bfloat16`` to overrule the answer.
    """
    if precision := os.environ.get("UNFOLDR_PRECISION", "").lower():
        if precision not in ("float32", "bfloat16"):
            raise UnfoldrError(f"UNFOLDR_PRECISION is {precision}.", "Use float32 or bfloat16.")
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def bfloat16_if_harmless(
    device: torch.device, probe: Callable[[], Tensor], error_ratio: float
) -> torch.autocast:
    """A context that computes in bfloat16 if that leaves the PSNR unchanged to 0.05 dB.

    `probe` gives what a network adds to a small version of its input, and `error_ratio` is the
    usual size of the error that it leaves, over that. Rounding noise of a tenth of the error
    costs 0.043 dB. Half as much is allowed, as some slices have a smaller error than usual.
    """
    harmless = False
    if has_bfloat16(device):
        exact = probe()
        with torch.autocast(device.type, torch.bfloat16):
            harmless = bool((probe() - exact).norm() < _HARMLESS * error_ratio * exact.norm())
    return torch.autocast(device.type, torch.bfloat16, enabled=harmless)
