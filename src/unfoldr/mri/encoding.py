"""The MRI encoding ``P V`` as linear operators, and a scan posed as an inverse problem in them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from unfoldr.core.filters import blur, power
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.espirit import SMALLEST_CENTRE, espirit


class Fourier:
    """``P``: from coil images to the measured samples alone, in an order of its own.

    It never shifts, since a mask commutes with that, and it leaves a fully sampled ``y`` alone.
    It scales the few samples, since scaling inside the transform doubles its time.
    """

    def __init__(self, mask: Tensor) -> None:
        lines = bool((mask == mask[:1]).all())
        self.dims = (-1,) if lines else (-2, -1)
        self._pattern = torch.fft.ifftshift(mask[0] if lines else mask)
        self._places = self._pattern.flatten().nonzero()[:, 0]
        self._scale = self._pattern.numel() ** -0.5

    def forward(self, images: Tensor) -> Tensor:
        spectrum = torch.fft.fftn(images, dim=self.dims).flatten(self.dims[0])
        return spectrum.gather(-1, self._places.expand(*spectrum.shape[:-1], -1)) * self._scale

    def adjoint(self, samples: Tensor) -> Tensor:
        spectrum = samples.new_zeros(*samples.shape[:-1], self._pattern.numel())
        spectrum.scatter_(-1, self._places.expand_as(samples), samples * self._scale)
        spectrum = spectrum.unflatten(-1, self._pattern.shape)
        return torch.fft.ifftn(spectrum, dim=self.dims, norm="forward")


class Sensitivities:
    """``V``: from an image for each set of maps ``(set, y, x)`` to coil images ``(coil, y, x)``."""

    def __init__(self, vectors: Tensor) -> None:
        self.vectors, self.conjugates = vectors, vectors.conj().resolve_conj()

    def forward(self, images: Tensor) -> Tensor:
        result = self.vectors[0] * images[0]
        return result if len(images) == 1 else result.addcmul_(self.vectors[1], images[1])

    def adjoint(self, images: Tensor) -> Tensor:
        return (self.conjugates * images).sum(1)


class Problem(NamedTuple):
    """A scan with white noise, scaled so that bright tissue is about 1.

    Attributes:
        images: The zero-filled coil images.
        mask: The measured samples, centred.
        missing: The samples to fill in.
        vectors, values, shares: Those of its `CoilMaps`.
        noise: The standard deviation σ of a complex sample.
    """

    images: Tensor
    mask: Tensor
    missing: Tensor
    vectors: Tensor
    values: Tensor
    shares: Tensor
    noise: Tensor

    def weights(self) -> Tensor:
        """How much signal each set may hold, from 0 to 1: a soft form of ESPIRiT's crop."""
        first = ((self.values[:1] - 0.3) / 0.5).clamp(0.05, 1)
        return torch.cat([first, ((self.values[1:] - 0.5) / 0.45).clamp(0, 1).square()])

    def floor(self, explained: Tensor) -> Tensor:
        """The noise power ``(y, x)`` that the missing samples would have brought.

        It is read from what the `explained` coil images leave of the measured samples, because
        receivers' filters make the noise vary along the readout.
        """
        fourier = Fourier(self.mask)
        left = fourier.adjoint(fourier.forward(self.images - explained.detach()))
        local = blur(power(left).sum(0), 4.0) / self.mask.float().mean()
        if len(fourier.dims) == 1:
            local = local.quantile(0.3, -1, keepdim=True).expand_as(local)
        most = 1.5 * len(self.images) * self.noise**2
        return local.clamp_max(most) * self.missing.float().mean()


@dataclass(frozen=True)
class Frame:
    """How a scan was turned into a `Problem`, and the way back.

    Padding is cut off, and skipped lines are turned to the last axis, where transforms are fastest.
    """

    shape: tuple[int, int]
    inner: tuple[int, int]
    turned: bool
    scale: float

    def inward(self, samples: Tensor) -> Tensor:
        """From the scan's k-space to the problem's coil images."""
        return ifft(self._turn(resize(samples, self.inner))).contiguous() / self.scale

    def region(self, mask: Tensor) -> Tensor:
        """From a mask of the scan's samples to one of the problem's."""
        return self._turn(resize(mask, self.inner)).contiguous()

    def kspace(self, images: Tensor) -> Tensor:
        """The inverse of `inward`."""
        return resize(self._turn(fft(images * self.scale)), self.shape)

    def outward(self, images: Tensor, floor: Tensor) -> Reconstruction:
        """From the problem's coil images and noise power to the scan's samples and floor."""
        spread = functional.interpolate(self._turn(floor)[None, None], self.shape)[0, 0]
        spread = spread * floor.numel() / spread.numel()
        return Reconstruction(self.kspace(images), spread.sqrt() * self.scale)

    def _turn(self, values: Tensor) -> Tensor:
        return values.mT if self.turned else values


def pose(kspace: KSpace, pattern: Tensor | None = None) -> tuple[Problem, Frame]:
    """Calibrate `kspace`, whose noise must be white with unit variance.

    It is turned to suit the mask `pattern`, by default its own.
    """
    block = kspace.calibration(SMALLEST_CENTRE)
    rows, columns = (
        min(size, max(2 * (size // 2 - part.start), 2 * (part.stop - size // 2) - 1))
        for part, size in zip(kspace.sampling.extent, kspace.shape, strict=True)
    )
    lines = resize(kspace.mask if pattern is None else pattern, (rows, columns))
    frame = Frame(kspace.shape, (rows, columns), bool((lines == lines[:, :1]).all()), 1.0)
    mask, missing = frame.region(kspace.mask), frame.region(kspace.sampling.missing)
    block, images = block.mT if frame.turned else block, frame.inward(kspace.samples)
    brightness = power(images.detach()).sum(0).sqrt().flatten()
    scale = float(brightness.kthvalue(round(0.995 * len(brightness))).values)
    scale = max(scale, float(brightness.max()) / 20)
    maps = espirit(block, (mask.shape[0], mask.shape[1]))
    noise = brightness.new_tensor(1 / scale)
    problem = Problem(images / scale, mask, missing, maps.vectors, maps.values, maps.shares, noise)
    return problem, replace(frame, scale=scale)
