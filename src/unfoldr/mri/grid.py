"""The grid on which a sampling's images are solved: its operator, ACS and data consistency."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.arrays import like
from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.filters import high_pass, phase_of
from unfoldr.core.fourier import at_most, fft, ifft, nearest, resize
from unfoldr.mri.acs import WIDEST_ACS
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.plane import PHASE_ACS, SMALLEST_ACS
from unfoldr.mri.data.sampling import Mask, Sampling, line_axis
from unfoldr.mri.effect import undone
from unfoldr.mri.encoding import Fourier, Sampler

_CONSISTENCY_STEPS = 3


class Acs(NamedTuple):
    """What a whitened plane has to calibrate on, as Cartesian blocks in the grid's orientation.

    Attributes:
        block: Gives the sensitivities. It is None if the user gave them.
        centre: The scan's own centre, which gives their phase. With None a first image must.
        noise: The standard deviation of the samples of `block`.
        deviation: That of the plane's own samples, where the ACS shows it to be less than 1.
    """

    block: Tensor | None
    centre: Tensor | None
    noise: float = 1.0
    deviation: float = 1.0


@dataclass(frozen=True)
class Grid(ABC):
    """The way from a plane's samples to images, and back.

    Attributes:
        matrix: The size of the scan's k-space.
        wanted: Its size without the padding.
        transposed: Whether images are solved with their axes exchanged.
    """

    matrix: tuple[int, ...]
    wanted: tuple[int, ...]
    transposed: bool

    @classmethod
    @abstractmethod
    def of(cls, sampling: Any, pattern: Mask) -> Self:
        """The grid of `sampling` that suits masks like `pattern`."""

    def for_effects(self) -> "Grid":
        """That of the same sampling under effects."""
        return self

    @abstractmethod
    def encode(self, kspace: KSpace) -> tuple[Sampler, Tensor, float]:
        """The plane's operator, its samples, and the share of k-space that is missing."""

    @abstractmethod
    def acs(self, kspace: KSpace, widest: int) -> Acs:
        """That of a whitened plane, no wider than `widest` either way."""

    def consistent(self, kspace: KSpace, images: Tensor) -> Tensor:
        """The k-space of coil `images`, made to agree with the measured samples."""
        sampler, samples, _ = self.encode(kspace)
        left = sampler.adjoint(samples - sampler.forward(images))
        return self.kspace(images + conjugate_gradients(sampler.normal, left, _CONSISTENCY_STEPS))

    @abstractmethod
    def gridded(self, kspace: KSpace) -> Tensor:
        """Cartesian k-space, with zeros where nothing was measured."""

    @abstractmethod
    def sampled(self, kspace: Tensor, sampling: Any) -> Tensor:
        """The samples that `sampling` takes of Cartesian `kspace`."""

    @abstractmethod
    def fine_detail(self, kspace: KSpace) -> tuple[list[Tensor], Tensor]:
        """High-pass coil images from two halves of k-space, and the power of unit noise in them."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.wanted[::-1] if self.transposed else self.wanted

    def oriented(self, values: Tensor) -> Tensor:
        """From the order of the scan's axes to the grid's, or back."""
        return values.mT if self.transposed else values

    def cut(self, values: Tensor) -> Tensor:
        """From a value for each point of the scan's matrix to one for each of the grid's."""
        return self.oriented(resize(values, self.wanted)).contiguous()

    def images(self, samples: Tensor) -> Tensor:
        """From Cartesian k-space to coil images on the grid."""
        return ifft(self.oriented(resize(samples, self.wanted))).contiguous()

    def kspace(self, images: Tensor) -> Tensor:
        """The inverse of `images`."""
        return resize(self.oriented(fft(images)), self.matrix)

    def result(self, kspace: KSpace, images: Tensor, floor: Tensor) -> Reconstruction:
        """From coil images and their noise power."""
        return Reconstruction(
            self.consistent(kspace, images), self.power_out(floor).clamp_min(1e-30).sqrt()
        )

    def power_in(self, power: Tensor) -> Tensor:
        """From a noise power on the scan's matrix to that on the grid."""
        return self.maps_in(power) * (power.numel() / math.prod(self.wanted))

    def power_out(self, power: Tensor) -> Tensor:
        """The inverse of `power_in`."""
        return self.maps_out(power) * (power.numel() / math.prod(self.matrix))

    def maps_in(self, maps: Tensor) -> Tensor:
        """From maps on the scan's matrix to maps on the grid."""
        return self.oriented(nearest(maps, self.wanted)).contiguous()

    def maps_out(self, maps: Tensor) -> Tensor:
        """The inverse of `maps_in`."""
        return nearest(self.oriented(maps), self.matrix)


