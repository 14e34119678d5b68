"""Physics beyond the Fourier transform, such as off-resonance, motion or several bands."""

from dataclasses import replace
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.operators import Operator
from unfoldr.core.solvers import safe_step
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.physics import Physics
from unfoldr.mri.encoding import Sampler

_STEPS, _RIDGE = 10, 0.01  # Where an effect folds the image, noise grows at most five times.


class Effect(Sampler):
    """It wraps a `Fourier`, a `Nufft` or another effect, and stands in its place.

    A subclass writes `forward`, from coil images to samples, and its `adjoint`, both by way of
    ``self.fourier``. The maps stay apart, as in ``effect @ Sensitivities(maps)``, and an effect
    must take any number of coils. In `KSpace.effects` it should keep the samples' energy.
    """

    dims: tuple[int, ...] = (-2, -1)

    def __init__(self, fourier: Operator) -> None:
        self.fourier = fourier
        if isinstance(fourier, Sampler):
            self.effort, self.dims = fourier.effort, max(self.dims, fourier.dims, key=len)
            self.redundant = fourier.redundant

    @property
    def coverage(self) -> Tensor:  # type: ignore[override]
        return cast(Sampler, self.fourier).coverage

    @cached_property
    def step(self) -> float:  # type: ignore[override]
        return safe_step(self, self.coverage.to(torch.complex64)[None])


def undone(sampler: Sampler, samples: Tensor) -> Tensor:
    """The coil images, as far as each coil's own `samples` tell them. It is linear in those."""
    seen = sampler.adjoint(samples) * (1 + _RIDGE)
    return conjugate_gradients(lambda x: sampler.normal(x) + _RIDGE * x, seen, _STEPS)


def with_signal(noise: KSpace, kspace: Tensor) -> KSpace:
    """A plane of `noise`, plus what it measures of Cartesian `kspace` through its effects."""
    if not all(isinstance(each, Physics) for each in noise.effects):
        raise UnfoldrError(
            "The uncertainty map moves the samples, and the scan's own effects are tied to them.",
            "Use unfoldr.solve with uncertainty=True.",
        )
    grid, samples = noise.grid(), noise.samples.clone()
    sampler, weights, _ = grid.encode(replace(noise, samples=torch.ones_like(samples[:1])))
    samples[:, noise.mask] += sampler.forward(grid.images(kspace)) / weights
    return replace(noise, samples=samples)
