"""Random training crops ``(time, y, x)`` in 0..1, from grey clips."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

Clips = Sequence[NDArray[Any]]
Shape = tuple[int, int, int]


def random_crops(
    clips: Clips, shape: Shape, varied: bool, count: int, rng: np.random.Generator
) -> Tensor:
    """`count` crops of this `shape`, as they are or `varied`."""
    cut = _varied_crop if varied else _plain_crop
    return torch.stack([cut(clips, shape, rng) for _ in range(count)])


def _plain_crop(clips: Clips, shape: Shape, rng: np.random.Generator) -> Tensor:
    clip = clips[int(rng.integers(len(clips)))]
    starts = rng.integers(np.subtract(clip.shape, shape) + 1)
    return _unit(clip[tuple(map(slice, starts, starts + shape))])


def _varied_crop(clips: Clips, shape: Shape, rng: np.random.Generator) -> Tensor:
    """A crop as another camera might have filmed it, so that a few clips stand for many."""
    crop = _shot(clips, shape, rng)
    if rng.random() < 0.12:
        cut = int(rng.integers(shape[0]))
        crop[cut:] = _shot(clips, shape, rng)[cut:]
    if rng.random() < 0.35:
        noise = torch.from_numpy(rng.standard_normal(shape, np.float32))
        crop += noise * _log_uniform(0.001, 0.015, rng)
    return (crop.clamp(0, 1) * 255).round() / 255


def _shot(clips: Clips, shape: Shape, rng: np.random.Generator) -> Tensor:
    """One clip at a random speed, orientation, scale and contrast, under a moving camera."""
    frames, size = shape[0], np.array(shape[1:])
    clip = clips[int(rng.integers(len(clips)))][:: rng.choice([1, -1]), :: rng.choice([1, -1])]
    if rng.random() < 0.5 and min(clip.shape[1:]) >= size.max():
        clip = clip.transpose(0, 2, 1)
    clip = clip[:: min(rng.choice([1, 1, 1, 2]), len(clip) // frames), :, :: rng.choice([1, -1])]
    scale = _log_uniform(0.8, min(6, (clip.shape[1:] / size).min()), rng)
    window = np.maximum(1, size * scale).astype(int)
    room = clip.shape[1:] - window
    speed = scale * _log_uniform(0.1, 4, rng) * (rng.random() < 0.6)
    velocity = speed * (rng.normal(size=2) + 0.3 * rng.normal(size=(frames, 2)).cumsum(0))
    corners = (rng.uniform(0, room) + velocity.cumsum(0)).clip(0, room).round().astype(int)
    first = rng.integers(len(clip) - frames + 1)
    views = [
        frame[y : y + window[0], x : x + window[1]]
        for frame, (y, x) in zip(clip[first:], corners, strict=False)
    ]
    pixels = _unit(np.stack(views))[None]
    shot = functional.interpolate(pixels, shape[1:], mode="bicubic", antialias=True)[0]
    shot = (shot - shot.mean()) * _log_uniform(0.6, 1.8, rng) + shot.mean()
    return 1 - shot if rng.random() < 0.3 else shot


def _unit(pixels: NDArray[Any]) -> Tensor:
    """Bytes are levels of 255, as videos are decoded. Anything else is in 0..1 already."""
    values = torch.from_numpy(np.array(pixels, np.float32, order="C"))
    return values / 255 if pixels.dtype == np.uint8 else values


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(low * (high / low) ** rng.random())
