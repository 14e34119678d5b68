"""Strips of an image along the whole phase axis, which keep all of its aliasing."""

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.fourier import fft, ifft


def strip_width(pixels: int, height: int, least: int, multiple: int) -> int:
    """The columns of a strip of about this many `pixels`."""
    return max(least, pixels // height // multiple * multiple)


def cut_strip(scans: Tensor, width: int, rng: np.random.Generator, fade: bool = False) -> Tensor:
    """The k-space of the same `width` columns of each of the `scans` ``(scan, coil, ky, kx)``.

    Strips are drawn by the signal of the first scan, as those of the background teach little.
    With `fade`, the scans are a noisy one and its noise, and the signal fades at the cuts.
    """
    if width >= scans.shape[-1]:
        return scans
    lines = ifft(scans, [-1])
    signal = lines[0].abs().sum((0, 1)).unfold(0, width, 1).sum(1).double().numpy() ** 2
    start = int(rng.choice(len(signal), p=signal / signal.sum()))
    lines = lines[..., start : start + width]
    if fade:
        lines[0] = torch.lerp(lines[1], lines[0], edge_fade(width).to(lines))
    return fft(lines, [-1])


def edge_fade(width: int) -> Tensor:
    """Fading the cut edges of a strip keeps them from passing for fold-over."""
    fade = torch.linspace(0, width / 7, width).clamp_max(1).square()
    return fade * fade.flip(0)
