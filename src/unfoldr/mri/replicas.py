"""From an image and one pseudo-replica to each pixel's standard deviation, by pooling pixels.

Images are ``(y, x)``, real or complex. `zoom` is their pixels for each measured one, along an axis.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.filters import blur

Pixels = NDArray[Any]

STEP = 0.85
"""A replica's added noise, over the scan's own.

More would change what a method does. Less would magnify the jumps that its choices make.
"""

_POOLED = 3.0  # Pixels: the Gaussian's width. It holds about 110, which leave an error of 7%.
_LEVELS, _SLOPES = 16, 4  # The classes of pixels: by brightness, and for fewer of those by slope.
_RAYLEIGH = 2 - np.pi / 2  # The variance of a magnitude with no signal, over that with much.
_ROUGH = 1.4  # Noise over its fine detail, in variance, with room for the chance of the pooling.


def replica_deviation(image: Pixels, replica: Pixels, zoom: int = 1) -> Pixels:
    """How strongly `image` answers to noise, from a `replica` with `STEP` times as much added."""
    peak = float(max(abs(image).max(), abs(replica).max())) or 1.0
    image, change, width = image / peak, (replica - image) / (STEP * peak), _POOLED * zoom
    size = abs(image)
    levels = _ranks(size, _LEVELS)
    if not np.iscomplexobj(change):  # More noise raises a magnitude's floor, and that is no noise.
        change = change - _means(change, levels)
    # A smooth gain, such as that of the shading's field, has too few values to be pooled nearby.
    gained = image * blur(change * image.conj(), width) / (blur(size**2, width) + 1e-20)
    smooth = size**2 * (abs(gained) ** 2).sum() / ((size**2).sum() + 1e-20)
    squares = abs(change - gained) ** 2 + 1e-20
    # A prior leaves more noise on edges than between them. So each class has a factor of its own.
    soft, classes = blur(size, 0.5 * zoom), levels // _SLOPES * _SLOPES
    down, across = (np.roll(soft, 1, axis) - np.roll(soft, -1, axis) for axis in (0, 1))
    slopes = blur(down**2 + across**2, 0.6 * zoom)
    for level in np.unique(classes):
        classes[classes == level] += _ranks(slopes[classes == level], _SLOPES)
    factors = np.ones_like(squares)
    for _ in range(2):
        factors = _means(squares / blur(squares / factors, 2 * width), classes)
    return peak * np.sqrt(blur(squares / factors, width) * factors + smooth)


def within_scatter(image: Pixels, deviation: Pixels, zoom: int = 1) -> Pixels:
    """`deviation`, lowered where the pixels of `image` scatter less than that.

    Where there is no signal, a magnitude answers to more noise as it does in tissue. Yet it varies
    by only two thirds as much over repeats, and from pixel to pixel.
    """
    peak = float(abs(image).max()) or 1.0
    detail = abs(image - blur(image, zoom)) / peak
    scatter = peak * np.sqrt(_ROUGH * blur(detail**2, _POOLED * zoom))
    return scatter.clip(_RAYLEIGH**0.5 * deviation, deviation)


def _ranks(values: Pixels, count: int) -> NDArray[np.intp]:
    """The class of each value, of `count` classes that are as large as each other."""
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)


def _means(values: Pixels, classes: NDArray[np.intp]) -> Pixels:
    sums, counts = (np.bincount(classes.ravel(), each) for each in (values.ravel(), None))
    return (sums / counts.clip(1)).astype(values.dtype)[classes]
