"""The inverse problem that every calibrated method solves: ``y = P V x + noise``."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.filters import blur, power
from unfoldr.mri.encoding import Sampler, Sensitivities
from unfoldr.mri.maps import CoilMaps

_SMOOTH = 1.5

MISFIT = 0.002
"""What the maps miss acts like noise of this level."""


@dataclass(frozen=True)
class Problem:
    """A scan with white noise, scaled so that bright tissue is about 1.

    Attributes:
        samples: y.
        sampler: P.
        maps: V.
        noise: The standard deviation σ of a complex sample.
        missing: The share of k-space that is wanted and was not measured.
        guess: Coil images to start from, where those of the samples alone would be too poor.
    """

    samples: Tensor
    sampler: Sampler
    maps: CoilMaps
    noise: Tensor
    missing: float
    guess: Tensor | None = None

    @cached_property
    def images(self) -> Tensor:
        """``Pᴴy``: the zero-filled coil images."""
        return self.sampler.adjoint(self.samples)

    @property
    def start(self) -> Tensor:
        """The coil images that a solver sets out from."""
        return self.images if self.guess is None else self.guess

    def floor(self, explained: Tensor) -> Tensor:
        """The noise power ``(y, x)`` that the missing samples would have brought.

        It is read from what the `explained` coil images leave of the measured samples, because
        receivers' filters make the noise vary along the readout.
        """
        left = self.images - self.sampler.normal(explained.detach())
        local = blur(power(left).sum(0), 4.0) / self.sampler.density
        if len(self.sampler.dims) == 1:
            local = local.quantile(0.3, -1, keepdim=True).expand_as(local)
        return local.clamp_max(1.5 * len(explained) * self.noise**2) * self.missing


ProblemSolver = Callable[[Problem], tuple[Tensor, Tensor]]
"""Gives the coil images, and their `Problem.floor`."""


def muted_weights(maps: CoilMaps) -> Tensor:
    """The maps' weights w, lowered for a set that holds no signal."""
    return maps.weights() * (maps.shares / 0.01).clamp(0.1, 1).sqrt()[:, None, None]


def least_squares(problem: Problem, steps: int, spread: float = 0.1) -> Tensor:
    """Approach the x that minimises ``‖y − P V x‖² / σ² + ‖(x − m) / (spread · w)‖²``.

    The mean m is the smooth part of the problem's guess. Without a guess it is zero, since the
    ACS then fixes that part.
    """
    maps, weights = Sensitivities(problem.maps.vectors), muted_weights(problem.maps)
    ridge = (problem.noise**2 + MISFIT**2) / (spread * weights).square().clamp_min(1e-6)
    scale, right = (1 + ridge).rsqrt(), maps.adjoint(problem.images)  # A diagonal preconditioner.
    if problem.guess is not None:
        right = right + ridge * weights * blur(maps.adjoint(problem.guess), _SMOOTH)

    def normal(scaled: Tensor) -> Tensor:
        images = scale * scaled
        return scale * (maps.adjoint(problem.sampler.normal(maps.forward(images))) + ridge * images)

    return scale * conjugate_gradients(normal, scale * right, steps)


def brightness(images: Tensor) -> float:
    """The level of bright tissue in coil images: the 99.5th percentile, unless they are sparse."""
    picture = power(images.detach()).sum(0).sqrt().flatten()
    level = float(picture.kthvalue(round(0.995 * len(picture))).values)
    return max(level, float(picture.max()) / 20)
