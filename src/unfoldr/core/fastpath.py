"""Faster inference for any convolutional network, with the same result."""

import copy
from typing import TypeVar

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

M = TypeVar("M", bound=nn.Module)


def inference_copy(network: M) -> M:
    """An evaluation copy: frozen, channels last, and with its batch norms folded."""
    network = copy.deepcopy(network).eval()
    for layer in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        match list(layer):
            case [nn.Conv2d() | nn.ConvTranspose2d() as first, nn.BatchNorm2d() as norm, nn.ReLU()]:
                transposed = isinstance(first, nn.ConvTranspose2d)
                layer[0] = fuse_conv_bn_eval(first, norm, transpose=transposed)
                layer[1], layer[2] = nn.Identity(), nn.ReLU(inplace=True)
    return network.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
