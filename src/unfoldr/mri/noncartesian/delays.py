"""Gradient delays and eddy currents of radial scans, from the spokes themselves.

Each spoke is off by ``S · step``, for a symmetric S in samples (Peters and others, 2003), and
eddy currents give it a phase ``ψ · direction``. Where two spokes truly cross, they agree in every
coil. As in RING (Rosenzweig and others, 2019), that fixes S, and here ψ too. All the crossings are
fitted at once, on spokes that are interpolated exactly.

Spokes in a volume miss each other, but pass close by. There S is the one under which the samples
near k = 0 are likeliest.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import norm
from numpy.typing import NDArray

from unfoldr.core.arrays import Array, like, real_pairs
from unfoldr.core.filters import total_power
from unfoldr.mri.data.trajectory import NonCartesian, Points, evenly, spoke_steps
from unfoldr.mri.noncartesian.agreement import Centre
from unfoldr.mri.noncartesian.support import box, surprise

_MOST_SPOKES = 48
_REACH, _FINENESS = 8, 16  # Spokes are interpolated this many samples each way, this finely.
_STARTS = np.linspace(-3, 3, 25)
_STEPS = 6
_BASIN = 0.5  # Starts within this many samples lead to the same fit.
_LEAST_ERROR = 0.02
_LEAST_GAIN = 0.9  # The disagreement must fall to this share.
_STRIDES = (0.3, 0.2, 0.1, 0.1, 0.05, 0.03, 0.02, 0.01)  # In samples, of the search in a volume.
_VIEWS, _MISFITS = (0.4, 0.7, 1.1), (1e-4, 3e-3, 0.1)
_EVIDENCE = 0.3  # The gain in log-likelihood, for each sample, that its delays must bring.


class GradientErrors(NamedTuple):
    """S in samples, and ψ in radians, both over ([z,] y, x)."""

    delays: NDArray[np.float32]
    phase: NDArray[np.float32]

    @classmethod
    def of(cls, entries: NDArray[Any]) -> "GradientErrors":
        """From S's yy, xx and xy, and then ψ."""
        return cls(_symmetric(entries).astype(np.float32), entries[3:].astype(np.float32))

    def corrected(self, samples: Array, points: Points) -> tuple[Array, Points]:
        """The samples ``(coil, shot, sample)`` of spokes, and where they were truly measured."""
        if (steps := spoke_steps(points)) is None:
            return samples, points
        turns = np.exp(-1j * (steps @ self.phase) / norm(steps, axis=1))
        return samples * like(turns[:, None], samples), points + (steps @ self.delays)[:, None]

    def __str__(self) -> str:
        if len(self.delays) == 3:
            return "z {:.2f}, y {:.2f}, x {:.2f} samples".format(*self.delays.diagonal())
        (y, both), (_, x) = self.delays
        phase = f"; and a phase of up to {norm(self.phase):.2f} rad" * bool(self.phase.any())
        return f"x {x:.2f}, y {y:.2f}, xy {both:.2f} samples{phase}"


def gradient_errors(
    samples: NDArray[Any], sampling: NonCartesian
) -> Iterator[GradientErrors | None]:
    """The best fit, and then others to try if the shots disagree with it. None is no error.

    A changing contrast can pass for delays, so the second is None. Crossings cannot tell unequal
    delays on a symmetric object, so the last are those that the spokes' peaks show. Shots that are
    no spokes, or are too few, give only None.
    """
    used = np.flatnonzero(sampling.mask.any(1))
    used = used[evenly(len(used), _MOST_SPOKES)]
    points = sampling.points[used].astype(float)
    steps, middles = spoke_steps(points), norm(points, axis=2).argmin(1)
    if steps is None:
        yield None
        return
    # Near its end, a spoke is interpolated too poorly for a fit that nothing else confirms.
    whole = _REACH <= middles.min() <= middles.max() < points.shape[1] - _REACH
    if points.shape[2] == 3:
        enough = whole and len(used) == _MOST_SPOKES
        yield from [*(_in_volume(samples[:, used], points, steps) if enough else ()), None]
        return
    directions = steps / norm(steps, axis=1, keepdims=True)
    pairs = first, second = np.triu(abs(directions @ directions.T) < 0.8).nonzero()
    if len(first) < 6:
        yield None
        return
    origins, values = points[range(len(used)), middles], _interpolated(samples[:, used], middles)
    inverses = np.linalg.inv(np.stack([steps[first], -steps[second]], 2))
    slopes = np.diff(values, axis=1)

    def differences(errors: NDArray[Any]) -> NDArray[Any]:
        """Between the two spokes of each pair, where they would cross, relative to their size."""
        moved = origins + steps @ _symmetric(errors)
        turns = np.exp(-1j * (directions @ errors[3:]))[:, None]
        places = (inverses * (moved[second] - moved[first])[:, None]).sum(2).T
        places = ((places + _REACH) * _FINENESS).clip(0, 2 * _REACH * _FINENESS - 1e-6)
        one, other = (
            turns[spoke] * (values[spoke, at] + share[:, None] * slopes[spoke, at])
            for spoke, at, share in zip(pairs, places.astype(int), places % 1, strict=True)
        )
        return real_pairs(one - other).ravel() / (norm(real_pairs(one + other)) + 1e-30)

    def disagreement(errors: NDArray[Any]) -> float:
        return float(np.square(differences(errors)).sum())

    def preferred(known: NDArray[Any], other: NDArray[Any]) -> NDArray[Any]:
        return other if disagreement(other) < _LEAST_GAIN * disagreement(known) else known

    # Unequal delays are too far from equal ones for the fit, but show in where each spoke peaks.
    peaked = np.r_[_peaked(values, directions)[[0, 1, 0], [0, 1, 1]], 0, 0]
    if whole:
        equal = min(np.outer(_STARTS, [1, 1, 0, 0, 0]), key=disagreement)
        delayed = _gauss_newton(differences, equal, 3)
        if abs(peaked - delayed).max() > _BASIN:
            delayed = preferred(delayed, _gauss_newton(differences, peaked, 3))
        best = preferred(preferred(np.zeros(5), delayed), _gauss_newton(differences, delayed, 5))
        if abs(best).max() >= _LEAST_ERROR:
            yield GradientErrors.of(best)
    yield None
    yield GradientErrors.of(peaked)
    yield GradientErrors.of(_gauss_newton(differences, peaked, 3))


