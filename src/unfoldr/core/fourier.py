"""The centred, orthonormal Fourier transform, and cropping and padding about its centre."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def fft(image: Tensor, dims: Sequence[int] = (-2, -1)) -> Tensor:
    """``fftshift(fftn(ifftshift(image)))`` over `dims`."""
    spectrum = torch.fft.fftn(torch.fft.ifftshift(image, dims), dim=dims, norm="ortho")
    return torch.fft.fftshift(spectrum, dims)


def ifft(kspace: Tensor, dims: Sequence[int] = (-2, -1)) -> Tensor:
    """The inverse of `fft`."""
    image = torch.fft.ifftn(torch.fft.ifftshift(kspace, dims), dim=dims, norm="ortho")
    return torch.fft.fftshift(image, dims)


def central(size: int, width: int) -> slice:
    """The `width` indices, out of `size`, whose middle is the centre ``size // 2``."""
    start = size // 2 - width // 2
    return slice(start, start + width)


def resize(array: Tensor, shape: Sequence[int]) -> Tensor:
    """Crop or zero-pad the last axes to `shape`, keeping index ``size // 2`` the centre."""
    old = array.shape[-len(shape) :]
    kept = [min(pair) for pair in zip(old, shape, strict=True)]
    result = array.new_zeros((*array.shape[: -len(shape)], *shape))
    source, target = ([..., *map(central, sizes, kept)] for sizes in (old, shape))
    result[*target] = array[*source]  # type: ignore[index]
    return result


def resampled(image: Tensor, shape: Sequence[int]) -> Tensor:
    """The same view and brightness on another matrix, by cropping or padding k-space."""
    gain = math.sqrt(math.prod(shape) / math.prod(image.shape[-2:]))
    return ifft(resize(fft(image), shape) * gain)


def nearest(values: Tensor, shape: Sequence[int]) -> Tensor:
    """As `resampled`, but by the nearest pixel, for maps whose edges would ring."""
    for axis, size in zip((-2, -1), shape, strict=True):
        if (old := values.shape[axis]) != size:
            picks = (positions(size, values) * old / size).round().long() + old // 2
            values = picked(values, axis, picks % old)
    return values


def positions(size: int, like: Tensor) -> Tensor:
    """Those of `size` pixels, counted from the centre."""
    return torch.arange(size, device=like.device) - size // 2


def picked(values: Tensor, axis: int, places: Tensor) -> Tensor:
    """``index_select``, which is several times as slow along the last axis."""
    if axis == -1:
        return values.gather(-1, places.expand(*values.shape[:-1], -1))
    return values.index_select(axis, places)
