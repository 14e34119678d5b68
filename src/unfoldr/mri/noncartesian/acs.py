"""A Cartesian ACS for a scan with a trajectory, and the error of its samples."""

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.arrays import Array
from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.filters import high_pass, power
from unfoldr.core.fourier import at_most, fft
from unfoldr.mri.data.trajectory import NonCartesian
from unfoldr.mri.encoding import Sensitivities
from unfoldr.mri.espirit import espirit
from unfoldr.mri.maps import CoilMaps
from unfoldr.mri.noncartesian.density import Weighted
from unfoldr.mri.problem import Problem, brightness, least_squares

_SMALL = 48
_SPREAD = 0.3
_WIDTHS = 16, 24
_FIT_STEPS, _SENSE_STEPS = 12, 20


@torch.no_grad()
def fitted_acs(samples: Tensor, points: Tensor, shape: tuple[int, int]) -> tuple[Tensor, float]:
    """The centre of k-space ``(coil, ky, kx)``, and a bound on the error of ``(coil, point)``.

    Each coil's own samples give the centre where they are dense. A few shots leave gaps close to
    it, so its maps then solve a small SENSE problem, whose coil images give better maps in turn.
    What that leaves of the samples, beside what it leaves of unit noise, bounds the error.
    """
    small = _Small(samples, points, shape)
    images = small.consistent(torch.zeros_like(small.sampler.adjoint(small.samples)))
    for width in _WIDTHS:
        maps = espirit(at_most(fft(images), width), small.shape).tightened()
        explained = small.sense(small.samples, maps, images)
        images = small.consistent(explained)
    generator = torch.Generator().manual_seed(0)
    white = torch.randn(images.shape, dtype=images.dtype, generator=generator, device="cpu")
    noise = small.sampler.forward(white.to(images.device))
    left = small.left(small.samples, explained) / small.left(noise, small.sense(noise, maps, None))
    return at_most(fft(images), _WIDTHS[-1]), float(left.sqrt())


def crowding(path: NonCartesian) -> float:
    """What the square of that bound takes for a sample's variance: crowded samples average out."""
    radius = np.linalg.norm(2 * path.used / np.minimum(_SMALL, path.shape), axis=1)
    shares = _judged(radius) ** 2 * path.weights + 1e-12
    return float(np.average(path.weights, weights=shares))


def _judged(radius: Array) -> Array:
    """The band away from the centre, where the maps' own errors rule."""
    return high_pass(radius) * (radius < 0.9)


class _Small:
    """The scan at a low resolution."""

    def __init__(self, samples: Tensor, points: Tensor, shape: tuple[int, int]) -> None:
        self.shape = min(_SMALL, shape[0]), min(_SMALL, shape[1])
        inside = (points.abs() <= points.new_tensor(self.shape) / 2).all(1)
        self.sampler = Weighted(points[inside], self.shape)
        self.samples = samples[:, inside] * self.sampler.roots
        self.scale = brightness(self.sampler.adjoint(self.samples))

    def consistent(self, images: Tensor) -> Tensor:
        """Coil `images` that agree with the samples."""
        left = self.sampler.adjoint(self.samples - self.sampler.forward(images))
        return images + conjugate_gradients(
            lambda x: self.sampler.normal(x) + 1e-3 * x, left, _FIT_STEPS
        )

    def sense(self, samples: Tensor, maps: CoilMaps, guess: Tensor | None) -> Tensor:
        scale, noise = self.scale, maps.values.new_tensor(1 / self.scale)
        problem = Problem(
            samples / scale,
            self.sampler,
            maps,
            noise,
            0.0,
            None if guess is None else guess / scale,
        )
        return (
            Sensitivities(maps.vectors).forward(least_squares(problem, _SENSE_STEPS, _SPREAD))
            * scale
        )

    def left(self, samples: Tensor, explained: Tensor) -> Tensor:
        """The energy of the misfit, in the band that is judged."""
        y, x = (torch.linspace(-1, 1, size, device=samples.device) for size in self.shape)
        radius, misfit = torch.hypot(y[:, None], x), samples - self.sampler.forward(explained)
        return power(fft(self.sampler.adjoint(misfit)) * _judged(radius)).sum() + 1e-12
