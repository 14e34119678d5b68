"""Coil shading, estimated from the image: the smooth part of its logarithm's gradient.

Each step counts by how even its surroundings are, which leaves out edges. So the field follows
the fall of the coils' sensitivity within each tissue, and not the contrast between tissues.
"""

from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unfoldr.core.filters import box_mean
from unfoldr.mri.data.image import Image

_CELLS = 64  # Along an axis, for the fit.
_TERMS = {2: 14, 3: 8}  # Cosines along an axis, by the number of axes.
_ROUNDS = 8
_EVEN = 0.003  # No step of the logarithm is known better than this.
_ROUGH = 0.05  # Where steps are larger than this, they are mostly anatomy.
_STIFFNESS = 2.0
_LEVEL = 0.07  # Where no tissue is even, the field leans this much on the brightness itself.
_WIDEST_GAIN = 5.0


def normalised(image: Image) -> Image:
    """`image` over its shading. All echoes and frames of a slice share one field."""
    order = (*image.series, "slice", "z", "y", "x")
    slabs = image.arranged(*order)
    means = abs(slabs).mean(tuple(range(len(image.series))))
    field = np.stack([shading(torch.from_numpy(slab)).numpy() for slab in means])
    own = [name for name in order if name in image.axes]
    field = field.reshape([1 if n in image.series else slabs.shape[order.index(n)] for n in own])
    field = field.transpose([own.index(name) for name in image.axes])
    return image.changed(lambda each: replace(each, pixels=each.pixels / field))


def shading(volume: Tensor) -> Tensor:
    """The positive field of magnitudes ``(z, y, x)``, whose geometric mean over tissue is 1."""
    depth, height, width = (min(size, _CELLS) for size in volume.shape)
    cells = (depth, height, width)
    small = functional.adaptive_avg_pool3d(volume[None].double(), cells)[0]
    tissue = _tissue(small)
    axes = [axis for axis, size in enumerate(cells) if size >= 8]
    if len(axes) < 2 or int(tissue.sum()) < 64:
        return torch.ones_like(volume)
    terms = [_TERMS[len(axes)] if axis in axes else 1 for axis in range(3)]
    bases = [_cosines(size, count, small) for size, count in zip(cells, terms, strict=True)]
    weights = _fit(small.clamp_min(1e-3 * float(small.max())).log(), tissue, bases, axes)
    fitted = _expanded(weights, bases)[tissue]
    fine = [_cosines(size, count, small) for size, count in zip(volume.shape, terms, strict=True)]
    field = _expanded(weights.to(volume), [each.to(volume) for each in fine])
    # Beyond the tissue the field is a guess, which must not blow up the noise there.
    field = field.clamp(float(fitted.min()), float(fitted.max())) - float(fitted.mean())
    return field.exp().clamp(1 / _WIDEST_GAIN, _WIDEST_GAIN)


def _tissue(small: Tensor) -> Tensor:
    """Cells that are well above the background, which is the darkest twentieth if that is dark."""
    background, bright = small.flatten().quantile(small.new_tensor([0.05, 0.99]))
    return small > (2.5 * background).clamp(0.03 * bright, 0.15 * bright)


def _fit(logarithm: Tensor, tissue: Tensor, bases: list[Tensor], axes: list[int]) -> Tensor:
    """Iteratively reweighted least squares on the steps between neighbouring cells of tissue."""
    terms = [basis.shape[1] for basis in bases]
    orders = torch.meshgrid([torch.arange(count).to(logarithm) for count in terms], indexing="ij")
    bending = reduce(torch.add, map(torch.square, orders)).flatten().square()
    steps = [logarithm.diff(dim=axis) for axis in axes]
    inside = [tissue.unfold(axis, 2, 1).all(-1) for axis in axes]
    slopes = [[b.diff(dim=0) if at == axis else b for at, b in enumerate(bases)] for axis in axes]
    weights = logarithm.new_zeros(terms)
    for _ in range(_ROUNDS):
        misfits = [step - _expanded(weights, b) for step, b in zip(steps, slopes, strict=True)]
        equations = [_normal_equations(logarithm, _LEVEL * tissue.to(logarithm), bases)]
        for step, misfit, at, slope in zip(steps, misfits, inside, slopes, strict=True):
            roughness = box_mean(misfit.square(), 3)
            trust = at / (roughness + _EVEN**2) / (1 + roughness / _ROUGH**2)
            equations.append(_normal_equations(step, trust, slope))
        normal, right = (torch.stack(each).sum(0) for each in zip(*equations, strict=True))
        normal += torch.diag(_STIFFNESS * bending + 1e-6)
        weights = torch.linalg.solve(normal, right).reshape(terms)
    return weights


def _normal_equations(values: Tensor, trust: Tensor, bases: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Of the weighted fit of `values` by products of one column from each of the `bases`."""
    right = _expanded(trust * values, [basis.T for basis in bases]).flatten()
    pairs = [(basis[:, :, None] * basis[:, None]).flatten(1).T for basis in bases]
    products = _expanded(trust, pairs).reshape([b.shape[1] for b in bases for _ in range(2)])
    return products.permute(0, 2, 4, 1, 3, 5).reshape(len(right), -1), right


def _cosines(size: int, count: int, like: Tensor) -> Tensor:
    """``(size, count)``. They span more than the view, so a field may slope at its borders."""
    places = (torch.arange(size).to(like) + 0.5) / size
    return torch.cos(torch.pi * (0.1 + 0.8 * places[:, None]) * torch.arange(count).to(like))


def _expanded(values: Tensor, matrices: list[Tensor]) -> Tensor:
    """Apply one matrix along each of the three axes."""
    for matrix in matrices:
        values = torch.tensordot(values, matrix, ([0], [1]))
    return values
