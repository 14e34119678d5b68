"""The covariance of a plane's noise, as its fine detail shows it.

The fine detail is cut into cells. In each, the signal fills only the few directions of the coils
that see it, and these differ from cell to cell. So each cell shows the noise in all its other
directions, and expectation maximisation puts the pieces together. What signal is left can only
raise the estimate.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.arrays import like
from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import divided, peak_of
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.sampling import Sampling, line_axis
from unfoldr.mri.data.trajectory import NonCartesian, evenly

Band = tuple[float, float]

FILTERED = 0.12
"""At each end of the readout, a receiver's filter may take the noise out of this share."""

_OUTER, _INNER, _RAMP = (0.6, math.inf), (0.25, 0.75), 0.2  # Shares of the reach of k-space.
_PER_COIL, _LEAST = 4, 32  # The independent samples of a cell.
_MOST_CELLS = 128
_ROUNDS = 10
_HINT = 0.2  # The inner band's say in where the signal is. It alone does not select by chance.
_STEEPEST = 0.4  # A signal that falls less than this from band to band cannot be extrapolated.


@torch.no_grad()
def shown_covariance(kspace: KSpace, margin: float = FILTERED) -> Tensor:
    """``E[n nᴴ]`` of one sample across coils in double precision, less the readout's `margin`."""
    outer = _cells(kspace, _OUTER, margin)
    inner = _cells(kspace, _INNER, margin, outer.shape).covariances
    # Marchenko and Pastur: the largest eigenvalue that white noise gives.
    edge = (1 + math.sqrt(kspace.coils / outer.samples)) ** 2
    order = _trace(outer.covariances).argsort()
    estimate = outer.covariances[order[: -(-len(order) // 4)]].mean(0)
    white = whitening(estimate)
    count = len(white)
    for _ in range(_ROUNDS * bool(count)):
        high, low = (white @ each @ white.mH for each in (outer.covariances, inner))
        values, vectors = torch.linalg.eigh(high.lerp(low, _HINT))
        quiet = (vectors * (values < edge)[:, None]) @ vectors.mH
        # Signal that is too faint to be seen falls from band to band as all the signal does.
        fall = (_trace(high).mean() - count) / _trace(low).mean()
        fall = fall.clamp(0, _STEEPEST)
        excess = (quiet @ ((high - fall * low) / (1 - fall)) @ quiet - quiet).mean(0)
        # A direction that few cells show takes a longer step.
        stride = matrix_power(quiet.mean(0), -0.5, 0.1, 1)
        seen = torch.eye(count, device=white.device) + stride @ excess @ stride
        white = matrix_power(seen, -0.5, 0.4, 2) @ white
    root = torch.linalg.pinv(white)
    return root @ root.mH


def quiet_level(kspace: KSpace, covariance: Tensor) -> float:
    """A quick figure that is in proportion to the noise power, for noise like `covariance`."""
    white = whitening(covariance)
    values = torch.linalg.eigvalsh(white @ _cells(kspace, _OUTER, FILTERED).covariances @ white.mH)
    # The median is least moved by errors in `covariance`, but with few coils it holds signal.
    return float(values.quantile(0.5 - 0.25 / len(white)).clamp_min(0)) if len(white) else 0.0


def whitening(covariance: Tensor) -> Tensor:
    """Dead and doubled channels hold nothing of their own, and get no row."""
    variances, axes = torch.linalg.eigh(covariance)
    live = variances > 1e-9 * variances[-1]
    return (axes[:, live] * variances[live].rsqrt()).mH


class _Cells(NamedTuple):
    """Their `covariances` ``(cell, coil, coil)``, each of this many independent `samples`."""

    covariances: Tensor
    shape: tuple[int, int]
    samples: float


def _cells(
    kspace: KSpace, band: Band, margin: float, shape: tuple[int, int] | None = None
) -> _Cells:
    """Those of a `band`. Without a `shape`, they are large enough for the number of coils."""
    peak = peak_of(kspace.samples) or 1.0
    detail, independent = _detail(
        replace(kspace, samples=divided(kspace.samples, peak)), band, margin
    )
    area = max(_LEAST, _PER_COIL * kspace.coils) / independent
    height = min(detail.shape[1], round(math.sqrt(area) if kspace.sampling.on_grid else area / 3))
    height, width = shape or (height, min(detail.shape[2], math.ceil(area / height)))
    cells = detail.unfold(1, height, height).unfold(2, width, width).flatten(3).flatten(1, 2)
    some = for_linalg(cells[:, evenly(cells.shape[1], _MOST_CELLS)])
    some, size = some.transpose(0, 1).to(torch.complex128), height * width
    return _Cells(some @ some.mH * (peak**2 / size), (height, width), size * independent)


def _detail(kspace: KSpace, band: Band, margin: float) -> tuple[Tensor, float]:
    """A `band`'s coil images, or the spectra of its shots, which no streaks reach.

    They have the noise of a sample. The second result is the share of them that is independent.
    """
    sampling, mask = kspace.sampling, kspace.sampling.mask
    if sampling.on_grid:
        part: Any = sampling.extent
        dims, taper, lines = [-2, -1], np.ones(1), line_axis(mask[part])
    else:
        # Soft ends keep a shot's signal out of the band that its oversampling leaves to the noise.
        along = np.linspace(0, 1, mask.shape[1] + 2)[1:-1]
        taper = np.sin(np.pi / 2 * (8 * np.minimum(along, 1 - along)).clip(0, 1)) ** 2
        part, dims, lines = (mask.any(1),), [-1], 0
    points = as_points(sampling).points
    radius = np.linalg.norm(points / abs(points[mask]).max(0).clip(1), axis=-1)
    rise, fall = ((each / _RAMP).clip(0, 1) for each in (radius - band[0], band[1] - radius))
    window, mask = ((rise * fall * taper + 1e-9) * mask)[part], mask[part]
    gains = like((window / math.sqrt((window**2).mean())).astype(np.float32), kspace.samples)
    detail = torch.fft.ifftn(kspace.samples[:, *part] * gains, dim=dims, norm="ortho")
    squares = window[mask] ** 2
    return without_ends(detail, lines, margin), float(squares.mean() ** 2 / (squares**2).mean())


def without_ends(images: Tensor, lines: int | None, margin: float) -> Tensor:
    """Coil `images` that begin in the middle of the view, less the readout's `margin` each side.

    `lines` is the `line_axis` of their mask.
    """
    if lines is None:
        return images
    kept = (size := images.shape[2 - lines]) - 2 * int(margin * size)
    return images.roll(kept // 2, 2 - lines).narrow(2 - lines, 0, kept)


def as_points(sampling: Sampling) -> NonCartesian:
    """The samples of a mask, too, as points."""
    if not sampling.on_grid:
        return cast(NonCartesian, sampling)
    points = np.moveaxis(np.indices(sampling.shape), 0, -1) - np.array(sampling.shape) // 2
    return NonCartesian(sampling.mask, points.astype(np.float32), sampling.shape)


def _trace(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=-2, dim2=-1).real.sum(-1)


def matrix_power(matrix: Tensor, exponent: float, least: float, most: float) -> Tensor:
    """Of a Hermitian `matrix`, with its eigenvalues held within bounds."""
    values, vectors = torch.linalg.eigh(matrix)
    return (vectors * values.clamp(least, most) ** exponent) @ vectors.mH
