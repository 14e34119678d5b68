"""Small simulated scans, and NumPy's answers for them."""

from functools import cache

import numpy as np
import torch

from unfoldr.core.fourier import fft, ifft
from unfoldr.core.metrics import psnr
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.simulation.phantom import grid, head_phantom
from unfoldr.mri.simulation.simulator import Simulator


def centred_ifft(samples):
    shifted = np.fft.ifftshift(np.asarray(samples), (-2, -1))
    return np.fft.fftshift(np.fft.ifft2(shifted, norm="ortho"), (-2, -1))


def picture_of(samples):
    return torch.from_numpy(np.linalg.norm(centred_ifft(samples).astype(complex), axis=-3))


@cache
def head(coils=8, shape=(64, 64), noise=0.004):
    rng = np.random.default_rng(3)
    return Simulator(coils, shape, noise)(head_phantom(2 * max(shape), rng), rng)


def sampled(samples, kind="line", accel=3, acs=16):
    return KSpace.of(samples, make_mask(kind, samples.shape[-2:], accel, acs))


def gain(method, full, kspace):
    """The dB that a method adds to zero-filling."""
    truth = picture_of(full)
    return psnr(truth, method(kspace).magnitude()) - psnr(truth, picture_of(kspace.samples))


@cache
def beating(frames=12, coils=6, shape=(64, 48), noise=0.004):
    """K-space ``(time, coil, ky, kx)`` of a head in which a bright disc swells and shrinks."""
    rng = np.random.default_rng(5)
    side = 2 * max(shape)
    y, x = grid((side, side))
    radii = 0.22 + 0.08 * torch.sin(torch.arange(frames) * 2 * np.pi / 12)[:, None, None]
    pictures = torch.where(torch.hypot(y - 0.1, x + 0.15) < radii, 1.0, head_phantom(side, rng))
    return torch.stack([sum(pair) for pair in Simulator(coils, shape, noise).parts(pictures, rng)])


def interleaved(series, stride=4, acs=4):
    masks = (
        make_mask("interleaved", series.shape[-2:], stride, acs, frame=at)
        for at in range(len(series))
    )
    return [KSpace.of(samples, mask) for samples, mask in zip(series, masks, strict=True)]


def film(method, frames):
    return torch.stack([result.magnitude() for result in method.series(frames)])


def activated(size, coils=8, side=32, frames=24):
    """A still head in which a disc is brighter by `size` in every other block of 6 frames.

    Gives its k-space, and what measures the change between two films as a share of `size`.
    """
    images = ifft(head(coils, (side, side), 0.0))
    y, x = np.ogrid[:side, :side]
    disc, active = np.hypot(y - 0.4 * side, x - 0.6 * side) <= 2.5, np.arange(frames) // 6 % 2 == 1
    level = float(images.norm(dim=0)[disc].mean())
    noise = np.random.default_rng(0).normal(size=(frames, *images.shape, 2)) @ [1, 1j] * level / 70
    samples = fft(images * torch.tensor(1 + size * disc * active[:, None, None, None])).numpy()

    def kept(on, off):
        change = (on - off)[:, disc].mean(1) / (size * level)
        return change[active].mean() - change[~active].mean()

    return (samples + noise).astype(np.complex64), kept
