"""The centred, orthonormal Fourier transform, and cropping and padding about its centre."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor


def fft(image: Tensor, dims: Sequence[int] = (-2, -1)) -> Tensor:
    """``fftshift(fftn(ifftshift(image)))`` over `dims`."""
    before, after = _ramps_for(image, dims, 1)
    return torch.fft.fftn(image * before, dim=dims).mul_(after)


def ifft(kspace: Tensor, dims: Sequence[int] = (-2, -1)) -> Tensor:
    """The inverse of `fft`."""
    before, after = _ramps_for(kspace, dims, -1)
    return torch.fft.ifftn(kspace * before, dim=dims, norm="forward").mul_(after)


def _ramps_for(values: Tensor, dims: Sequence[int], sign: int) -> tuple[Tensor, Tensor]:
    axes = {axis % values.ndim for axis in dims}
    shape = tuple(values.shape[at] if at in axes else 1 for at in range(min(axes), values.ndim))
    return _ramps(shape, sign, torch.promote_types(values.dtype, torch.complex64), values.device)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _ramps(
    shape: tuple[int, ...], sign: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Phases before and after the plain transform shift it in half the time that copies take."""
    before = after = np.ones(())
    for size in shape:
        middle, places = size // 2, np.arange(size)
        waves = np.exp(sign * 2j * np.pi * (places * middle % size) / size).round(15)
        before = np.multiply.outer(before, waves)
        after = np.multiply.outer(after, np.roll(waves, middle) / math.sqrt(size))
    first, second = (torch.tensor(each, dtype=dtype, device=device) for each in (before, after))
    return first, second


def central(size: int, width: int) -> slice:
    """The `width` indices, out of `size`, whose middle is the centre ``size // 2``."""
    start = size // 2 - width // 2
    return slice(start, start + width)


def resize(array: Tensor, shape: Sequence[int]) -> Tensor:
    """Crop or zero-pad the last axes to `shape`, keeping index ``size // 2`` the centre.

    An `array` that has this shape comes back itself.
    """
    if (old := array.shape[-len(shape) :]) == tuple(shape):
        return array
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