class CartesianGrid(Grid):
    """Padding is cut off, and skipped lines go to the last axis, where transforms are fastest."""

    @classmethod
    def of(cls, sampling: Cartesian, pattern: Mask) -> Self:
        wanted = sampling.wanted
        return cls(sampling.shape, wanted, line_axis(resize(pattern, wanted)) == 0)

    def for_effects(self) -> Grid:
        return AffectedGrid(self.matrix, self.matrix, False)

    def encode(self, kspace: KSpace) -> tuple[Sampler, Tensor, float]:
        sampler = Fourier(self.cut(kspace.mask), hybrid=not kspace.effects)
        missing = float(resize(kspace.sampling.missing, self.wanted).mean())
        samples = sampler.measured(self.oriented(resize(kspace.samples, self.wanted)))
        return kspace.affected(sampler), samples, missing

    def acs(self, kspace: KSpace, widest: int) -> Acs:
        if kspace.maps is not None:
            return Acs(None, None)
        block, centre = kspace.calibration(SMALLEST_ACS), kspace.centre(WIDEST_ACS)
        block, centre = (self.oriented(at_most(each, widest)) for each in (block, centre))
        # A reference may have another contrast, and so another phase.
        own = replace(kspace, reference=None).calibration_shape
        return Acs(block, centre if kspace.reference is None or min(own) >= PHASE_ACS else None)

    def consistent(self, kspace: KSpace, images: Tensor) -> Tensor:
        return kspace.completed(self.kspace(images))

    def gridded(self, kspace: KSpace) -> Tensor:
        return kspace.samples

    def sampled(self, kspace: Tensor, sampling: Sampling) -> Tensor:
        return KSpace(kspace, sampling).keeping(sampling.mask).samples

    def fine_detail(self, kspace: KSpace) -> tuple[list[Tensor], Tensor]:
        extent = kspace.sampling.extent
        samples, mask = kspace.samples[:, *extent], kspace.mask[extent]
        y, x = (torch.linspace(-1, 1, size, device=mask.device) for size in mask.shape)
        window, middle = high_pass(torch.hypot(y[:, None], x)) * mask, mask.shape[1] // 2
        halves = [(samples * window).narrow(-1, start, max(middle, 1)) for start in (0, middle)]
        return [torch.fft.ifft2(half, norm="ortho") for half in halves], window.square().mean()


class AffectedGrid(CartesianGrid):
    """For effects. They are written for the scan's own matrix and axes, and change its samples."""

    def acs(self, kspace: KSpace, widest: int) -> Acs:
        """Effects bend the centre too, so only a first image can give the phase.

        The ACS is of the images as they were when k = 0 was measured. With any other phase, what
        was measured around k = 0 would lie elsewhere.
        """
        if kspace.maps is None and kspace.reference is None:
            sampler, samples, _ = self.encode(kspace)
            centre = resize(samples.new_ones(1, 1, 1), self.matrix)[:, kspace.mask]
            images = undone(sampler, samples) * phase_of(sampler.adjoint(centre)).conj()
            kspace = replace(kspace, samples=fft(images))
        return super().acs(kspace, widest)._replace(centre=None)

    def consistent(self, kspace: KSpace, images: Tensor) -> Tensor:
        """Padding stays empty."""
        inside = resize(np.ones(cast(Cartesian, kspace.sampling).wanted, bool), self.matrix)
        return Grid.consistent(self, kspace, images) * like(inside, images)

    def gridded(self, kspace: KSpace) -> Tensor:
        """Under off-resonance, this is the conjugate-phase reconstruction."""
        sampler, samples, _ = self.encode(kspace)
        return fft(sampler.adjoint(samples))
