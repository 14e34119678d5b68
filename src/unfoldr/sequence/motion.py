"""Motion compensation from measurements alone: Lucas-Kanade steps, from coarse to fine.

A flow is ``(batch, 2, y, x)`` on a grid of cells: the (x, y) offset, in pixels, at which each cell
of this frame is found in the last one. Pictures are ``(batch, 1, y, x)``.
"""

import torch
from torch import Tensor
from torch.nn import functional

from unfoldr.core.operators import LinearOperator
from unfoldr.sequence import CELL

_REDUCTIONS = (8, 8, 4, 2)
_DAMPING = 3e-6  # Holds the flow still where the picture is flat ...
_MISFIT_DAMPING = 0.03  # ... and where no shift explains the change.


@torch.no_grad()
def estimate_flow(last: Tensor, seen: Tensor, sensing: LinearOperator) -> Tensor:
    """The flow that minimises ``‖x − A warp(last)‖²`` locally, given `seen`, which is ``Aᵀx``.

    The rows of A must be orthonormal. The coarse steps compare reduced pictures, and so rely on A
    to measure the low frequencies.
    """
    flow = last.new_zeros(len(last), 2, last.shape[2] // CELL, last.shape[3] // CELL)
    pyramid = {1: torch.cat([last, seen], dim=1)}
    for factor in sorted(set(_REDUCTIONS)):
        pyramid[factor] = functional.interpolate(pyramid[factor // 2], None, 0.5, "bilinear")
    for factor in _REDUCTIONS:
        small, target = pyramid[factor].split(1, dim=1)
        flow = _refine(flow, warp(small, flow, factor), target, factor)
    return _refine(flow, sensing.adjoint(sensing.forward(warp(last, flow))), seen, 1)


def warp(picture: Tensor, flow: Tensor, factor: int = 1) -> Tensor:
    """Move a picture, reduced by `factor`, along `flow`, with bicubic interpolation."""
    height, width = picture.shape[2:]
    scale = flow.new_tensor([2 / width, 2 / height])[:, None, None] / factor
    grid = functional.interpolate(flow * scale, (height, width), mode="bilinear")
    grid[:, 0] += torch.linspace(1 / width - 1, 1 - 1 / width, width).to(grid)
    grid[:, 1] += torch.linspace(1 / height - 1, 1 - 1 / height, height).to(grid)[:, None]
    return functional.grid_sample(
        picture, grid.permute(0, 2, 3, 1), "bicubic", "border", align_corners=False
    )


def _refine(flow: Tensor, moved: Tensor, target: Tensor, factor: int) -> Tensor:
    """One Gauss-Newton step. A cell takes the shift that best fits itself and its neighbours."""
    padded = functional.pad(moved, (1, 1, 1, 1), mode="replicate")
    across = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2
    down = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2
    misfit = target - moved
    products = [across**2, across * down, down**2, across * misfit, down * misfit, misfit**2]
    xx, xy, yy, xe, ye, ee = functional.avg_pool2d(torch.cat(products, 1), CELL // factor).unbind(1)
    u, v = (flow / factor).unbind(1)
    sums = _blur(torch.stack([xx, xy, yy, xe + xx * u + xy * v, ye + xy * u + yy * v, ee, u, v], 1))
    xx, xy, yy, xe, ye, ee, u, v = (_blur(sums) if factor == CELL else sums).unbind(1)
    damping = _DAMPING + _MISFIT_DAMPING * ee
    xx, yy, xe, ye = xx + damping, yy + damping, xe + damping * u, ye + damping * v
    determinant = torch.maximum(xx * yy - xy**2, damping**2)
    return torch.stack([yy * xe - xy * ye, xx * ye - xy * xe], 1) * (factor / determinant)[:, None]


def _blur(cells: Tensor) -> Tensor:
    """Smooth with the weights 1, 2, 1 along both axes."""
    padded = functional.pad(cells, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., 2:, :] + padded[..., :-2, :] + 2 * padded[..., 1:-1, :]
    return (rows[..., 2:] + rows[..., :-2] + 2 * rows[..., 1:-1]) / 16
