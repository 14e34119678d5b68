"""Smoothing of pictures, and the power, phase and direction of complex ones."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional


def blur(pictures: Tensor, width: float) -> Tensor:
    """A Gaussian mean with a standard deviation of `width` pixels. Borders are renormalised."""
    if pictures.is_complex():
        return torch.complex(blur(pictures.real, width), blur(pictures.imag, width))
    height, length = pictures.shape[-2:]
    down, across = (gaussian(n, width, pictures.device).to(pictures) for n in (height, length))
    return down @ (pictures @ across.T)


def box_mean(pictures: Tensor, width: int) -> Tensor:
    """The mean over `width` × `width` pixels, for an odd `width`."""
    stack = pictures.reshape(-1, *pictures.shape[-2:])
    means = functional.avg_pool2d(stack, width, 1, width // 2, count_include_pad=False)
    return means.reshape(pictures.shape)


def padded(planes: Tensor, multiple: int) -> Tensor:
    """With the last row and column repeated until both sides divide by `multiple`."""
    below, right = (-size % multiple for size in planes.shape[-2:])
    if not below and not right:
        return planes
    stack = functional.pad(planes.flatten(0, -3), (0, right, 0, below), "replicate")
    return stack.unflatten(0, planes.shape[:-2])


def halved(planes: Tensor) -> Tensor:
    """The mean of each 2×2 block. Slices add up several times as fast as ``avg_pool2d``."""
    planes = padded(planes, 2)
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4


def high_pass(radius: Tensor) -> Tensor:
    """A window that keeps fine detail, for a `radius` that is 1 at the edge of k-space."""
    return ((radius - 0.35) / 0.45).clamp(0, 1)


def power(values: Tensor) -> Tensor:
    """``|values|²``, without the root that ``abs`` takes."""
    parts = torch.view_as_real(values.resolve_conj()).square()
    return parts[..., 0] + parts[..., 1]


def total_power(values: Tensor, axis: int = 0) -> Tensor:
    """The sum of `power` over an axis, by default that of the coils or the sets."""
    parts = torch.view_as_real(values.resolve_conj()).square().sum(axis % values.ndim)
    return parts[..., 0] + parts[..., 1]


def divided(values: Tensor, by: float) -> Tensor:
    """Complex `values` over a real number. The operator takes several times as long."""
    return torch.view_as_complex(torch.view_as_real(values.resolve_conj()) / by)


def peak_of(values: Tensor) -> float:
    """The largest real or imaginary part by its size, which needs no root and cannot overflow."""
    low, high = torch.view_as_real(values.detach().resolve_conj()).aminmax()
    return float(high.maximum(-low))


def phase_of(values: Tensor) -> Tensor:
    """``values / |values|``, and 1 where they are zero."""
    return torch.where(values == 0, 1, values.sgn())


def unit(vectors: Tensor) -> Tensor:
    """``(..., coil, y, x)``, scaled to length 1 in each pixel that is not zero."""
    lengths = total_power(vectors, -3).clamp_min(1e-30).rsqrt()
    return vectors * lengths.unsqueeze(-3).to(vectors.dtype)


@lru_cache(maxsize=32)
def gaussian(size: int, width: float, device: torch.device, cyclic: bool = False) -> Tensor:
    """The matrix that blurs along an axis, whose ends meet if it is `cyclic`."""
    with torch.inference_mode(False):
        position = torch.arange(size, dtype=torch.float32, device=device)
        distance = (position[:, None] - position).abs()
        distance = (distance.minimum(size - distance) if cyclic else distance) / width
        # Cutting the tails keeps subnormal numbers, which are slow, out of the products.
        return functional.normalize((-distance.square() / 2).exp() * (distance < 4), p=1)
