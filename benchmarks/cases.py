"""Real scans with a mask each: the nine standard cases, and harder ones made from other data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from benchmarks.common import DATA
from unfoldr.core.fourier import fft
from unfoldr.io.pictures import read_images
from unfoldr.io.scans import open_scan
from unfoldr.mri.data.kspace import KSpace, zero_filled
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.simulation.coils import coil_maps, coil_noise
from unfoldr.mri.simulation.simulator import Simulator
from unfoldr.mri.simulation.variation import folded_over

SCANS = ("brain16", "head8", "heart10")
MASKS = {
    **{f"line{rate}": MaskSpec("line", rate) for rate in (2, 3, 4, 6)},
    "grid3x3": MaskSpec("grid", "3x3"),
    **{f"{kind}{r}": MaskSpec(kind, r) for kind in ("random", "equispaced") for r in (4, 8)},
    "poisson8": MaskSpec("poisson", 8),
}


@dataclass(frozen=True)
class Case:
    scan: str
    mask: str

    def __str__(self) -> str:
        return f"{self.scan} {self.mask}"

    @property
    def full(self) -> KSpace:
        return _load(self.scan)

    @property
    def kspace(self) -> KSpace:
        return self.full.undersampled(MASKS[self.mask].make(self.full.shape))

    @property
    def reference(self) -> Tensor:
        return zero_filled(self.full).magnitude()

    @property
    def strides(self) -> tuple[int, int] | None:
        """Those of a regular mask."""
        if self.mask.startswith("line"):
            return int(self.mask[4:]), 1
        return (3, 3) if self.mask == "grid3x3" else None


def _scan(name: str) -> Tensor:
    return torch.from_numpy(np.load(DATA / "scans" / f"{name}.npy"))


def _raw(name: str) -> Tensor:
    with open_scan(DATA / "scanner-files" / name) as scan:
        return scan[0].samples


def _merged(samples: Tensor, coils: int) -> Tensor:
    """Neighbouring channels added up, as an array with fewer and larger coils would see them."""
    return samples.unflatten(0, (coils, -1)).sum(1)


_OTHERS: dict[str, Callable[[], Tensor]] = {
    "bottle4": lambda: _raw("vb19_pulseq_4ch.dat"),
    "sphere16": lambda: _raw("xa61_pulseq_16ch.dat"),
    "head4": lambda: _merged(_scan("head8"), 4),
    "head8-folded": lambda: folded_over(_scan("head8").mT, 192),
    "brain4": lambda: _merged(_scan("brain16"), 4).mT,
    "heart5": lambda: _merged(_scan("heart10"), 5).mT,
}


def _under_coils(name: str, noise: float, *index: int) -> Tensor:
    """A real complex image, with its own texture and noise, under 8 simulated coils."""
    image = torch.from_numpy(np.load(DATA / "more-scans" / f"image_{name}.npy"))[index]
    image, rng = image / image.abs().quantile(0.995), np.random.default_rng(0)
    signal = fft(coil_maps(8, image.shape, (0.9, 0.9), rng) * image)
    return signal + coil_noise(noise * torch.eye(8, dtype=signal.dtype), image.shape, rng)


def _scanned(picture: Tensor, noise: float) -> Tensor:
    return Simulator(8, picture.shape, noise)(
        picture / picture.quantile(0.995), np.random.default_rng(0)
    )


def _prostate(plane: str, noise: float) -> Tensor:
    volume = read_images(DATA / "more-anatomy" / "prostate0218" / f"t2_{plane}.nii.gz")
    return _scanned(torch.from_numpy(volume[len(volume) // 2]), noise)


_ANATOMY: dict[str, Callable[[], Tensor]] = {
    "knee": lambda: _under_coils("knee", 0.002, 0),
    "knee, noisier": lambda: _under_coils("knee", 0.01, 1),
    "chambers": lambda: _under_coils("heart", 0.003),
    "neck": lambda: _under_coils("sagittal", 0.005),
    "liver": lambda: _under_coils("liver_echoes", 0.002, 1),
    "prostate": lambda: _prostate("tra", 0.002),
    "prostate, noisier": lambda: _prostate("sag", 0.01),
    "uniform": lambda: _scanned(torch.ones(128, 128), 0.005),
}
_SMALL = {"small16": lambda: torch.from_numpy(np.load(DATA / "more-scans" / "small16.npy"))}


@cache
def _load(name: str) -> KSpace:
    made = _OTHERS | _ANATOMY | _SMALL
    return KSpace.of((_scan(name) if name in SCANS else made[name]()).contiguous())


SUITES = {
    "nine": [Case(scan, mask) for scan in SCANS for mask in ("line4", "line6", "grid3x3")],
    "harder": [Case(scan, mask) for scan in _OTHERS for mask in ("line4", "grid3x3")],
    "clinical": [Case(scan, mask) for scan in (*SCANS, "sphere16") for mask in ("line2", "line3")],
    "anatomy": [Case("small16", "line3"), *(Case(scan, "line4") for scan in _SMALL | _ANATOMY)],
    "irregular": [Case("head8", mask) for mask in MASKS if not mask.startswith(("line", "grid"))],
}
