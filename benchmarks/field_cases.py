"""Real coil images under a simulated field, sampled exactly along spirals, spokes and EPI."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import finufft
import numpy as np
import torch

from benchmarks.trajectory_cases import TrajectoryCase, without_corners
from unfoldr.core.fourier import resampled
from unfoldr.mri.data.trajectory import as_points
from unfoldr.mri.noncartesian.designs import spiral, spokes


def exact_samples(images: Any, hertz: Any, points: Any, seconds: Any) -> Any:
    """By a transform of type 3 in (y, x, f), and not through the operator that is under test."""
    size = images.shape[-1]
    sources = *(np.indices(hertz.shape) - size // 2) / size, hertz
    targets = points[..., 0], points[..., 1], np.broadcast_to(seconds, points.shape[:-1])
    values = finufft.nufft3d3(
        *(2 * np.pi * each.ravel().astype(float) for each in sources),
        images.reshape(len(images), -1).astype(complex),
        *(each.ravel().astype(float) for each in targets),
        eps=1e-5,
        isign=-1,
    )
    return (values / size).reshape(-1, *points.shape[:-1]).astype(np.complex64)


@dataclass(frozen=True)
class FieldCase:
    """`kind` is ``spiral``, ``even`` (a spiral of even density), ``golden`` or ``epi``.

    The field reaches `peak` Hz to each side.
    """

    scan: str
    kind: str = "spiral"
    rate: int = 1
    milliseconds: float = 11
    peak: float = 150
    side: int = 128

    def __str__(self) -> str:
        return f"{self.scan} {self.kind} {self.rate}×, {self.milliseconds} ms, {self.peak} Hz"

    @cached_property
    def images(self) -> Any:
        images = TrajectoryCase(self.scan, self.kind).images
        return resampled(images, [min(images.shape[-1], self.side)] * 2).numpy()

    @cached_property
    def reference(self) -> Any:
        if self.kind == "epi":
            return np.linalg.norm(self.images, axis=0)
        return without_corners(torch.from_numpy(self.images)).numpy()

    @cached_property
    def hertz(self) -> Any:
        """A poor shim, and a lobe like that above the sinuses."""
        y, x = np.indices(self.images.shape[1:]) * 2 / self.images.shape[-1] - 1
        field = np.exp(-((y + 0.45) ** 2 + x**2) / 0.12) - 0.6 * np.tanh(1.5 * x + y) ** 2
        return (self.peak * (2 * (field - field.min()) / np.ptp(field) - 1)).astype(np.float32)

    @cached_property
    def points(self) -> Any:
        size = self.images.shape[-1]
        if self.kind == "epi":
            return np.moveaxis(np.indices((size, size)), 0, -1)[:: self.rate] - size // 2
        if self.kind == "spiral":
            return spiral(8, size, self.rate)
        if self.kind == "even":
            way = np.linspace(0, 1, size**2 // (5 * self.rate)) ** 0.6
            turns = way * size / (16 * self.rate) + np.arange(8)[:, None] / 8
            return as_points(way * size / 2 * np.exp(2j * np.pi * turns))
        return spokes(self.kind, math.ceil(size * math.pi / 2 / self.rate), 2 * size, size)

    def scanned(self, share: float = 1.0) -> tuple[Any, dict[str, Any]]:
        """The samples under a `share` of the field, and the options that describe them."""
        shots, length = self.points.shape[:2]
        if self.kind != "epi":
            dwell = 1000 * self.milliseconds / length
            seconds = np.arange(length) * dwell / 1e6
            samples = exact_samples(self.images, share * self.hertz, self.points, seconds)
            return samples, {"trajectory": self.points, "matrix": len(self.hertz), "dwell": dwell}
        spacing, samples = self.milliseconds / shots, np.zeros_like(self.images)
        seconds = np.arange(shots)[:, None] * spacing / 1e3
        samples[:, :: self.rate] = exact_samples(
            self.images, share * self.hertz, self.points, seconds
        )
        return samples, {"echo_spacing": spacing}
