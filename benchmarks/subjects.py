"""Real scans and images that no weights were trained on, and coils that no training has seen."""

from functools import cache

import numpy as np
import torch
from sigpy.mri import birdcage_maps
from torch import Tensor
from torch.nn import functional

from benchmarks.cases import SCANS, Case
from benchmarks.common import DATA
from unfoldr.core.filters import blur, unit
from unfoldr.core.fourier import ifft, resize
from unfoldr.io.pictures import read_images
from unfoldr.io.scans import open_scan

ARRAYS = (*SCANS, "small16")
"""Real multi-coil k-space."""

COMPLEX = {
    "knee": "more-scans/image_knee.npy",
    "chambers": "more-scans/image_heart.npy",
    "neck": "more-scans/image_sagittal.npy",
    "liver": "more-scans/image_liver_echoes.npy",
    "thorax": "echoes/heart_8_echoes.npy",
    "philips": "more-files/philips_brain.list",
}
MAGNITUDES = {
    "flair19": "anatomy/patient19/study2_FLAIR.nii.gz",
    "t1-20": "anatomy/patient20/study2_T1W.nii.gz",
    **{f"prostate-{way}": f"more-anatomy/prostate0218/t2_{way}.nii.gz" for way in ("tra", "sag")},
    **{f"cine{number}": f"cine/series{number}.npz" for number in ("03", "07")},
}


@cache
def images_of(name: str) -> Tensor:
    """``(plane, y, x)`` with one channel, by a name above or a path in the data."""
    path = DATA / (COMPLEX | MAGNITUDES).get(name, name)
    if path.suffix == ".npy":
        images = torch.from_numpy(np.load(path))
    elif path.suffix == ".npz":
        images = torch.from_numpy(np.load(path)["frames"].astype(np.float32))
    elif path.suffix == ".gz":
        images = torch.from_numpy(read_images(path))
    else:
        with open_scan(path) as scan:
            images = torch.stack([ifft(scan[at].samples[0]) for at in range(len(scan))])
    return images.reshape(-1, *images.shape[-2:])


def bright(picture: Tensor) -> float:
    """The level of bright tissue: the 99th percentile."""
    return float(np.quantile(picture.abs().numpy(), 0.99))


def white_noise(shape: tuple[int, ...], rng: np.random.Generator) -> Tensor:
    """Complex, with a standard deviation of 1."""
    parts = rng.standard_normal((*shape, 2), np.float32) / 2**0.5
    return torch.view_as_complex(torch.from_numpy(parts))


def smooth_phase(shape: tuple[int, ...], rng: np.random.Generator) -> Tensor:
    """A factor whose phase is a random polynomial of the second order."""
    y, x = torch.meshgrid(*(torch.linspace(-1, 1, size) for size in shape), indexing="ij")
    return torch.exp(1j * sum(rng.normal() * term for term in (y, x, y * x, y * y, x * x)))


def birdcage(coils: int, shape: tuple[int, ...], radius: float = 1.5) -> Tensor:
    """SigPy's sensitivities ``(coil, y, x)``."""
    maps = birdcage_maps((coils, 48, 48), radius, coils, np.complex64)
    return _stretched(torch.from_numpy(maps), shape)


def borrowed(scan: str, shape: tuple[int, ...]) -> Tensor:
    """The sensitivities that a real `scan` shows in the middle of its view."""
    return _stretched(_shown(scan), shape)


@cache
def _shown(scan: str) -> Tensor:
    images = ifft(resize(Case(scan, "").full.samples, (96, 96)))
    strongest = torch.linalg.svd(images.flatten(1), full_matrices=False).Vh[0].view(96, 96)
    products = images * strongest.sgn().conj() * images.norm(dim=0)
    return resize(unit(blur(unit(blur(products, 2.5) + 0.05 * blur(products, 10.0)), 3)), (68, 60))


def _stretched(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    parts = torch.view_as_real(maps).permute(0, 3, 1, 2).flatten(0, 1)[None]
    parts = functional.interpolate(parts, shape, mode="bicubic")[0]
    return torch.complex(parts[::2], parts[1::2])
