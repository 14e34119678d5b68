"""Simulated slices, summed as a multiband scan sums them."""

from functools import cache

import numpy as np

from benchmarks.raw_files import lines_of, write_mrd
from benchmarks.server import ended
from tests.simulated import centred_ifft
from unfoldr.mri.simulation.phantom import head_phantom
from unfoldr.mri.simulation.simulator import Simulator

SIDE = 40
COUNTERS = 2, 0, 3, 1  # Of the slices in their order, as an interleaved scan numbers them.
DECLARED = "<multiband><multiband_factor>2</multiband_factor></multiband>"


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


def mrd_file(path, frames, heights=(0, 5), marked={"flags": (20,)}, parallel=DECLARED):  # noqa: B006
    """Two groups of two bands at 2×, whose lines claim these `heights`. Slices lie 5 mm apart."""

    def place(height):
        axes = dict(zip(("read_dir", "phase_dir", "slice_dir"), np.eye(3), strict=True))
        return {"position": (0, 0, height), **axes}

    lines = [
        line
        for at, counter in enumerate(COUNTERS)
        for line in lines_of(frames[0, at], range(8, 33), slice=counter, **place(5 * at), **marked)
    ]
    for number, groups in enumerate(summed(frames, 2, -2, 2)):
        for counter, at in enumerate([1, 0]):
            fields = {"slice": counter, "repetition": number, **place(heights[at])}
            lines += ended(lines_of(groups[at], range(0, SIDE, 2), **fields))
    counts = {"repetition": len(frames), "slice": 4}
    return write_mrd(path, lines, (SIDE, SIDE, 1), parallel=parallel, counts=counts)