def _peaked(values: NDArray[Any], directions: NDArray[Any]) -> NDArray[Any]:
    """S, from where the `_interpolated` spokes peak. The object's phase moves that oddly."""
    peaks, axes = total_power(values, 2).argmax(1) / _FINENESS - _REACH, directions.shape[1]
    squares = (directions[:, None] * directions[..., None]).reshape(len(peaks), -1)
    return np.linalg.lstsq(np.c_[squares, directions], -peaks, 1e-9)[0][:-axes].reshape(axes, axes)


def _in_volume(samples: NDArray[Any], points: Points, steps: Points) -> Iterator[GradientErrors]:
    """A search from the peaks' S, along equal delays and each entry, in ever shorter strides."""
    spokes = _interpolated(samples, norm(points, axis=2).argmin(1))
    start = best = _peaked(spokes, steps / norm(steps, axis=1, keepdims=True))
    if not (centre := Centre.of(samples / abs(samples).max(), points + (steps @ start)[:, None])):
        return
    values = centre.values

    def cost(delays: NDArray[Any], views: Iterable[float]) -> tuple[float, float]:
        moved = np.concatenate(centre.points + (steps @ (delays - start))[:, None])
        return min((surprise(values, box(moved * v), _MISFITS)[0].min(), v) for v in views)

    (least, view), entries = cost(best, _VIEWS), np.eye(9).reshape(3, 3, 3, 3)
    ways = [np.eye(3), *np.maximum(entries, entries.mT)[np.triu_indices(3)]]
    for stride, way, sign in product(_STRIDES, ways, (1, -1)):
        if (tried := cost(best + sign * stride * way, [view])[0]) < least:
            best, least = best + sign * stride * way, tried
    if least < cost(0 * best, _VIEWS)[0] - _EVIDENCE:
        yield GradientErrors(best.astype(np.float32), np.zeros(3, np.float32))


def _gauss_newton(
    differences: Callable[[NDArray[Any]], NDArray[Any]], errors: NDArray[Any], free: int
) -> NDArray[Any]:
    """Lower the `differences` by the first `free` entries of the `errors`."""
    units, left = np.eye(free, len(errors)), differences(errors)
    for _ in range(_STEPS):
        slopes = 10 * np.stack(
            [differences(errors + h) - differences(errors - h) for h in units / 20]
        )
        curvature = slopes @ slopes.T
        damping = (1e-3 * curvature.trace() + 1e-12) * np.eye(free)
        change = np.linalg.solve(curvature + damping, slopes @ left) @ units
        trials = [(trial, differences(trial)) for trial in (errors - change, errors - 0.3 * change)]
        errors, left = min([*trials, (errors, left)], key=lambda trial: float(norm(trial[1])))
    return errors


def _interpolated(samples: NDArray[Any], middles: NDArray[np.intp]) -> NDArray[Any]:
    """``(shot, place, coil)`` about each spoke's middle sample, by the shift theorem."""
    turns = 2j * np.pi * np.fft.fftfreq(samples.shape[2])
    places = np.arange(-_REACH * _FINENESS, _REACH * _FINENESS + 1) / _FINENESS
    spectra = np.fft.fft(samples.astype(complex) / abs(samples).max())
    values = np.tensordot(
        spectra * np.exp(middles[:, None] * turns), np.exp(np.outer(turns, places)), 1
    )
    return np.ascontiguousarray(values.transpose(1, 2, 0))


def _symmetric(entries: NDArray[Any]) -> NDArray[Any]:
    return entries[[0, 2, 2, 1]].reshape(2, 2)
