"""Coils are combined by maps from all the images of a slice."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch

from tests.simulated import sampled
from unfoldr import reconstruct
from unfoldr.core.fourier import fft
from unfoldr.mri.data.arrays import array_scan
from unfoldr.mri.data.header import Header
from unfoldr.mri.simulation.coils import coil_maps
from unfoldr.pipeline.catalogue import choose
from unfoldr.pipeline.stages.combine import Combiner, scans_phase_reference
from unfoldr.pipeline.stages.solve import solved

Y, X = torch.meshgrid([torch.linspace(-1, 1, 48)] * 2, indexing="ij")
DISC = torch.hypot(Y, X) < 0.8
MAPS = coil_maps(8, (48, 48), (0.8, 0.8), np.random.default_rng(1))
SERIES = {
    "dark first": [0, 0.4, 0.8, 1],
    "signs": [-1, 0, 0.01, 1],
    "dark last": [1j, -1, -0.5j, 0],
    "halves": [X < 0, 0, X >= 0, 0],
    "fringes": [torch.exp(9j * at * X * Y) for at in range(4)],
}


def series(name):
    images = torch.stack([DISC * factor + 0j for factor in SERIES[name]])
    noise = torch.randn(4, *MAPS.shape, dtype=torch.cfloat, generator=torch.manual_seed(0))
    return fft(MAPS * images[:, None]) + 0.005 * noise, (images * MAPS.norm(dim=0)).numpy()


def error(found, wanted):
    return abs(found - wanted)[..., DISC].max() / abs(wanted).max()


@pytest.mark.parametrize("name", SERIES)
def test_any_image_may_be_dark_and_their_phases_may_differ(name):
    samples, truth = series(name)
    assert error(reconstruct(samples.numpy(), axes="echo,coil,ky,kx"), abs(truth)) < 0.03
    found = reconstruct(samples.numpy(), axes="time,coil,ky,kx", complex=True)
    assert error(found * np.exp(-1j * np.angle((found * truth.conj()).sum(0))), truth) < 0.03


def test_the_slices_of_an_undersampled_series_keep_their_own_maps():
    samples, truth = series("dark first")
    stack = torch.stack([samples, samples.flip(0, 1)], 1) * sampled(samples[0], accel=2).mask
    found = reconstruct(stack.numpy(), axes="echo,slice,coil,ky,kx", method="grappa")
    assert max(error(found[3, 0], abs(truth[3])), error(found[0, 1], abs(truth[3]))) < 0.05


def test_gradients_reach_every_echo():
    samples = series("dark first")[0].requires_grad_()
    reconstruct(samples, axes="echo,coil,ky,kx").sum().backward()
    assert samples.grad.flatten(1).any(1).all()


def test_a_series_in_parts_is_combined_by_the_images_so_far():
    (samples, truth), earlier, reference = series("dark first"), {}, None
    for part, wanted in zip(samples.numpy(), truth, strict=True):
        with ExitStack() as resources:
            scan = array_scan(part, ("coil", "ky", "kx"), Header("npy"), resources)
            reference = scans_phase_reference(scan) if reference is None else reference
            combiner = Combiner(scan, True, resources, reference, earlier)
            list(combiner.gathering(solved(scan, choose("zero-filled"))))
            assert abs(abs(combiner.image({}).pixels) - abs(wanted))[DISC].max() < 0.03


@pytest.mark.parametrize(("name", "accel"), [("dark first", 1), ("signs", 2), ("halves", 2)])
def test_saved_maps_come_from_all_the_images(tmp_path, name, accel):
    samples, file = series(name)[0], tmp_path / "maps.npy"
    samples = samples * sampled(samples[0], accel=accel).mask
    reconstruct(samples, axes="echo,coil,ky,kx", method="zero-filled", save_maps=file)
    agreement = abs((np.load(file)[0].conj() * MAPS.numpy()).sum(0)) / MAPS.norm(dim=0).numpy()
    assert agreement[DISC].min() > 0.97
