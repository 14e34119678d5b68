"""How far the object reaches, as the densely sampled centre of k-space shows it.

Samples of an object of bounded size vary smoothly. So they are a Gaussian process whose covariance
is the transform of the object's support, and the truth is the hypothesis that makes them likeliest.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.filters import power
from unfoldr.mri.noncartesian.shots import Shots

_POINTS = 640
_COMPONENTS = 8
_MISFITS = (1e-4, 2e-3, 4e-2)  # The share of a sample's power that no neighbour can tell.
_LEEWAY = 1.08  # An object that touches the edge of a view still lies in it.
_EVIDENCE = 0.03  # The gain in log-likelihood, for each sample, that a larger view must bring.


@torch.no_grad()
def needed_view(scan: Shots, views: Sequence[float]) -> tuple[float, float]:
    """How many fields of view the signal spans along y and x, of the ascending `views`."""
    if len(views) == 1:
        return views[0], views[0]
    points, samples = scan.points.cpu().double(), scan.samples[:, scan.mask].cpu()
    # Samples that all but coincide say nothing of the support.
    first = torch.from_numpy(np.unique((points * 4).round().numpy(), axis=0, return_index=True)[1])
    chosen = first[points[first].norm(dim=1).argsort()[:_POINTS]]
    surprise, offsets = (
        _surprise(points[chosen], samples[:, chosen]),
        points[chosen, None] - points[chosen],
    )

    nearest = offsets.norm(dim=2).fill_diagonal_(torch.inf).amin(1)
    if nearest.quantile(0.25) > 0.95 / views[0]:
        return views[0], views[0]  # As on a Cartesian grid, a larger view would only alias.
    offsets = offsets * _LEEWAY

    @cache
    def cost(y: float, x: float) -> float:
        box = torch.sinc(y * offsets[..., 0]) * torch.sinc(x * offsets[..., 1])
        return min(float(surprise(box, misfit)) for misfit in _MISFITS)

    best = min(views, key=lambda view: cost(view, view))
    enough = cost(best, best) + _EVIDENCE
    both = next(view for view in views if cost(view, view) <= enough)
    y = next(view for view in views if cost(view, both) <= enough)
    return y, next(view for view in views if cost(y, view) <= enough)


def _surprise(points: Tensor, samples: Tensor) -> Callable[[Tensor, float], Tensor]:
    """From a correlation matrix to the negative log-likelihood per sample, at the best variance.

    The samples are first divided by their level at each radius.
    """
    values = samples.to(torch.complex128) / samples.abs().max()
    values = torch.linalg.eigh(values @ values.mH)[1][:, -_COMPONENTS:].mH @ values
    radius = points.norm(dim=1)
    near = (-(radius[:, None] - radius).square() / 2).exp()
    level = (near @ power(values).sum(0) / near.sum(1)).sqrt()
    columns = torch.cat([values.real, values.imag]).T / level[:, None]

    def cost(correlation: Tensor, misfit: float) -> Tensor:
        factor = torch.linalg.cholesky(correlation + misfit * torch.eye(len(points), device="cpu"))
        white = torch.linalg.solve_triangular(factor, columns, upper=False)
        return white.square().sum().log() + 2 * factor.diagonal().log().mean()

    return cost
