"""What goes into an MRI method, and what comes out."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.arguments import checked
from unfoldr.core.filters import high_pass, peak_of
from unfoldr.core.fourier import central, fft, ifft, resize
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.sampling import Sampling, box_shape

_PHASE_LINES = 8
_USUAL_ACS = 24


@dataclass(frozen=True)
class KSpace:
    """One two-dimensional problem: a slice, or a readout position of a 3-D scan.

    Attributes:
        samples: Centred complex64 ``(coil, ky, kx)``, zero where nothing was measured.
        sampling: Which samples were measured.
        reference: A separate, fully sampled calibration scan ``(coil, ky, kx)`` of any size, with
            the same spacing of samples. It never enters the image.
        noise: The covariance ``E[n nᴴ]`` of one sample across coils, if a noise scan gave it.
        maps: Sensitivity maps ``(set, coil, y, x)`` of the user's own, at any scale.
    """

    samples: Tensor
    sampling: Sampling
    reference: Tensor | None = None
    noise: Tensor | None = None
    maps: Tensor | None = None

    @classmethod
    @checked
    def of(
        cls, samples: Tensor | NDArray[Any], mask: Tensor | NDArray[Any] | None = None
    ) -> "KSpace":
        """Check and wrap ``(coil, ky, kx)`` or ``(ky, kx)`` samples.

        A sample was measured if it is not zero in all coils and `mask`, where given, is on.
        """
        if not isinstance(samples, Tensor):
            with np.errstate(over="ignore"):
                samples = torch.from_numpy(np.array(samples, dtype=np.complex64, order="C"))
        if samples.ndim not in (2, 3) or samples.numel() == 0:
            raise UnfoldrError(
                f"K-space has the shape {tuple(samples.shape)}.",
                "Give one slice, as (coil, ky, kx) or (ky, kx).",
            )
        values = samples.to(torch.complex64).reshape(-1, *samples.shape[-2:])
        if mask is not None:
            values = torch.where(_mask_for(values, mask), values, 0)
        peaks = torch.view_as_real(values.detach().resolve_conj()).abs().amax(0)
        if not peaks.max().isfinite():
            raise UnfoldrError(
                "K-space holds NaN or infinite samples.",
                "Export the scan again, with zeros where nothing was measured.",
            )
        return cls(values, Sampling.of(peaks[..., 0].maximum(peaks[..., 1]) > 0))

    @property
    def coils(self) -> int:
        return len(self.samples)

    @property
    def mask(self) -> Tensor:
        return self.sampling.mask

    @property
    def shape(self) -> tuple[int, int]:
        return self.samples.shape[1], self.samples.shape[2]

    @checked
    def undersampled(self, mask: Tensor | NDArray[Any]) -> "KSpace":
        """Keep only the samples where `mask` is on. What there is to recover stays the same."""
        sampling = replace(
            self.sampling,
            mask=self.mask & _mask_for(self.mask, mask),
            target=self.sampling.target or self.sampling.extent,
        )
        return replace(self, samples=self.samples * sampling.mask, sampling=sampling)

    def to(self, device: torch.device) -> "KSpace":
        """The same scan on another device."""
        return replace(
            self, sampling=replace(self.sampling, mask=self.mask.to(device)), **_moved(self, device)
        )

    def mirrored(self) -> "KSpace":
        """The scan as partial Fourier methods take it, if its centre can tell them the phase."""
        if min(self.calibration_shape) < _PHASE_LINES and self.maps is None:
            return self
        return replace(self, sampling=self.sampling.mirrored())

    def transposed(self) -> "KSpace":
        """The same scan with ``ky`` and ``kx`` exchanged."""
        reference, maps = (None if v is None else v.mT for v in (self.reference, self.maps))
        samples, sampling = self.samples.mT, self.sampling.transposed()
        return replace(self, samples=samples, sampling=sampling, reference=reference, maps=maps)

    def calibration(self, least: int) -> Tensor:
        """The fully sampled centre to calibrate on, which must be `least` samples each way."""
        block = self.reference
        if block is None:
            block = self.samples[:, *map(_centred, self.sampling.calibration, self.shape)]
        height, width = block.shape[1:]
        if min(height, width) < least and self.sampling.lacks_only_dc:
            raise UnfoldrError(
                "The sample at k = 0 is zero in all coils, which leaves a hole in the calibration "
                "region.",
                "Export the scan without removing its DC offset, or give --reference or --maps.",
            )
        if min(height, width) < least:
            raise UnfoldrError(
                f"The scan is undersampled and has no calibration region: its fully sampled "
                f"centre is {height}×{width}, and this method needs {least}×{least} or more.",
                "Give --reference or --maps, keep more central lines, or use --method zero-filled.",
            )
        return block

    def centre(self, width: int) -> Tensor:
        """The scan's own ACS with k = 0 in its middle, which shows the image's smooth phase.

        Where partial Fourier cuts it off, zeros make up the short side to `width` samples.
        """
        box, block = self.sampling.calibration, torch.zeros_like(self.samples)
        block[:, *box] = self.samples[:, *box]
        sides = (sorted(_reaches(part, size)) for part, size in zip(box, self.shape, strict=True))
        return resize(block, [max(short, min(long - 1, width)) for short, long in sides])

    @property
    def calibration_shape(self) -> tuple[int, int]:
        if self.reference is None:
            return box_shape(self.sampling.calibration)
        return self.reference.shape[1], self.reference.shape[2]

    @property
    def has_gaps(self) -> bool:
        """Whether a method has anything to fill in, and anything to fill it from."""
        return bool(self.mask.any() and self.sampling.missing.any())

    @property
    def acceleration(self) -> float:
        """The net rate."""
        return self.sampling.acceleration

    @property
    def missing_share(self) -> float:
        """The share of the matrix that a method has to fill in."""
        return float(self.sampling.missing.float().mean())

    def predicted(self, samples: Tensor, mask: Tensor) -> Tensor:
        """What Cartesian k-space `samples` say of this scan's samples under `mask`."""
        return samples[:, mask]

    def gridded(self) -> Tensor:
        """Cartesian k-space, with zeros where nothing was measured."""
        return self.samples

    def fine_detail(self) -> tuple[list[Tensor], Tensor]:
        """High-pass coil images from two halves of k-space, and the power of unit noise in them."""
        samples, mask = self.samples[:, *self.sampling.extent], self.mask[self.sampling.extent]
        y, x = (torch.linspace(-1, 1, size, device=mask.device) for size in mask.shape)
        window, middle = high_pass(torch.hypot(y[:, None], x)) * mask, mask.shape[1] // 2
        halves = [(samples * window).narrow(-1, start, max(middle, 1)) for start in (0, middle)]
        return [torch.fft.ifft2(half, norm="ortho") for half in halves], window.square().mean()

    def completed(self, estimate: Tensor) -> Tensor:
        """The measured samples, with `estimate` in the gaps. Padding stays empty."""
        return torch.where(self.sampling.missing, estimate, self.samples)


