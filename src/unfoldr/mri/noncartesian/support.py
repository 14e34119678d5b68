"""How far the object reaches, as the densely sampled centre of k-space shows it.

Samples of an object of bounded size vary smoothly. So they are a Gaussian process whose covariance
is the transform of the object's support, and the truth is the hypothesis that makes them likeliest.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.filters import power
from unfoldr.mri.data.kspace import Shots

ABOVE_NOISE = 20
"""Samples hold signal if they have this many times the median's power, which bounds the noise."""

_POINTS = 640
_COMPONENTS = 8
_MISFITS = (1e-4, 2e-3, 4e-2)  # The share of a sample's power that no neighbour can tell.
_LEEWAY = 1.08  # An object that touches the edge of a view still lies in it.
_EVIDENCE = 0.03  # The gain in log-likelihood, for each sample, that a larger view must bring.
_FAINT, _SIGMAS = 0.02, 8  # A margin is empty below this share of the signal, or within noise.


@torch.no_grad()
def shadow(samples: Tensor, points: Tensor) -> float:
    """How much of the view that their spacing resolves the signal of shots fills, from 0 to 1.

    The transform along a spoke is the object's projection; along a curve it only ranks objects.
    The outer half of k-space has the inner half's noise, so their difference has none.
    """
    radii, used = points.to(samples.device).norm(dim=-1), (samples != 0).any(0)
    if not used.any():
        return 0.0
    samples, inner = samples / samples.abs().max(), radii <= radii[used].median()
    # Mirrored, a shot that starts at the peak has no step there to spread over the view.
    parts = torch.stack([samples * inner, samples * ~inner])
    spectra = power(torch.fft.fft(torch.cat([parts, parts.flip(-1)], -1))).sum(1)
    signal = spectra[0] - spectra[1]
    places, order = torch.fft.fftfreq(signal.shape[-1]).abs().sort(descending=True)
    beyond, variance = (each.sum(0).cpu()[order].cumsum(0) for each in (signal, signal.square()))
    filled = places[(beyond > _FAINT * beyond[-1]) & (beyond > _SIGMAS * variance.sqrt())]
    return 2 * float(filled[0]) if len(filled) else 0.0


@torch.no_grad()
def needed_view(scan: Shots, views: Sequence[float]) -> tuple[float, float]:
    """How many fields of view the signal spans along y and x, of the ascending `views`."""
    if len(views) == 1:
        return views[0], views[0]
    points, samples = scan.trajectory[scan.mask].cpu().double(), scan.samples[:, scan.mask].cpu()
    # Samples that all but coincide say nothing of the support.
    first = torch.from_numpy(np.unique((points * 4).round().numpy(), axis=0, return_index=True)[1])
    chosen = first[points[first].norm(dim=1).argsort()[:_POINTS]]
    points = points[chosen]
    nearest = torch.cdist(points, points).fill_diagonal_(torch.inf).amin(1)
    if nearest.quantile(0.25) > 0.95 / views[0]:
        return views[0], views[0]  # As on a Cartesian grid, a larger view would only alias.
    values = levelled(samples[:, chosen], points.norm(dim=1))

    @cache
    def cost(y: float, x: float) -> float:
        correlation = box(points * _LEEWAY, y, x)
        return min(float(surprise(values, correlation, misfit)[0]) for misfit in _MISFITS)

    best = min(views, key=lambda view: cost(view, view))
    enough = cost(best, best) + _EVIDENCE
    both = next(view for view in views if cost(view, view) <= enough)
    y = next(view for view in views if cost(view, both) <= enough)
    return y, next(view for view in views if cost(y, view) <= enough)


def box(points: Tensor, y: float, x: float) -> Tensor:
    """The correlation of the samples at `points`, for an object that spans `y` by `x` views."""
    offsets = points[:, None] - points
    return torch.sinc(y * offsets[..., 0]) * torch.sinc(x * offsets[..., 1])


def levelled(samples: Tensor, radii: Tensor) -> Tensor:
    """From ``(coil, point)`` to real ``(point, component)``, of unit power at each radius."""
    values = samples.to(torch.complex128) / samples.abs().max()
    values = torch.linalg.eigh(values @ values.mH)[1][:, -_COMPONENTS:].mH @ values
    near = (-(radii[:, None] - radii).square() / 2).exp()
    level = (near @ power(values).sum(0) / near.sum(1)).sqrt()
    return torch.cat([values.real, values.imag]).T / level[:, None]


def surprise(values: Tensor, correlation: Tensor, misfit: float) -> tuple[Tensor, Tensor]:
    """The negative log-likelihood per sample, at the best variance; and the misfit's power there.

    `values` are ``(..., point, component)``.
    """
    eye = torch.eye(len(correlation), device="cpu")
    factor = torch.linalg.cholesky(correlation + misfit * eye)
    white = torch.linalg.solve_triangular(factor, values, upper=False)
    variance = white.square().sum(-1).mean(-1)
    return variance.log() + 2 * factor.diagonal().log().mean(), misfit * variance
