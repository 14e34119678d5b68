"""A Cartesian ACS for a scan with a trajectory, and the error of its samples."""

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.arrays import Array
from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.filters import high_pass, power
from unfoldr.core.fourier import at_most, fft, ifft, radii, resize, space_of
from unfoldr.core.operators import white_noise
from unfoldr.mri.acs import hann
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.trajectory import NonCartesian
from unfoldr.mri.encoding import Sensitivities
from unfoldr.mri.espirit import USUAL_SIDE, eigenmaps
from unfoldr.mri.maps import CoilMaps
from unfoldr.mri.problem import Problem, brightness, least_squares

_SMALL = {2: 48, 3: 32}  # By the number of axes, as are the widths.
_WIDTHS = {2: (16, 24), 3: (20,)}
_SPREAD = 0.3
_FIT_STEPS, _SENSE_STEPS = 12, 20


@torch.no_grad()
def fitted_acs(kspace: KSpace) -> tuple[Tensor, float]:
    """The centre of k-space ``(coil, [kz,] ky, kx)``, and a bound on the error of a sample.

    Each coil's own samples give the centre where they are dense. A few shots leave gaps close to
    it, so its maps then solve a small SENSE problem, whose coil images give better maps in turn.
    What that leaves of the samples, beside what it leaves of unit noise, bounds the error.
    """
    small, widths = _Small(kspace), _WIDTHS[len(kspace.shape)]
    images = small.consistent(torch.zeros_like(small.images))
    for width in widths:
        block = small.centre(images, width)
        maps = eigenmaps(block, small.shape, 1.0, USUAL_SIDE)
        maps = maps.phased_like(in_planes(block, small.shape), 1.0).tightened()
        explained = small.sense(small.samples, maps, images)
        images = small.consistent(explained)
    noise = small.sampler.forward(white_noise(images))
    left = small.left(small.samples, explained) / small.left(noise, small.sense(noise, maps, None))
    return small.centre(images, widths[-1]), float(left.sqrt())


def in_planes(block: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A volume's centre as that of each plane, ``(coil, z, ky, kx)``. A plane's stays as it is."""
    if len(shape) == 2:
        return block
    window = hann(block.shape[1], block)[:, None, None]
    return ifft(resize(block * window, (shape[0], *block.shape[2:])), [1])


def crowding(path: NonCartesian) -> float:
    """What the square of that bound takes for a sample's variance: crowded samples average out."""
    radius = np.linalg.norm(2 * path.used / np.minimum(_SMALL[len(path.shape)], path.shape), axis=1)
    shares = _judged(radius) ** 2 * path.weights + 1e-12
    return float(np.average(path.weights, weights=shares))


def _judged(radius: Array) -> Array:
    """The band away from the centre, where the maps' own errors rule."""
    return high_pass(radius) * (radius < 0.9)


class _Small:
    """The scan at a low resolution."""

    def __init__(self, kspace: KSpace) -> None:
        self.shape = tuple(min(_SMALL[len(kspace.shape)], size) for size in kspace.shape)
        small = kspace.cropped(self.shape)
        self.sampler, self.samples, _ = small.grid().encode(small)
        self.images = self.sampler.adjoint(self.samples)
        self.scale = brightness(self.images)

    def centre(self, images: Tensor, width: int) -> Tensor:
        return at_most(fft(images, space_of(images)), width, len(self.shape))

    def consistent(self, images: Tensor) -> Tensor:
        """Coil `images` that agree with the samples."""
        left = self.images - self.sampler.normal(images)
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
        misfit = self.sampler.adjoint(samples - self.sampler.forward(explained))
        band = _judged(radii(self.shape, samples))
        return power(fft(misfit, space_of(misfit)) * band).sum() + 1e-12
