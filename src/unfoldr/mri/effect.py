"""Physics beyond the Fourier transform, such as off-resonance, motion or several bands."""

from collections.abc import Callable, Iterable
from functools import cached_property, reduce
from typing import cast

import torch
from torch import Tensor

from unfoldr.core.operators import Operator
from unfoldr.core.solvers import safe_step
from unfoldr.mri.encoding import Sampler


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


def with_effects(sampler: Sampler, effects: Iterable[Callable[[Sampler], Sampler]]) -> Sampler:
    """`sampler`, wrapped in each of the `effects` in turn."""
    return reduce(lambda inner, effect: effect(inner), effects, sampler)
