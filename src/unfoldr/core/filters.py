"""Smoothing of images, and the power, phase and direction of complex ones.

What is typed `Array` takes arrays and tensors alike.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import Array, as_numpy, constant, namespace, real_pairs

if TYPE_CHECKING:
    from torch import Tensor


def blur(images: Array, width: float) -> Array:
    """A Gaussian mean with a standard deviation of `width` pixels. Borders are renormalised."""
    xp = namespace(images)
    if images.dtype in (xp.complex64, xp.complex128):
        return _joined(xp.stack([blur(images.real, width), blur(images.imag, width)], -1))
    down, across = (gaussian(size, width, images) for size in images.shape[-2:])
    return down @ (images @ across.T)


def gaussian(size: int, width: float, values: Array, cyclic: bool = False) -> Array:
    """The matrix that blurs real `values` along an axis, whose ends meet if it is `cyclic`."""
    return constant(_gaussian, (size, width, cyclic), values, values.dtype)


def _gaussian(size: int, width: float, cyclic: bool) -> NDArray[Any]:
    distance = abs(np.subtract.outer(*[np.arange(size)] * 2))
    distance = (np.minimum(distance, size - distance) if cyclic else distance) / width
    # Cutting the tails keeps subnormal numbers, which are slow, out of the products.
    weights = np.exp(-(np.minimum(distance, 4) ** 2) / 2) * (distance < 4)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def box_mean(images: "Tensor", width: int) -> "Tensor":
    """The mean over `width` × `width` pixels, for an odd `width`."""
    stack, pool = images.reshape(-1, *images.shape[-2:]), namespace(images).nn.functional.avg_pool2d
    return pool(stack, width, 1, width // 2, count_include_pad=False).reshape(images.shape)


def padded(planes: "Tensor", multiple: int) -> "Tensor":
    """With the last row and column repeated until both sides divide by `multiple`."""
    below, right = (-size % multiple for size in planes.shape[-2:])
    if not below and not right:
        return planes
    pad = namespace(planes).nn.functional.pad
    stack = pad(planes.flatten(0, -3), (0, right, 0, below), "replicate")
    return stack.unflatten(0, planes.shape[:-2])


def halved(planes: "Tensor") -> "Tensor":
    """The mean of each 2×2 block. Slices add up several times as fast as ``avg_pool2d``."""
    planes = padded(planes, 2)
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4


def high_pass(radius: Array) -> Array:
    """A window that keeps fine detail, for a `radius` that is 1 at the edge of k-space."""
    return ((radius - 0.35) / 0.45).clip(0, 1)


def power(values: Array) -> Array:
    """``|values|²``, without the root that ``abs`` takes."""
    parts = namespace(values).square(real_pairs(values))
    return parts[..., 0] + parts[..., 1]


def total_power(values: Array, axis: int = 0) -> Array:
    """The sum of `power` over an axis, by default that of the coils or the sets."""
    parts = namespace(values).square(real_pairs(values)).sum(axis % values.ndim)
    return parts[..., 0] + parts[..., 1]


def divided(values: Array, by: float) -> Array:
    """Complex `values` over a real number. The operator takes several times as long."""
    return _joined(real_pairs(values) / by)


def peak_of(values: Array) -> float:
    """The largest real or imaginary part by its size, which needs no root and cannot overflow."""
    parts = real_pairs(values)
    return float(namespace(values).maximum(parts.max(), -parts.min()).item())


def phase_of(values: "Tensor") -> "Tensor":
    """``values / |values|``, and 1 where they are zero."""
    return values.sgn().where(values != 0, 1)


def unit(vectors: "Tensor", axis: int = -3) -> "Tensor":
    """Scaled to length 1 along the `axis` of the coils, in each pixel that is not zero."""
    lengths = total_power(vectors, axis).clamp_min(1e-30).rsqrt()
    return vectors * lengths.unsqueeze(axis).to(vectors.dtype)


def _joined(pairs: Array) -> Array:
    """The inverse of `real_pairs`."""
    if isinstance(pairs, np.ndarray):
        return np.ascontiguousarray(pairs).view(np.result_type(pairs, np.complex64))[..., 0]
    return namespace(pairs).view_as_complex(pairs)


def effective_area(energy: Array) -> float:
    """The number of samples that hold most of the `energy`."""
    values = as_numpy(energy)
    return float(values.sum(dtype=float) ** 2 / np.square(values, dtype=float).sum())
