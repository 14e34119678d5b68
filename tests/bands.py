"""Simulated slices, summed as a multiband scan sums them."""

from functools import cache

import numpy as np

from tests.simulated import centred_ifft
from unfoldr.mri.simulation.phantom import head_phantom
from unfoldr.mri.simulation.simulator import Simulator

SIDE = 40


@cache
def slices(count=4, coils=10, noise=0.002):
    """``(slice, coil, ky, kx)``. Each has its own object and its own sensitivities."""
    rngs = map(np.random.default_rng, range(count))
    made = [Simulator(coils, (SIDE, SIDE), noise)(head_phantom(2 * SIDE, rng), rng) for rng in rngs]
    return np.stack(made)


def summed(kspace, bands, shift, rate=1, counts_skipped=False, still=0, constants=0):
    """``(..., group, coil, ky, kx)``, where group g holds the slices g, g + G, ..."""
    lines = np.arange(SIDE)
    steps = lines if counts_skipped else lines // rate
    angles = 2 * np.pi * np.outer(np.arange(bands) - still, steps) / shift + np.c_[constants]
    factors = np.exp(1j * angles) * (lines % rate == SIDE // 2 % rate)
    parts = kspace.reshape(*kspace.shape[:-4], bands, -1, *kspace.shape[-3:])
    return (parts * factors[:, None, None, :, None]).sum(-5).astype(np.complex64)


def centre(kspace, lines=24):
    return kspace[..., (SIDE - lines) // 2 : (SIDE + lines) // 2, :]


def magnitude(kspace):
    return np.linalg.norm(centred_ifft(kspace), axis=-3)


def error(images, kspace):
    """The worst slice's, relative to its norm."""
    right = magnitude(kspace)
    return (
        np.linalg.norm(images - right, axis=(-2, -1)) / np.linalg.norm(right, axis=(-2, -1))
    ).max()
