"""The centred, orthonormal Fourier transform, and cropping and padding about its centre.

All of it takes arrays and tensors alike.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import Array, constant, namespace


def fft(image: Array, dims: Sequence[int] = (-2, -1)) -> Array:
    """``fftshift(fftn(ifftshift(image), norm="ortho"))`` over `dims`."""
    return _transform(namespace(image).fft.fftn, image, dims, 1)


def ifft(kspace: Array, dims: Sequence[int] = (-2, -1)) -> Array:
    """The inverse of `fft`."""
    return _transform(namespace(kspace).fft.ifftn, kspace, dims, -1)


def _transform(plain: Any, values: Array, dims: Sequence[int], sign: int) -> Array:
    axes, xp = {axis % values.ndim for axis in dims}, namespace(values)
    shape = tuple(values.shape[at] if at in axes else 1 for at in range(min(axes), values.ndim))
    dtype = xp.complex128 if values.dtype in (xp.float64, xp.complex128) else xp.complex64
    before, after = constant(_ramps, (shape, sign), values, dtype)
    unscaled = "backward" if sign > 0 else "forward"
    result = plain(values * before, None, tuple(dims), unscaled)
    result *= after
    return result


def _ramps(shape: tuple[int, ...], sign: int) -> NDArray[Any]:
    """Phases before and after the plain transform shift it in half the time that copies take."""
    before = after = np.ones(())
    for size in shape:
        middle, places = size // 2, np.arange(size)
        waves = np.exp(sign * 2j * np.pi * (places * middle % size) / size).round(15)
        before = np.multiply.outer(before, waves)
        after = np.multiply.outer(after, np.roll(waves, middle) / math.sqrt(size))
    return np.stack([before, after])


def space_of(values: Array) -> range:
    """The axes of ``(coil, [z,] y, x)`` that `fft` transforms for a plane or a volume."""
    return range(1, values.ndim)


def radii(shape: Sequence[int], like: Array) -> Array:
    """Each point's distance from the middle of a matrix, whose edges are at 1."""
    xp = namespace(like)
    axes = [xp.linspace(-1, 1, size, device=like.device) for size in shape]
    return xp.sqrt(sum(axis**2 for axis in xp.meshgrid(*axes, indexing="ij")))


def central(size: int, width: int) -> slice:
    """The `width` indices, out of `size`, whose middle is the centre ``size // 2``."""
    start = size // 2 - width // 2
    return slice(start, start + width)


def resize(array: Array, shape: Sequence[int]) -> Array:
    """Crop or zero-pad the last axes to `shape`, keeping index ``size // 2`` the centre.

    An `array` that has this shape comes back itself.
    """
    old: tuple[int, ...] = tuple(array.shape[-len(shape) :])
    if old == tuple(shape):
        return array
    kept: list[int] = list(map(min, old, shape))
    source: Any = (..., *map(central, old, kept))
    whole = (*array.shape[: -len(shape)], *shape)
    result = namespace(array).zeros(whole, dtype=array.dtype, device=array.device)
    result[..., *map(central, shape, kept)] = array[source]
    return result


def at_most(block: Array, width: int, axes: int = 2) -> Array:
    """The middle of `block`, no wider than `width` along any of its last `axes`."""
    return resize(block, [min(size, width) for size in block.shape[-axes:]])


def resampled(image: Array, shape: Sequence[int]) -> Array:
    """The same view and brightness on another matrix, by cropping or padding k-space."""
    gain = math.sqrt(math.prod(shape) / math.prod(image.shape[-2:]))
    return ifft(resize(fft(image), shape) * gain)


def nearest(values: Array, shape: Sequence[int]) -> Array:
    """As `resampled`, but by the nearest pixel, for maps whose edges would ring."""
    for axis, size in enumerate(shape, -len(shape)):
        if (old := values.shape[axis]) != size:
            values = picked(values, axis, constant(_nearest, (old, size), values, None))
    return values


def _nearest(old: int, size: int) -> NDArray[Any]:
    return (((np.arange(size) - size // 2) * old / size).round().astype(int) + old // 2) % old


def positions(size: int, like: Array) -> Array:
    """Those of `size` pixels, counted from the centre."""
    return namespace(like).arange(size, device=like.device) - size // 2


def picked(values: Array, axis: int, places: Array) -> Array:
    """``take``. Along the last axis, torch's ``index_select`` is several times as slow."""
    if isinstance(values, np.ndarray):
        return values.take(places, axis)
    if axis == -1:
        return values.gather(-1, places.expand(*values.shape[:-1], -1))
    return values.index_select(axis, places)
