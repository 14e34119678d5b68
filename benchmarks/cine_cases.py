"""Time series to score on. No shipped model was trained on their pictures or on SigPy's coils."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from benchmarks.common import DATA
from unfoldr.core.fourier import fft, ifft
from unfoldr.io.pictures import read_images
from unfoldr.io.sequences.video import read_frames
from unfoldr.mri.data.kspace import KSpace, root_sum_of_squares

NOISE = 0.003
_FRAMES = 24


def _cine(number: int, frames: slice = slice(None)) -> NDArray[np.float32]:
    return read_images(DATA / "cine" / f"series{number:02d}.npz")[frames]


def _nodding_brain() -> NDArray[np.float32]:
    """A slice that turns by up to 2° and moves by up to 2 pixels."""
    volume = read_images(DATA / "anatomy" / "patient19" / "study2_T1W.nii.gz")
    picture = ndimage.zoom(volume[len(volume) // 2], 192 / max(volume.shape[1:]))
    angles = np.linspace(0, 2 * np.pi, _FRAMES)
    turned = (ndimage.rotate(picture, 2 * np.sin(a), reshape=False) for a in angles)
    return np.abs(
        [ndimage.shift(p, (2 * np.cos(a), 0)) for p, a in zip(turned, angles, strict=True)]
    )


def _carphone() -> NDArray[np.float32]:
    frames = read_frames(DATA / "sequences" / "carphone_pristine.mp4")
    return np.stack(list(islice(frames, _FRAMES))).astype(np.float32)


def _under_coils(pictures: Callable[[], NDArray[np.float32]]) -> Tensor:
    """With a smooth phase, under SigPy's birdcage of 8 coils."""
    from sigpy.mri import birdcage_maps

    frames = pictures()
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in frames.shape[1:]), indexing="ij")
    maps = birdcage_maps((8, *y.shape)) * np.exp(1j * (0.8 * y - 0.5 * x + 0.7 * x * y))
    return torch.from_numpy((frames[:, None] * maps).astype(np.complex64))


def _perfused_head() -> Tensor:
    """The real coil images of head8, through whose tissues a bolus passes at different times."""
    images = ifft(torch.from_numpy(np.load(DATA / "scans" / "head8.npy")))
    tissue = root_sum_of_squares(images).numpy()
    tissue = ndimage.gaussian_filter(tissue / np.percentile(tissue, 99), 1).clip(0, 1)
    delay = np.maximum(np.arange(_FRAMES)[:, None, None] - 10 + 8 * tissue, 0) / 3
    return images * torch.from_numpy(1 + 1.5 * tissue * delay**2 * np.exp(-delay)).float()[:, None]


_SOURCES: dict[str, Callable[[], Tensor]] = {
    **{
        f"series{number:02d}{label}": partial(_under_coils, partial(_cine, number, frames))
        for number in (3, 7, 10, 11)
        for label, frames in (
            ("", slice(None)),
            (", first 8", slice(8)),
            (", every 2nd", slice(0, 24, 2)),
            (", every 3rd", slice(0, 24, 3)),
        )
    },
    "nodding brain": partial(_under_coils, _nodding_brain),
    "carphone": partial(_under_coils, _carphone),
    "perfused head8": _perfused_head,
}

HELD_OUT = ("series03", "series07", "series11")
SHORT = ("series03, first 8", "series07, every 3rd", "series11, first 8")
OTHER = ("nodding brain", "perfused head8", "carphone")


@dataclass(frozen=True)
class CineCase:
    """A series with white noise of `NOISE` times its peak in each of the two parts."""

    name: str

    @cached_property
    def full(self) -> Tensor:
        """Noisy k-space ``(time, coil, ky, kx)`` whose pictures peak at about 1."""
        images = _SOURCES[self.name]()
        generator = torch.Generator().manual_seed(zlib.crc32(self.name.encode()))
        noise = torch.view_as_complex(torch.randn(*images.shape, 2, generator=generator))
        return fft(images / root_sum_of_squares(images).max()) + NOISE * noise

    @cached_property
    def reference(self) -> Tensor:
        return root_sum_of_squares(ifft(self.full))

    @cached_property
    def masks(self) -> Tensor:
        """``(time, 1, ky, 1)``: every 8th line, shifted by 3 in each frame, and 4 centre lines."""
        count, _, height, _ = self.full.shape
        line, time = torch.arange(height) - height // 2, torch.arange(count)[:, None]
        return (((line - 3 * time) % 8 == 0) | ((line >= -2) & (line < 2)))[:, None, :, None]

    def frames(self, full: Tensor | None = None) -> list[KSpace]:
        return list(map(KSpace.of, (self.full if full is None else full) * self.masks))
