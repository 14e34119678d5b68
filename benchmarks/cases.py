"""Real scans with a mask each: the nine standard cases, and harder ones made from other data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from benchmarks.common import DATA
from unfoldr.io.scans import open_scan
from unfoldr.mri.data.kspace import KSpace, zero_filled
from unfoldr.mri.data.masks import MaskSpec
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


@cache
def _load(name: str) -> KSpace:
    return KSpace.of((_scan(name) if name in SCANS else _OTHERS[name]()).contiguous())


SUITES = {
    "nine": [Case(scan, mask) for scan in SCANS for mask in ("line4", "line6", "grid3x3")],
    "harder": [Case(scan, mask) for scan in _OTHERS for mask in ("line4", "grid3x3")],
    "clinical": [Case(scan, mask) for scan in (*SCANS, "sphere16") for mask in ("line2", "line3")],
    "irregular": [Case("head8", mask) for mask in MASKS if not mask.startswith(("line", "grid"))],
}
