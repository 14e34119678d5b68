"""What cutting k-space off does to an image: ringing beside edges, and coarse pixels."""

from dataclasses import replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.image import Image

_SHIFTS = torch.linspace(-0.5, 0.5, 21).tolist()
_WINDOW = 3


def without_ringing(image: Image) -> Image:
    """Sample each place where its ringing passes through zero (Kellner and others, 2016)."""
    return replace(image, pixels=image.each_image(lambda each: _unrung(torch.tensor(each)).numpy()))


def interpolated(image: Image, factor: int) -> Image:
    """`factor` times the pixels along x and y, by zero padding. The central pixel stays put."""

    def padded(plane: NDArray[Any]) -> NDArray[Any]:
        shape = [factor * size for size in plane.shape]
        fine = factor * ifft(resize(fft(plane), shape))
        return fine if plane.dtype.kind == "c" else fine.real.clip(0)

    header = finer(image.header, factor)
    return image.changed(lambda each: replace(each, pixels=each.each_image(padded), header=header))


def finer(header: Header, factor: int) -> Header:
    """For `factor` times the pixels along x and y. EPI's echo spacing is the time for a pixel."""
    geometry, epi = header.geometry, header.epi
    if geometry.spacing:
        x, y, z = geometry.spacing
        geometry = replace(geometry, spacing=(x / factor, y / factor, z))
    return replace(
        header, geometry=geometry, epi=epi and replace(epi, spacing=epi.spacing / factor)
    )


def _unrung(plane: Tensor) -> Tensor:
    """The image is split into what rings down its columns, and what rings along its rows."""
    y, x = (1 + torch.cos(2 * torch.pi * torch.fft.fftfreq(size)) for size in plane.shape)
    share = (y[:, None] + 1e-6) / (y[:, None] + x + 2e-6)
    along = torch.fft.ifft2(torch.fft.fft2(plane) * share)
    result = _along_rows(along) + _along_rows((plane - along).mT).mT
    return result if plane.is_complex() else result.real.clamp_min(0)


def _along_rows(rows: Tensor) -> Tensor:
    spectrum, turn = torch.fft.fft(rows), 2j * torch.pi * torch.fft.fftfreq(rows.shape[-1])
    best, least = rows, torch.full(rows.shape, torch.inf)
    for shift in sorted(_SHIFTS, key=abs):
        moved = torch.fft.ifft(spectrum * (turn * shift).exp())
        steps = (moved - moved.roll(1, -1)).abs()
        sides = (range(1, _WINDOW + 1), range(-_WINDOW - 1, -1))
        left, right = (torch.stack([steps.roll(by, -1) for by in side]).sum(0) for side in sides)
        variation = left.minimum(right)
        back = moved + abs(shift) * (moved.roll(1 if shift > 0 else -1, -1) - moved)
        best, least = torch.where(variation < least, back, best), least.minimum(variation)
    return best
