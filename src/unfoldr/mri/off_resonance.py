"""Off-resonance: a sample at the time t is ``Σ_r x(r) exp(−2πi f(r) t) exp(−2πi k·r / N)``.

The first exponential is factored into a few products of a curve in time and a map, by an SVD over
a histogram of f (Sutton, Noll and Fessler, 2003). Each product costs one transform.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.arrays import like
from unfoldr.core.fourier import nearest
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.physics import Physics
from unfoldr.mri.data.sampling import Sampling
from unfoldr.mri.data.trajectory import NonCartesian
from unfoldr.mri.effect import Effect
from unfoldr.mri.encoding import Sampler

Values = NDArray[Any]

_MOST_CYCLES = 300  # EPI of 100 ms at 7 T has up to 150.
_ERROR = 5e-3  # A bound on the RMS error of the products, which then lies 60 dB below the peak.
_STEPS_PER_CYCLE = 24  # Of the tables, whose linear interpolation then errs by less than that.


@dataclass(frozen=True, eq=False)
class FieldMap(Physics):
    """A plane's off-resonance.

    Attributes:
        hertz: f, on the plane's matrix.
        seconds: t: ``(ky, kx)`` on the grid, and else ``(sample,)``, the same in each shot.
    """

    hertz: Values
    seconds: Values

    def __post_init__(self) -> None:
        if (cycles := np.ptp(self.hertz) * np.ptp(self.seconds)) > _MOST_CYCLES:
            raise UnfoldrError(
                f"The field map spans {np.ptp(self.hertz):.0f} Hz, and so {cycles:.0f} turns "
                f"in a shot of {1000 * np.ptp(self.seconds):.3g} ms, which no image survives.",
                "Give the map in Hz, --dwell in microseconds and --echo-spacing in milliseconds.",
            )

    def on(self, fourier: Sampler, sampling: Sampling) -> Sampler:
        hertz = nearest(self.hertz, fourier.coverage.shape)
        places = np.argwhere(sampling.mask)
        if isinstance(sampling, NonCartesian):
            k, seconds = sampling.used, self.seconds[places[:, 1]]
        else:
            k, sides = places - np.array(sampling.shape) // 2, np.array(self.seconds.shape)
            seconds = self.seconds[*(k + sides // 2).clip(0, sides - 1).T]
        return OffResonance(fourier, hertz, seconds, 1 / (4 + (k * k).sum(1)))


class OffResonance(Effect):
    """Around any `fourier`, for a field in `hertz` ``(*space)`` and samples at `seconds`.

    It is the most exact for the samples that are expected to have the most `energy`.
    """

    def __init__(self, fourier: Sampler, hertz: Values, seconds: Values, energy: Values) -> None:
        super().__init__(fourier)
        self.sample_shape = seconds.shape
        curves, maps = (like(each, fourier.coverage) for each in factors(hertz, seconds, energy))
        self.terms = list(zip(curves, maps, strict=True))

    def forward(self, images: Tensor) -> Tensor:
        samples = images.new_zeros(())
        for curve, weights in self.terms:
            samples = samples.addcmul(self.fourier.forward(images * weights), curve)
        return samples

    def adjoint(self, samples: Tensor) -> Tensor:
        images = samples.new_zeros(())
        for curve, weights in self.terms:
            images = images.addcmul(self.fourier.adjoint(samples * curve.conj()), weights.conj())
        return images


def factors(hertz: Values, seconds: Values, energy: Values) -> tuple[Values, Values]:
    """Curves ``(term, *seconds.shape)`` and maps ``(term, *hertz.shape)``, as few as will do."""
    (f, f0, band), (t, t0, duration) = _centred(hertz), _centred(seconds)
    cycles = band * duration
    nodes = np.linspace(-0.5, 0.5, 16 + math.ceil(_STEPS_PER_CYCLE * cycles))
    some = np.linspace(-0.5, 0.5, 24 + math.ceil(4 * cycles))
    # Rare values count for less, and so an outlier costs no term.
    roots = _root_shares(f, None, len(nodes))[:, None]
    waves = _turned(cycles * np.outer(nodes, some)) * _root_shares(t, energy, len(some))
    left, values, right = np.linalg.svd(roots * waves, full_matrices=False)
    count = np.count_nonzero(np.cumsum(values[::-1] ** 2) > _ERROR**2)
    maps = (waves @ right[:count].conj().T).T
    fitting = (roots * left[:, :count] / values[:count]).conj().T.astype(np.complex64)
    curves = fitting @ _turned(cycles * np.outer(nodes, nodes))
    return (
        _looked_up(curves, t) * _turned(f0 * (seconds - t0)),
        _looked_up(maps.astype(np.complex64), f) * _turned(hertz * t0),
    )


def _centred(values: Values) -> tuple[Values, float, float]:
    """The `values` brought to ±0.5, their middle and their range."""
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    middle, width = (low + high) / 2, high - low
    return ((values - middle) / (width or 1)).clip(-0.5, 0.5), middle, width


def _root_shares(places: Values, weights: Values | None, count: int) -> Values:
    """Of the `weights` that lie nearest to each of `count` nodes within ±0.5."""
    sums = np.bincount(((places.ravel() + 0.5) * (count - 1)).round().astype(int), weights, count)
    return np.asarray(np.sqrt(sums / (sums.sum() or 1)))


def _turned(cycles: Values) -> NDArray[np.complex64]:
    angles = (-2 * np.pi * cycles).astype(np.float32)
    return np.asarray(np.cos(angles) + 1j * np.sin(angles))


def _looked_up(table: Values, places: Values) -> Values:
    """The rows of a `table` that spans ±0.5, interpolated."""
    at = ((places + 0.5) * (table.shape[1] - 1)).astype(np.float32)
    below = at.astype(np.int32).clip(max=table.shape[1] - 2)
    share = at - below.astype(np.float32)
    return np.asarray(table.take(below, 1) + np.diff(table).take(below, 1) * share)
