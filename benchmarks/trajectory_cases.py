"""Real coil images, sampled along spokes and spirals at about 5×. The sampling is simulated."""

import math
from dataclasses import dataclass
from functools import cached_property

import finufft
import numpy as np
import torch
from torch import Tensor

from benchmarks.cases import Case
from benchmarks.cine_cases import CineCase
from benchmarks.common import DATA
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.mri.data.kspace import Shots, root_sum_of_squares
from unfoldr.mri.noncartesian.designs import spiral, spokes

RATE = 5
SPOKES = 13
"""In a frame of a series."""
SCANS = ("brain16", "head8", "heart10", "small16", "sphere16", "head4")


def exact_samples(images: Tensor, trajectory: Tensor) -> Tensor:
    """In double precision, and not through the operator that is under test."""
    size = images.shape[-1]
    ky, kx = (2 * np.pi / size * axis.flatten().double().numpy() for axis in trajectory.unbind(-1))
    values = finufft.nufft2d2(ky, kx, images.numpy().astype(complex, order="C"), eps=1e-8, isign=-1)
    return torch.from_numpy(values / size).to(torch.complex64).unflatten(-1, trajectory.shape[:-1])


def without_corners(images: Tensor) -> Tensor:
    """The picture of the disc of k-space that spokes and spirals reach."""
    places = torch.arange(size := images.shape[-1]) - size // 2
    return root_sum_of_squares(
        ifft(fft(images) * (torch.hypot(places[:, None] * 1.0, places * 1.0) <= size / 2))
    )


@dataclass(frozen=True)
class TrajectoryCase:
    scan: str
    kind: str

    def __str__(self) -> str:
        return f"{self.scan} {self.kind}"

    @cached_property
    def images(self) -> Tensor:
        """Square, with empty margins where the scan is not."""
        if self.scan == "small16":
            return ifft(torch.from_numpy(np.load(DATA / "more-scans" / "small16.npy")))
        images = ifft(Case(self.scan, "line4").full.samples)
        return resize(images, [max(images.shape[1:])] * 2)

    @cached_property
    def reference(self) -> Tensor:
        return without_corners(self.images)

    def shots(self, delays: tuple[float, float, float] = (0, 0, 0)) -> Shots:
        """`delays` along y, along x and between them, in samples, move spokes behind our back."""
        size = self.images.shape[-1]
        if self.kind == "spiral":
            nominal = true = torch.from_numpy(spiral(8, size, RATE))
        else:
            nominal = torch.from_numpy(spokes(self.kind, math.floor(size / RATE), 2 * size, size))
            y, x, both = delays
            true = (
                nominal + nominal.diff(dim=1)[:, :1] @ torch.tensor([[y, both], [both, x]]).float()
            )
        return Shots.along(exact_samples(self.images, true), nominal, size)


@dataclass(frozen=True)
class SeriesCase:
    """A `CineCase` under golden-angle spokes, square and at most 160 wide, with its noise."""

    name: str

    @cached_property
    def images(self) -> Tensor:
        images = ifft(CineCase(self.name).full)
        side = max(images.shape[2:])
        return ifft(resize(fft(resize(images, (side, side))), [min(side, 160)] * 2))

    @cached_property
    def reference(self) -> Tensor:
        return without_corners(self.images)

    def frames(self) -> list[Shots]:
        size = self.images.shape[-1]
        paths = torch.from_numpy(spokes("golden", SPOKES * len(self.images), 2 * size, size))
        paths = paths.split(SPOKES)
        pairs = zip(self.images, paths, strict=True)
        return [Shots.along(exact_samples(images, path), path, size) for images, path in pairs]


SERIES = [SeriesCase(name) for name in ("series03, every 2nd", "series07, every 2nd")]
CASES = [TrajectoryCase(scan, kind) for scan in SCANS for kind in ("golden", "spiral")]
