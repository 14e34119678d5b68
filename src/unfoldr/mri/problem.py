"""The inverse problem that every calibrated method solves: ``y = P S x + noise``."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.filters import blur, total_power
from unfoldr.core.fourier import resampled
from unfoldr.mri.data.plane import Joint
from unfoldr.mri.encoding import Sampler, Sensitivities, Stacked
from unfoldr.mri.floor import noise_power
from unfoldr.mri.maps import CoilMaps

_SMOOTH = 1.0
_FOLLOWED = 4.0  # The prior's variance grows by this times the power of its mean.

MISFIT = 0.002
"""What the maps miss acts like noise of this level."""


@dataclass(frozen=True)
class Problem:
    """A scan with white noise, scaled so that bright tissue is about 1.

    Images are ``(set, *space)`` and coil images ``(coil, *space)``. The space is ``(y, x)``,
    or ``(*joint, y, x)`` for the frames, echoes or partitions that are solved together.

    Attributes:
        samples: y.
        sampler: P.
        maps: S.
        noise: The standard deviation σ of a complex sample.
        missing: The share of k-space that is wanted and was not measured.
        guess: Coil images to start from, where those of the samples alone would be too poor.
        joint: How its planes are related. With None they are not, as the bands of a group.
    """

    samples: Tensor
    sampler: Sampler
    maps: CoilMaps
    noise: Tensor
    missing: float
    guess: Tensor | None = None
    joint: Joint | None = None

    @cached_property
    def images(self) -> Tensor:
        """``Pᴴy``: the zero-filled coil images."""
        return self.sampler.adjoint(self.samples)

    @property
    def start(self) -> Tensor:
        """The coil images that a solver sets out from."""
        return self.images if self.guess is None else self.guess

    @property
    def shape(self) -> tuple[int, int]:
        """That of one plane."""
        return self.maps.shape

    @cached_property
    def sensitivities(self) -> Sensitivities:
        return Sensitivities(self.maps.vectors)

    @cached_property
    def unexplained(self) -> Tensor:
        """The power in each pixel of each coil that the maps are known to miss."""
        return self.maps.misses * self._mean_power

    @cached_property
    def _mean_power(self) -> Tensor:
        parts = torch.view_as_real(self.start.detach()).flatten()
        return parts @ parts / self.start[0].numel()

    def coarse(self, shape: tuple[int, int]) -> "Problem":
        """That of the centre of k-space; or itself, if the sampler gives none."""
        part = self.sampler.coarse(self.samples, shape) if shape != self.shape else None
        if part is None or not part[1].numel():
            return self
        (sampler, samples), maps = part, self.maps.on(shape)
        noise = self.noise * math.sqrt(math.prod(shape) / math.prod(self.shape))
        guess = None if self.guess is None else resampled(self.guess, shape)
        missing = max(0.0, 1 - sampler.density)
        return Problem(samples, sampler, maps, noise, missing, guess, self.joint)

    def without_faint_sets(self) -> "Problem":
        """With the first set of maps alone, if the others hold less than the noise."""
        maps = self.maps
        folds = maps.needed > 1 or self.guess is not None  # With no ACS, even faint ghosts stay.
        if folds or maps.shares[1:].sum() * self._mean_power > self.noise**2:
            return self
        return replace(
            self, maps=CoilMaps(maps.vectors[:1], maps.values[:1], maps.shares[:1], maps.misses)
        )

    def floor(self, explained: Tensor | None = None) -> Tensor:
        """The noise power in each pixel that the missing samples would have brought.

        It is read from what the `explained` coil images leave of the measured samples. Redundant
        samples stand for no Cartesian scan, and get none.
        """
        if self.sampler.redundant:
            return torch.zeros_like(self.maps.values[0])
        left = self.images
        if explained is not None:
            left = left - self.sampler.normal(explained.detach())
        sampler, most = self.sampler, 2 * len(left) * self.noise**2
        if not self.joint or len(sampler.dims) > 2:
            return noise_power(left, sampler, most) * self.missing
        parts = sampler.parts if isinstance(sampler, Stacked) else [sampler] * left.shape[1]
        wanted = self.missing + sampler.density
        floors = (
            noise_power(plane, part, most) * max(0.0, wanted - part.density)
            for plane, part in zip(left.unbind(1), parts, strict=True)
        )
        return torch.stack([*floors])


ProblemSolver = Callable[[Problem], tuple[Tensor, Tensor]]
"""Gives the coil images, and their `Problem.floor`."""


def muted_weights(maps: CoilMaps) -> Tensor:
    """The maps' weights w, lowered for a set that holds no signal."""
    factors = (maps.shares / 0.01).clamp(0.1, 1).sqrt()
    return maps.weights * factors.view(-1, *[1] * (maps.weights.ndim - 1))


def least_squares(
    problem: Problem,
    steps: int,
    spread: float = 0.1,
    weight: float | None = None,
    enough: float = 0.0,
) -> Tensor:
    """Approach the x that minimises ``‖y − P S x‖² / σ² + ‖(x − m) / (spread · w)‖²``.

    The mean m is the smooth part of the problem's guess. Without a guess it is zero, since the
    ACS then fixes that part. The spread grows where m is bright. A `weight` takes the place of
    ``(σ / spread)²`` wherever w is not 0. `enough` is that of `conjugate_gradients`.
    """
    maps, weights = problem.sensitivities, muted_weights(problem.maps)
    mean = 0 * weights if problem.guess is None else blur(maps.adjoint(problem.guess), _SMOOTH)
    variance = (spread * weights).square() * (1 + _FOLLOWED * mean.abs().square())
    ridge = (problem.noise**2 + MISFIT**2) / variance.clamp_min(1e-6)
    if weight is not None:
        ridge = torch.where(weights > 0, weight / weights.square().clamp_min(1e-6), ridge)
    right = maps.adjoint(problem.images) + ridge * weights * mean
    scale = (1 + ridge).rsqrt()  # A diagonal preconditioner.

    def normal(scaled: Tensor) -> Tensor:
        images = scale * scaled
        return scale * (maps.adjoint(problem.sampler.normal(maps.forward(images))) + ridge * images)

    return scale * conjugate_gradients(normal, scale * right, steps, enough=enough)


def brightness(images: Tensor) -> float:
    """The level of bright tissue in coil images: the 99.5th percentile, unless they are sparse."""
    image = total_power(images.detach()).sqrt().flatten()
    level = float(image.kthvalue(round(0.995 * len(image))).values)
    return max(level, float(image.max()) / 20)
