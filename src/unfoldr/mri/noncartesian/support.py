"""How far the object reaches, as the densely sampled centre of k-space shows it.

Samples of an object of bounded size vary smoothly. So they are a Gaussian process whose covariance
is the transform of the object's support, and the truth is the hypothesis that makes them likeliest.
"""

from collections.abc import Sequence
from functools import cache, reduce
from operator import imul
from typing import Any

import numpy as np
from numpy.linalg import norm
from numpy.typing import NDArray

from unfoldr.core.filters import total_power
from unfoldr.core.nufft import NufftPlan
from unfoldr.mri.data.trajectory import NonCartesian, Points, density_weights, evenly

_POINTS = 640
_COMPONENTS = 8
_MISFITS = (1e-4, 2e-3, 4e-2)  # The share of a sample's power that no neighbour can tell.
# The box that suits an object best, over its size, by its axes. One that touches the edge of a view
# still lies in it, and a body leaves most of its cube empty.
_LEEWAY = {2: 1.08, 3: 0.85}
_GLIMPSE, _VISIBLE = 32, 0.2  # The side of a coarse volume, and the share of bright that counts.
_EVIDENCE = 0.03  # The gain in log-likelihood, for each sample, that a larger view must bring.
_FAINT, _SIGMAS = 0.02, 8  # A margin is empty below this share of the signal, or within noise.


def filled_share(samples: NDArray[Any], points: Points) -> float:
    """How much of the view that their spacing resolves the signal of shots fills, from 0 to 1.

    The transform along a spoke is the object's projection; along a curve it only ranks objects.
    The outer half of k-space has the inner half's noise, so their difference has none.
    """
    radii, used = norm(points, axis=-1), samples.any(0)
    if not used.any():
        return 0.0
    if points.shape[-1] == 3:
        return _filled_volume(samples[:, used] / abs(samples).max(), points, used)
    samples, inner = samples / abs(samples).max(), radii <= np.median(radii[used])
    # Mirrored, a shot that starts at the peak has no step there to spread over the view.
    signal = np.subtract(
        *(
            total_power(np.fft.fft(np.concatenate([part, part[..., ::-1]], -1), norm="ortho"))
            for part in (samples * inner, samples * ~inner)
        )
    )
    places = abs(np.fft.fftfreq(signal.shape[-1]))
    order = np.argsort(-places, stable=True)
    beyond, variance = (each.sum(0, float)[order].cumsum() for each in (signal, signal**2))
    filled = (beyond > _FAINT * beyond[-1]) & (beyond > _SIGMAS * np.sqrt(variance))
    return 2 * float(places[order][filled].max(initial=0))


def _filled_volume(samples: NDArray[Any], points: Points, used: Any) -> float:
    """Projections of a volume fade long before its edge, so this looks at a coarse image."""
    step = np.median(norm(np.diff(points[evenly(len(points), _POINTS)], axis=1), axis=2))
    radii = norm(points := points[used] / max(step, 1e-9), axis=1) / _GLIMPSE
    inner, shape = radii < 0.5, (_GLIMPSE,) * 3
    if not inner.any():
        return 0.0
    weights = density_weights(points[inner], shape) * np.cos(np.pi * radii[inner]) ** 2
    image = total_power(NufftPlan(points[inner], shape, 1e-2).adjoint(samples[:, inner] * weights))
    places = np.argwhere(image >= _VISIBLE**2 * np.quantile(image, 0.999)) - _GLIMPSE // 2
    return float(2 * (abs(places).max() - 0.5) / _GLIMPSE)


def needed_view(
    samples: NDArray[Any], sampling: NonCartesian, views: Sequence[float]
) -> list[float]:
    """How many fields of view the signal spans along each axis, of the ascending `views`."""
    points, axes = sampling.used, len(sampling.shape)
    if len(views) == 1:
        return [views[0]] * axes
    # Samples that all but coincide say nothing of the support. A volume has room for fewer.
    cells = (points * (4 if axes == 2 else 1.5)).round() @ 2.0 ** (16 * np.arange(axes)[::-1])
    first = np.unique(cells, return_index=True)[1]
    chosen = first[norm(points[first], axis=1).argsort(stable=True)[:_POINTS]]
    points = points[chosen].astype(float)
    distances = norm(points[:, None] - points, axis=2)
    np.fill_diagonal(distances, distances.max() + 1 / views[0])
    if np.quantile(distances.min(1), 0.25) > 0.95 / views[0]:
        return [views[0]] * axes  # As on a Cartesian grid, a larger view would only alias.
    values = levelled(samples[:, sampling.mask][:, chosen], norm(points, axis=1))

    @cache
    def cost(*spans: float) -> float:
        return float(surprise(values, box(points * _LEEWAY[axes] * spans), _MISFITS)[0].min())

    enough = min(cost(*[view] * axes) for view in views) + _EVIDENCE
    spans = [next(view for view in views if cost(*[view] * axes) <= enough)] * axes
    for at in range(axes):
        spans[at] = next(v for v in views if cost(*spans[:at], v, *spans[at + 1 :]) <= enough)
    return spans


def box(points: NDArray[Any]) -> NDArray[Any]:
    """The correlation of the samples at `points`, for an object that fills the view."""
    return np.asarray(reduce(imul, map(_sinc_of_differences, points.T)))


def _sinc_of_differences(places: NDArray[Any]) -> NDArray[Any]:
    """By the sine's addition theorem, which is several times as quick as a sine for each pair."""
    phases = np.pi * places
    sines, cosines, apart = np.sin(phases), np.cos(phases), np.subtract.outer(phases, phases)
    waves = np.stack([sines, -cosines], 1) @ np.stack([cosines, sines])
    same = np.flatnonzero((apart <= 1e-5) & (apart >= -1e-5))
    waves.flat[same] = apart.flat[same] = 1
    return np.divide(waves, apart, out=waves)


def levelled(samples: NDArray[Any], radii: NDArray[Any]) -> NDArray[Any]:
    """From ``(coil, point)`` to real ``(component, point)``, of unit power at each radius."""
    values = samples.astype(complex) / abs(samples).max()
    values = np.linalg.eigh(values @ values.conj().T)[1][:, -_COMPONENTS:].conj().T @ values
    near = np.exp(-np.square(radii[:, None] - radii) / 2)
    level = np.sqrt(near @ total_power(values) / near.sum(1))
    return np.concatenate([values.real, values.imag]) / level


def surprise(
    values: NDArray[Any], correlation: NDArray[Any], misfits: Sequence[float]
) -> NDArray[Any]:
    """The negative log-likelihood per sample, at the best variance; and the misfit's power there.

    `values` are ``(..., component, point)``, and the result is ``(2, misfit, ...)``.
    """
    # NumPy has no triangular solver, but Cholesky's method solves the rows that border a matrix.
    count, rows = len(correlation), values.reshape(-1, len(correlation))
    bordered, found = np.block([[correlation, rows.T], [rows, 1e30 * np.eye(len(rows))]]), []
    for misfit in misfits:
        np.fill_diagonal(bordered[:count], 1 + misfit)
        factor = np.linalg.cholesky(bordered.T)
        variance = np.square(factor[count:, :count]).reshape(values.shape).sum(-2).mean(-1)
        volume = 2 * np.log(factor.diagonal()[:count]).mean()
        found.append((np.log(variance) + volume, misfit * variance))
    return np.swapaxes(found, 0, 1)
