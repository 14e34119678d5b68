"""Which pixels of a slice hold signal, and how noisy they are."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unfoldr.relaxometry.least_squares import Values

_PATCH = 8
_POOL = 5  # The side of the neighbourhood whose residuals give a pixel's variance.
_FAINTEST = 0.01  # Of the scan's bright signal. Below it lie ringing and what is left of aliasing.
_MOST_COILS = 32  # Of a root-sum-of-squares, whose background has a power of 2 · coils · σ².


class Estimate(NamedTuple):
    """A quantity at each fitted pixel, and its standard error."""

    value: Values
    error: Values


@dataclass(frozen=True)
class Pixels:
    """The pixels of a slice that hold signal, scaled so that the scan's bright signal is 1.

    Attributes:
        data: ``(time, pixel)``.
        mask: ``(y, x)``: where they lie.
        noise: The noise's variance in a real or imaginary part.
        floor: The mean power of a pixel with no signal.
    """

    data: Values
    mask: Values
    noise: float
    floor: float

    @classmethod
    def of(cls, images: Values) -> "Pixels":
        """From scaled `images` ``(time, y, x)``. A pixel that is not finite has no signal."""
        images = np.where(np.isfinite(images).all(0), images, 0)
        power = abs(images) ** 2
        phased = np.iscomplexobj(images)
        noise, floor = _noise(np.sqrt(power), 1 if phased or images.min() < 0 else _MOST_COILS)
        mask = _above(power, floor) & (power.max(0) > _FAINTEST**2)
        return cls(np.ascontiguousarray(images[:, mask]), mask, noise + 1e-12, floor + 2e-12)

    @property
    def signed(self) -> bool:
        """Whether they are more than magnitudes."""
        return np.iscomplexobj(self.data) or bool((self.data < 0).any())

    def image(self, values: Values, elsewhere: float = 0) -> Values:
        image = np.full(self.mask.shape, elsewhere, np.float32)
        image[self.mask] = values
        return image

    def variance(self, residual: Values, freedom: int) -> Values:
        """The noise's variance at each pixel, from residuals with so many degrees of `freedom`.

        One pixel's residual is too uncertain, so its neighbours' are pooled.
        """
        if freedom < 1:
            return np.full(len(residual), self.noise)
        total, count = (
            box_sum(each, _POOL)[self.mask] for each in (self.image(residual), self.mask)
        )
        return np.asarray(total / (count * freedom))


def box_sum(images: Values, side: int) -> Values:
    """Each pixel's sum over the square around it."""
    for _ in "yx":
        padded = np.pad(images, [(0, 0)] * (images.ndim - 1) + [(side // 2, side // 2)])
        shifted = (padded[..., at : at + images.shape[-1]] for at in range(side))
        images = sum(shifted, np.zeros((), np.float32)).mT
    return images


def _above(power: Values, floor: float) -> Values:
    """Whether the mean power of the first few images, or of all, is more than noise could have.

    A pixel counts if it is far above the noise, or a little and amid others that are.
    """
    counts = np.arange(1, len(power) + 1, dtype=np.float32)[:, None, None]
    # The cube root of a χ² variable is nearly normal (Wilson and Hilferty, 1931).
    excess = np.cbrt(power.cumsum(0) / counts / max(floor, 1e-30)) - 1 + 1 / (9 * counts)
    scores = (3 * np.sqrt(counts) * excess).max(0)
    amid = box_sum(scores > 2.5, 3) > 0.6 * box_sum(np.ones_like(scores), 3)
    return np.asarray(scores > np.where(amid, 1.5, 5))


def _noise(magnitudes: Values, coils: int) -> tuple[float, float]:
    """σ² and the background's power, from patches that are weak and alike at all times.

    Where there are none, a patch's smallest principal component tells the noise.
    """
    times, rows, columns = magnitudes.shape
    height = min(_PATCH, rows)
    width = min(_PATCH**2 // height, columns)
    whole = magnitudes[:, : rows - rows % height, : columns - columns % width]
    patches = whole.reshape(times, rows // height, height, -1, width).transpose(1, 3, 0, 2, 4)
    patches = patches.reshape(-1, times, height * width).astype(np.float64)
    patches = patches[(patches.max(1) > 0).mean(1) > 0.9]  # Scanners blank what they did not see.
    first, size = patches[:, :4], height * width
    if not len(patches) or size < _PATCH**2 / 2:
        return 0.0, 0.0
    # Marchenko and Pastur's law says by how much the smallest falls short.
    shortfall = (1 - np.sqrt((first.shape[1] - 1) / size)) ** 2
    variance = np.linalg.eigvalsh(first @ first.mT / size)[:, 0].clip(0) / shortfall
    power = (patches**2).mean((1, 2))
    # The background's magnitudes have a variance of about σ² / 2, whatever the number of coils.
    empty = (patches.mean(2).var(1) < variance / _PATCH) & (power < (4 * coils + 6) * variance)
    if empty.mean() < 0.02:
        noise = float(np.quantile(variance, 0.4))
        return noise, 2 * noise
    floor = float(np.quantile(power[empty], 0.4))
    return floor / (2 * max(1, round(np.median(power[empty] / variance[empty]) / 4.2))), floor
