"""Scans that move between shots. Fourier shears turn them, which the correction never uses."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.fourier import fft, ifft
from unfoldr.core.nufft import NufftPlan


def moved(images: NDArray, pose: NDArray) -> NDArray:
    """At a `pose` as ``--poses`` gives it: shifts in pixels, and then angles in degrees."""
    axes = range(-2 if len(pose) == 3 else -3, 0)
    places = np.ix_(*(np.arange(n) - n // 2 for n in images.shape[axes[0] :]))

    def shifted(values: NDArray, axis: int, by: NDArray) -> NDArray:
        ramp = np.exp(-2j * np.pi * places[axis] / values.shape[axis] * by).astype(np.complex64)
        return ifft(fft(values, [axis]) * ramp, [axis])

    for (a, b), angle in zip(combinations(axes, 2), np.radians(pose[len(axes) :]), strict=True):
        outer, inner = np.tan(angle / 2) * places[b], -np.sin(angle) * places[a]
        images = shifted(shifted(shifted(images, a, outer), b, inner), a, outer)
    for axis, shift in zip(axes, pose, strict=False):
        images = shifted(images, axis, shift)
    return images


def drawn(
    shots: int,
    pixels: float = 0.8,
    degrees: float = 1.4,
    kind: str = "random",
    axes: int = 2,
    seed: int = 0,
) -> NDArray:
    """Poses with a mean of zero and these RMS sizes: ``random``, a ``drift`` or one ``jerk``."""
    poses = np.random.default_rng(seed).normal(size=(shots, axes * (axes + 1) // 2))
    if kind != "random":
        poses = (
            poses.cumsum(0) if kind == "drift" else np.outer(np.arange(shots) > shots / 2, poses[0])
        )
    poses -= poses.mean(0)
    for part, size in (poses[:, :axes], pixels), (poses[:, axes:], degrees):
        part *= size / np.sqrt(np.mean(part**2))
    return poses


def loops(coils: int, shape: tuple[int, ...]) -> NDArray:
    """The maps of small loops around the view, with a shading and a phase that they all share."""
    *z, y, x = np.ix_(*((np.arange(n) - n // 2) / n for n in shape))
    maps = []
    for coil, turn in enumerate(np.exp(2j * np.pi * np.arange(coils) / coils)):
        way = x + 1j * y - 0.62 * turn
        height = (z[0] - 0.3 * (-1) ** coil) ** 2 if z else 0
        maps.append(0.15 * way / (abs(way) ** 2 + height + 0.03) ** 1.25)
    return np.array(maps, np.complex64)


@dataclass(frozen=True)
class Subject:
    """`images` that move under `maps` that stay. Coil images take their coils along."""

    images: NDArray
    maps: NDArray | float = 1.0
    noise: float = 0.0

    @property
    def image(self) -> NDArray:
        return np.linalg.norm(self.images * self.maps, axis=0)

    def on_lines(self, shots: NDArray, poses: NDArray) -> NDArray:
        """K-space whose lines ``([kz,] ky)`` are of these `shots`, or -1 where there are none."""
        kspace = np.zeros_like(self.images * self.maps)
        for shot, pose in enumerate(poses):
            whole = fft(moved(self.images, pose) * self.maps, range(1, kspace.ndim))
            kspace[:, shots == shot] = whole[:, shots == shot]
        return self._noisy(kspace)

    def along(
        self, trajectory: NDArray, shots: NDArray, poses: NDArray, cycles: NDArray | None = None
    ) -> NDArray:
        """``(coil, readout, sample)``. Off-resonance turns pixels by `cycles` in a readout."""
        samples = np.zeros((len(self.images * self.maps), *trajectory.shape[:2]), np.complex64)
        length = trajectory.shape[1]
        for part in np.array_split(np.arange(length), 1 if cycles is None else 12):
            phase = np.exp(-2j * np.pi * (0 if cycles is None else cycles) * part.mean() / length)
            for shot, pose in enumerate(poses):
                at, images = np.ix_(shots == shot, part), moved(self.images * phase, pose)
                plan = NufftPlan(np.concatenate(trajectory[at]), self.image.shape)
                samples[:, *at] = plan.forward(images * self.maps).reshape(samples[:, *at].shape)
        return self._noisy(samples)

    def _noisy(self, samples: NDArray) -> NDArray:
        noise = np.random.default_rng(1).normal(size=(*samples.shape, 2)) @ [1, 1j] / 2**0.5
        return (samples + self.noise * self.image.max() * noise * (samples != 0)).astype("c8")


def shots_of(lines: int, rate: int, count: int, in_order: bool = False, acs: int = 24) -> NDArray:
    """The shot of each line, if every `rate`-th is measured, and the central ones."""
    ky = np.arange(lines) - lines // 2
    on, shots = (ky % rate == 0) | (abs(ky + 0.5) < acs / 2), np.full(lines, -1)
    turns = np.arange(on.sum())
    shots[on] = turns * count // len(turns) if in_order else turns % count
    return shots
