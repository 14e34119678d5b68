"""Multi-coil k-space from magnitude images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.fourier import fft, resize
from unfoldr.mri.simulation.coils import coil_maps, coil_noise, noise_mixing
from unfoldr.mri.simulation.objects import object_phase
from unfoldr.mri.simulation.phantom import grid

NOISE_RANGE = (0.003, 0.03)


@dataclass(frozen=True)
class Simulator:
    """How to scan an image.

    Attributes:
        coils: The number of receive coils.
        shape: The ``(ky, kx)`` matrix. A finer image is cropped in k-space, after the coils and
            the phase have acted on it, as in a scanner.
        noise: The standard deviation of a complex sample, for an image whose bright parts are 1.
            By default it is drawn for each slice, log-uniformly from `NOISE_RANGE`.
    """

    coils: int
    shape: tuple[int, int]
    noise: float | None = None

    def __call__(self, image: Tensor, rng: np.random.Generator) -> Tensor:
        """Noisy k-space ``(coil, ky, kx)``, with an array and a phase drawn for this slice."""
        signal, noise = next(self.parts(image[None], rng))
        return signal + noise

    def parts(self, frames: Tensor, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """The signal and the noise of each of a slice's `frames`, which share array and phase."""
        fine = (frames.shape[1], frames.shape[2])
        maps = coil_maps(self.coils, fine, _half_axes(frames.amax(0)), rng)
        phases = object_phase(frames, rng).expand_as(frames)
        gain = math.sqrt(math.prod(self.shape) / math.prod(fine))
        level = math.exp(rng.uniform(*np.log(NOISE_RANGE))) if self.noise is None else self.noise
        mixing = level * noise_mixing(maps, rng)
        for image, phase in zip(frames, phases, strict=True):
            signal = resize(fft(maps * torch.polar(image, phase)), self.shape) * gain
            yield signal, coil_noise(mixing, self.shape, rng)


def matrix_for(shape: tuple[int, ...], size: int) -> tuple[int, int]:
    """The matrix with square pixels whose longer side is `size`, or the image's if smaller."""
    shrink = min(1.0, size / max(shape[-2:]))
    return max(1, round(shape[-2] * shrink)), max(1, round(shape[-1] * shrink))


def _half_axes(image: Tensor) -> tuple[float, float]:
    """How far the object reaches from the centre. An array is never much smaller than the view."""
    inside = image > 0.1
    y, x = (
        max(float((axis.abs() * inside).max()), 0.6 * float(axis.abs().max()))
        for axis in grid((image.shape[-2], image.shape[-1]))
    )
    return y, x
