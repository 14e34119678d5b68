"""Brains that no weights were trained on, under simulated coils, noise and 3-D trajectories."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import finufft
import nibabel
import numpy as np
from numpy.typing import NDArray

from benchmarks.common import DATA
from unfoldr.core.fourier import fft, ifft, resize

_SPACE = (-3, -2, -1)


def directions(count: int, whole: bool) -> NDArray[Any]:
    """Even over the `whole` sphere or its upper half, by the two golden means (Chan, 2009)."""
    height, turn = np.arange(count) * [[0.46557123], [0.68232780]] % 1
    height = 2 * height - 1 if whole else height
    ring = np.sqrt(1 - height**2)
    return np.stack([height, ring * np.sin(math.tau * turn), ring * np.cos(math.tau * turn)], 1)


def trajectory(kind: str, shots: int, side: int) -> NDArray[np.float32]:
    """``(shot, sample, 3)``: spokes through the centre, spokes from it with a ramp, or cones."""
    ways = directions(shots, kind != "radial")[:, None]
    if kind == "radial":
        return (ways * np.arange(-side, side)[:, None] / 2).astype(np.float32)
    if kind == "ute":
        reach = (np.arange(side + 4) / 8).clip(max=1).cumsum()
        return (ways * reach[:, None] * side / 2 / reach[-1]).astype(np.float32)
    time = np.linspace(0, 1, 4 * side)
    reach = side / 2 * np.sqrt(time**2 / (time + 0.05) * 1.05)
    across = (ways[..., 2] + 1j * ways[..., 1]) * reach * np.exp(8j * np.pi * reach / side)
    return np.stack([ways[..., 0] * reach, across.imag, across.real], -1).astype(np.float32)


def exact_samples(images: NDArray[Any], points: NDArray[Any]) -> NDArray[np.complex64]:
    """Not through the operator that is under test."""
    angles = np.ascontiguousarray(math.tau * (points / images.shape[1:]).reshape(-1, 3).T)
    made = [finufft.nufft3d2(*angles, each.astype(complex), eps=1e-5, isign=-1) for each in images]
    return (np.stack(made) / math.sqrt(images[0].size)).astype("c8").reshape(-1, *points.shape[:2])


def in_ball(images: NDArray[Any]) -> NDArray[Any]:
    """The root-sum-of-squares image of the part of k-space that the trajectories reach."""
    places = np.indices(shape := images.shape[1:]).T - np.array(shape) // 2
    inside = np.linalg.norm(places.T, axis=0) <= shape[0] / 2
    return np.linalg.norm(ifft(fft(images, _SPACE) * inside, _SPACE), axis=0)


@dataclass(frozen=True)
class VolumeCase:
    """`noise` is a sample's standard deviation, over the level of bright tissue."""

    anatomy: str
    kind: str
    shots: int
    noise: float
    side: int = 64
    coils: int = 8

    def __str__(self) -> str:
        return f"{self.anatomy} {self.side}³ {self.kind} {self.shots}, noise {self.noise}"

    @cached_property
    def images(self) -> NDArray[np.complex64]:
        """Coil images, from two rings of coils, with a smooth phase."""
        patient, contrast = self.anatomy.split()
        file = nibabel.load(next((DATA / "anatomy" / patient).glob(f"*{contrast}*")))
        volume, steps = np.asarray(file.dataobj, np.float32).T, file.header.get_zooms()[::-1]
        view = 1.05 * max(np.multiply(volume.shape, steps))
        cube = resize(volume, [round(view / step) for step in steps])
        image = abs(ifft(resize(fft(cube, _SPACE), [self.side] * 3), _SPACE))
        z, y, x = np.ix_(*[np.linspace(-1, 1, self.side, dtype=np.float32)] * 3)
        maps = []
        for coil in range(self.coils):
            turn, height = math.tau * coil / self.coils, 0.45 * (-1) ** coil
            aside = x - 1.15 * math.cos(turn) + 1j * (y - 1.15 * math.sin(turn))
            apart = abs(aside) ** 2 + (z - height) ** 2
            maps.append(aside / abs(aside) * np.exp(-1j * np.sqrt(apart)) / (apart + 0.3) ** 1.5)
        shading = np.linalg.norm(maps, axis=0) ** -0.7 * np.exp(1j * (x * y + z + 0.8 * y**2))
        images = np.stack(maps) * (image * shading)
        return (images / np.quantile(np.linalg.norm(images, axis=0), 0.995)).astype(np.complex64)

    @cached_property
    def points(self) -> NDArray[np.float32]:
        return trajectory(self.kind, self.shots, self.side)

    @cached_property
    def samples(self) -> NDArray[np.complex64]:
        clean = exact_samples(self.images, self.points)
        pairs = np.random.default_rng(0).standard_normal((*clean.shape, 2), np.float32)
        return clean + pairs.view(np.complex64)[..., 0] * np.float32(self.noise / math.sqrt(2))
