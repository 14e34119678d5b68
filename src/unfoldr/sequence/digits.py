"""Moving MNIST (Srivastava, Mansimov and Salakhutdinov, 2015), reduced to 16×16."""

import itertools

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

SIZE = 16
CANVAS = 64
_SPEED = 3.6  # Pixels of the canvas per frame.


def moving_digits(
    digits: NDArray[np.uint8], frames: int, count: int, rng: np.random.Generator
) -> Tensor:
    """`count` sequences ``(frames, 16, 16)`` in 0..1, each of two `digits` that bounce about.

    The digits overlap by their maximum. The canvas is reduced bilinearly without antialiasing,
    which is the mean of the central four pixels of each 4×4 cell.
    """
    room = CANVAS - np.array(digits.shape[1:])
    chosen = digits[rng.integers(len(digits), size=2 * count)]
    angle = rng.uniform(0, 2 * np.pi, (2 * count, 1))
    velocity = _SPEED * np.stack([np.sin(angle), np.cos(angle)], axis=-1)
    straight = rng.uniform(0, room, velocity.shape) + velocity * np.arange(frames)[:, None]
    corner = np.abs((straight + room) % (2 * room) - room).round().astype(int)
    padded = np.pad(chosen, [(0, 0), *zip(room, room, strict=True)])
    windows = sliding_window_view(padded, (CANVAS, CANVAS), axis=(1, 2))
    y, x = np.moveaxis(room - corner, -1, 0)
    total = np.zeros((count, frames, SIZE, SIZE), np.float32)
    for i, j in itertools.product((1, 2), repeat=2):
        layers = windows[..., i::4, j::4][np.arange(2 * count)[:, None], y, x]
        total += np.maximum(layers[:count], layers[count:])
    return torch.as_tensor(total) / (4 * 255)