@dataclass(frozen=True)
class Reconstruction:
    """What a method makes of one `KSpace`.

    Attributes:
        kspace: The completed samples ``(coil, ky, kx)``.
        floor: The root-sum-of-squares of the noise that the filled-in samples would have carried
            if measured, as one number or ``(y, x)``. It enters the magnitude only, like one more
            coil, so that intensities agree with those of a fully sampled scan.
        uncertainty: The expected error ``(y, x)`` of the magnitude, if it was asked for.
    """

    kspace: Tensor
    floor: Tensor | float = 0.0
    uncertainty: Tensor | None = None

    @classmethod
    @checked
    def of_images(cls, images: Tensor, maps: Tensor | None = None) -> "Reconstruction":
        """From coil images ``(coil, y, x)``, or from images ``([set,] y, x)`` and their `maps`."""
        images = images.to(torch.complex64).reshape(-1, *images.shape[-2:])
        if maps is not None:
            images = (maps.reshape(len(images), -1, *images.shape[1:]) * images[:, None]).sum(0)
        return cls(fft(images))

    def to(self, device: torch.device) -> "Reconstruction":
        """The same result on another device."""
        return replace(self, **_moved(self, device))

    def coil_images(self) -> Tensor:
        """Complex ``(coil, y, x)``."""
        return ifft(self.kspace)

    def magnitude(self) -> Tensor:
        """The float32 root-sum-of-squares picture ``(y, x)``, at the scale of the samples."""
        return root_sum_of_squares(self.coil_images(), self.floor)


class Reconstructor(Protocol):
    """Any MRI method: GRAPPA and a trained network look the same."""

    def __call__(self, kspace: KSpace, /) -> Reconstruction: ...


def root_sum_of_squares(images: Tensor, floor: Tensor | float = 0.0) -> Tensor:
    """Combine ``(..., coil, y, x)``. Squares are taken at unit scale, so they cannot overflow."""
    parts = torch.view_as_real(images.resolve_conj())
    peak = peak_of(images) or 1.0
    power = (parts / peak).square().sum(-4)
    power = power[..., 0] + power[..., 1] + (floor / peak) ** 2
    # The root has no finite slope at zero.
    return torch.where(power > 0, power.clamp_min(1e-30).sqrt(), 0) * peak


def _mask_for(values: Tensor, mask: Tensor | NDArray[Any]) -> Tensor:
    on = (mask != 0 if isinstance(mask, Tensor) else torch.tensor(mask != 0)).to(values.device)
    sizes = zip(on.shape[::-1], values.shape[::-1], strict=False)
    if on.ndim > values.ndim or any(size not in (1, wanted) for size, wanted in sizes):
        raise UnfoldrError(
            f"The mask has the shape {tuple(on.shape)}.", f"Give one of {tuple(values.shape[-2:])}."
        )
    return on


def _moved(owner: object, device: torch.device) -> dict[str, Any]:
    return {name: v.to(device) for name, v in vars(owner).items() if isinstance(v, Tensor)}


def _centred(part: slice, size: int) -> slice:
    """The middle of a range about k = 0, or if little is symmetric, its end that holds k = 0."""
    if (width := min(_reaches(part, size))) >= _USUAL_ACS // 2:
        return central(size, width)
    start = max(part.start, min(central(size, _USUAL_ACS).start, part.stop - _USUAL_ACS))
    return slice(start, min(part.stop, start + _USUAL_ACS))


def _reaches(part: slice, size: int) -> tuple[int, int]:
    """The widths of the centred ranges that start and that stop where `part` does."""
    return 2 * (size // 2 - part.start) + 1, 2 * (part.stop - size // 2)


def zero_filled(kspace: KSpace) -> Reconstruction:
    """Leave the missing samples at zero. On a trajectory, that is density-weighted gridding."""
    return Reconstruction(kspace.gridded())
