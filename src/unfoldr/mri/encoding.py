"""The MRI encoding ``P V`` as linear operators: sensitivities V, then a sampled transform P."""

import math
from functools import cached_property

import torch
from torch import Tensor

from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.core.operators import LinearOperator
from unfoldr.mri.data.sampling import line_axis

_WIDEST_GAP = 6


class Sampler(LinearOperator):
    """``P``: from coil images to samples, scaled so that ``PᴴP`` is close to a projection.

    Attributes:
        coverage: How fully it measures each point of the centred Cartesian grid, from 0 to 1.
        dims: The axes along which ``PᴴP`` mixes pixels. A fully sampled readout is not among them.
        effort: The factor on a solver's steps that makes up for ``PᴴP`` not being a projection.
        step: One over a bound on the eigenvalues of ``PᴴP``.
    """

    coverage: Tensor
    dims: tuple[int, ...]
    effort: float
    step = 1.0

    @cached_property
    def density(self) -> float:
        """The share of k-space that it measures: the mean eigenvalue of ``PᴴP``."""
        return float(self.coverage.float().mean())

    def normal(self, images: Tensor) -> Tensor:
        """``PᴴP``."""
        return self.adjoint(self.forward(images))

    def coarse(self, samples: Tensor, shape: tuple[int, int]) -> "tuple[Sampler, Tensor] | None":
        """The operator and the `samples` of the same images at a smaller `shape`.

        There are none if k-space has wide gaps, which take all of a solver's steps to close.
        """
        return None


class Fourier(Sampler):
    """The Cartesian transform. It gives the measured samples alone, in an order of its own.

    It never shifts, since a mask commutes with that, and it leaves a fully sampled ``y`` alone.
    It scales the few samples, since scaling inside the transform doubles its time.
    """

    effort = 1.0

    def __init__(self, mask: Tensor) -> None:
        lines = line_axis(mask.T) == 0
        self.coverage = mask
        self.dims = (-1,) if lines else (-2, -1)
        self._pattern = torch.fft.ifftshift(mask[0] if lines else mask)
        self._places = self._pattern.flatten().nonzero()[:, 0]
        self._scale = self._pattern.numel() ** -0.5

    def forward(self, images: Tensor) -> Tensor:
        spectrum = torch.fft.fftn(images, dim=self.dims).flatten(self.dims[0])
        return spectrum.gather(-1, self._places.expand(*spectrum.shape[:-1], -1)).mul_(self._scale)

    def measured(self, kspace: Tensor) -> Tensor:
        """`forward` of the images of centred `kspace`, without making them."""
        places, phases = self._centred()
        samples = kspace[..., *places] * phases
        return (ifft(samples, [-2]) if len(places) == 1 else samples).contiguous()

    def _centred(self) -> tuple[Tensor, Tensor]:
        """The samples' indices in centred k-space, and the phases by which they differ from it."""
        at = self._pattern.nonzero()
        sides = at.new_tensor(self._pattern.shape)
        turns = (at * (sides // 2) % sides / sides).sum(1)
        return ((at + sides // 2) % sides).T, torch.exp(-2j * math.pi * turns)

    def adjoint(self, samples: Tensor) -> Tensor:
        spectrum = samples.new_zeros(*samples.shape[:-1], self._pattern.numel())
        spectrum.scatter_(-1, self._places.expand_as(samples), samples * self._scale)
        spectrum = spectrum.unflatten(-1, self._pattern.shape)
        return torch.fft.ifftn(spectrum, dim=self.dims, norm="forward")

    def coarse(self, samples: Tensor, shape: tuple[int, int]) -> tuple[Sampler, Tensor] | None:
        if min(self.coverage.shape) > 2 * _WIDEST_GAP:
            rows = self.coverage.unfold(0, _WIDEST_GAP + 1, 1).any(-1)
            if not rows.unfold(1, _WIDEST_GAP + 1, 1).any(-1).all():
                return None
        sampler, (places, phases) = Fourier(resize(self.coverage, shape)), self._centred()
        kspace = samples.new_zeros(len(samples), *self.coverage.shape)
        samples = samples * (phases.conj() * math.sqrt(math.prod(shape) / self.coverage.numel()))
        kspace[..., *places] = fft(samples, [-2]) if len(places) == 1 else samples
        return sampler, sampler.measured(resize(kspace, shape))


class Sensitivities:
    """``V``: from an image for each set of maps ``(set, y, x)`` to coil images ``(coil, y, x)``."""

    def __init__(self, vectors: Tensor) -> None:
        self.vectors, self.conjugates = vectors, vectors.conj().resolve_conj()

    def forward(self, images: Tensor) -> Tensor:
        result = self.vectors[0] * images[0]
        for vector, image in zip(self.vectors[1:], images[1:], strict=True):
            result.addcmul_(vector, image)
        return result

    def adjoint(self, images: Tensor) -> Tensor:
        return (self.conjugates * images).sum(1)
