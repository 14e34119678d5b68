"""Smoothing and resizing of real or complex pictures ``(..., y, x)``, as matrix products."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional


def blur(pictures: Tensor, width: float) -> Tensor:
    """A Gaussian mean with a standard deviation of `width` pixels. Borders are renormalised."""
    height, length = pictures.shape[-2:]
    return _separable(pictures, _gaussian(height, width), _gaussian(length, width))


def box_mean(pictures: Tensor, width: int) -> Tensor:
    """The mean over `width` × `width` pixels, for an odd `width`."""
    stack = pictures.reshape(-1, *pictures.shape[-2:])
    means = functional.avg_pool2d(stack, width, 1, width // 2, count_include_pad=False)
    return means.reshape(pictures.shape)


def power(values: Tensor) -> Tensor:
    """``|values|²``, without the root that ``abs`` takes."""
    return values.real.square() + values.imag.square()


@lru_cache(maxsize=32)
def _gaussian(size: int, width: float) -> Tensor:
    with torch.inference_mode(False):
        position = torch.arange(size, dtype=torch.float32)
        distance = (position[:, None] - position).abs() / width
        # Cutting the tails keeps subnormal numbers, which are slow, out of the products.
        return functional.normalize((-distance.square() / 2).exp() * (distance < 4), p=1)


def _separable(pictures: Tensor, down: Tensor, across: Tensor) -> Tensor:
    if pictures.is_complex():
        parts = _separable(torch.stack([pictures.real, pictures.imag]), down, across)
        return torch.complex(parts[0], parts[1])
    return down.to(pictures) @ (pictures @ across.to(pictures).T)
