"""The grid on which a Cartesian scan is solved, and the way there and back."""

from dataclasses import dataclass

from torch import Tensor

from unfoldr.core.fourier import fft, ifft, nearest, resize
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.sampling import line_axis
from unfoldr.mri.encoding import Fourier


@dataclass(frozen=True)
class CartesianGrid:
    """Padding is cut off, and skipped lines go to the last axis, where transforms are fastest.

    Attributes:
        matrix: The size of the scan's k-space.
        wanted: Its size without the padding.
    """

    matrix: tuple[int, int]
    wanted: tuple[int, int]
    transposed: bool

    @classmethod
    def of(cls, kspace: KSpace, pattern: Tensor) -> "CartesianGrid":
        """The grid of `kspace` that suits masks like `pattern`."""
        wanted = kspace.sampling.wanted
        return cls(kspace.shape, wanted, line_axis(resize(pattern, wanted)) == 0)

    @property
    def shape(self) -> tuple[int, int]:
        return (self.wanted[1], self.wanted[0]) if self.transposed else self.wanted

    def oriented(self, values: Tensor) -> Tensor:
        """From the order of the scan's axes to the grid's, or back."""
        return values.mT if self.transposed else values

    def encode(self, kspace: KSpace) -> tuple[Fourier, Tensor, float]:
        """The scan's operator, its samples, and the share of k-space that is missing."""
        sampler, missing = Fourier(self.cut(kspace.mask)), self.cut(kspace.sampling.missing)
        samples = sampler.measured(self.oriented(resize(kspace.samples, self.wanted)))
        return sampler, samples, float(missing.float().mean())

    def cut(self, values: Tensor) -> Tensor:
        """From a value for each of the scan's samples to one for each of the grid's."""
        return self.oriented(resize(values, self.wanted)).contiguous()

    def images(self, samples: Tensor) -> Tensor:
        """From the scan's k-space to coil images on the grid."""
        return ifft(self.oriented(resize(samples, self.wanted))).contiguous()

    def kspace(self, images: Tensor) -> Tensor:
        """The inverse of `images`."""
        return resize(self.oriented(fft(images)), self.matrix)

    def result(self, kspace: KSpace, images: Tensor, floor: Tensor) -> Reconstruction:
        """From coil images and their noise power, with the samples of `kspace` put back."""
        return Reconstruction(kspace.completed(self.kspace(images)), self.power_out(floor).sqrt())

    def power_in(self, power: Tensor) -> Tensor:
        """From a noise power on the scan's matrix to that on the grid."""
        return self.maps_in(power) * (power.numel() / (self.wanted[0] * self.wanted[1]))

    def power_out(self, power: Tensor) -> Tensor:
        """The inverse of `power_in`."""
        return self.maps_out(power) * (power.numel() / (self.matrix[0] * self.matrix[1]))

    def maps_in(self, maps: Tensor) -> Tensor:
        """From maps on the scan's matrix to maps on the grid."""
        return self.oriented(nearest(maps, self.wanted)).contiguous()

    def maps_out(self, maps: Tensor) -> Tensor:
        """The inverse of `maps_in`."""
        return nearest(self.oriented(maps), self.matrix)
