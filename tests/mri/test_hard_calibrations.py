"""Scans whose calibration data is noise, one-sided, or from many small coils."""

from functools import partial

import numpy as np
import pytest
import torch

import unfoldr
from benchmarks.coils import close_loops
from benchmarks.subjects import birdcage
from tests.simulated import gain, head, picture_of, sampled
from unfoldr import KSpace, choose
from unfoldr.core.fourier import fft, resize
from unfoldr.core.metrics import psnr
from unfoldr.mri.auto.merger import lost_power
from unfoldr.mri.calibration import solved_by
from unfoldr.mri.conditioning import whiten
from unfoldr.mri.espirit import espirit
from unfoldr.mri.simulation.phantom import head_phantom
from unfoldr.pipeline.catalogue import spatial_network


def noise(*shape, seed=0):
    return torch.randn(shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(seed))


@pytest.fixture(scope="module")
def head8(data):
    return resize(torch.from_numpy(np.load(data / "scans" / "head8.npy")), (96, 96))


def close_array(coils, side=64, width=0.2):
    """A head under small loops that touch it, without noise."""
    return fft(close_loops(coils, side, width) * head_phantom(side, np.random.default_rng(0)))


@pytest.mark.parametrize("seed", range(3))
def test_the_maps_of_pure_noise_are_orthonormal(seed):
    vectors = espirit(noise(8, 12, 48, seed=seed), (48, 64)).vectors.numpy()
    assert abs((vectors[0].conj() * vectors[1]).sum(0)).max() < 1e-4


@pytest.mark.parametrize("method", ["auto", "l1-wavelet"])
@pytest.mark.parametrize(("coils", "kind", "accel"), [(8, "line", 2), (2, "random", 3)])
def test_noise_stays_noise(method, coils, kind, accel):
    full = noise(coils, 48, 96)
    image = choose(method)(sampled(full, kind, accel, 12)).magnitude()
    assert image.max() < 1.1 * picture_of(full).max()


@pytest.mark.parametrize("past", [2, 5])
@pytest.mark.parametrize("flipped", [False, True])
def test_half_fourier_beats_the_empty_side(head8, past, flipped):
    lines = torch.arange(96) - 48
    mask = (-lines if flipped else lines) >= -past
    assert gain(choose(), head8, KSpace.of(head8, mask[:, None])) > 2


def test_an_asymmetric_echo_that_peaks_early_beats_the_empty_side(head8):
    early = head8.roll(-8, 2) * (torch.arange(96) >= 36)
    truth = picture_of(head8)
    assert psnr(truth, unfoldr.reconstruct(early)) > psnr(truth, picture_of(early)) + 1


@pytest.mark.parametrize("first", [2, 3, 4, 12, -11])
def test_grappa_beats_zero_filling_on_lines_lost_beside_the_centre(head8, first):
    lines = torch.arange(96) - 48
    mask = (lines < first) | (lines >= first + 8)
    assert gain(choose("grappa"), head8, KSpace.of(head8, mask[:, None])) > 0


def test_a_close_array_does_not_fold_over():
    full = close_array(32) + 1e-4 * noise(32, 64, 64)
    assert psnr(picture_of(full), choose()(sampled(full, accel=2, acs=24)).magnitude()) > 58


def test_denoising_keeps_the_centre_of_a_close_array_bright():
    clean = close_array(32, width=0.11)
    image = unfoldr.reconstruct(clean + 1e-4 * noise(32, 64, 64), denoise=True)
    centre = slice(26, 38), slice(26, 38)
    assert abs(image[centre].mean() / picture_of(clean)[centre].mean() - 1) < 0.05


def test_coil_compression_drops_the_components_that_hold_only_noise():
    signal = torch.tensordot(noise(48, 8), head(8, noise=0.0), 1)
    assert whiten(KSpace.of(signal + 0.01 * noise(48, 64, 64, seed=1))).kspace.coils == 16


@pytest.mark.parametrize("kept", [0.0, 0.5, 1.0])
def test_the_power_that_a_fill_lacks_is_seen(kept):
    signal, measured = 3 * noise(8, 96, 96), (torch.arange(96) % 3 == 0).expand(96, -1)
    kspace = torch.where(measured, signal + noise(8, 96, 96, seed=1), kept * signal)
    found = lost_power(kspace, measured, ~measured)[~measured].mean()
    assert float(found) == pytest.approx(8 * 9 * (1 - kept**2), abs=4)


def test_grappa_cannot_drop_a_grain_that_the_acs_hardly_shows():
    shape, rng = (128, 128), np.random.default_rng(0)
    image = resize(head_phantom(88, rng), shape) + 0.12 * noise(*shape)
    full = fft(image * birdcage(8, shape)) + 0.01 * noise(8, *shape, seed=1)
    y, x = np.ogrid[:128, :128]
    kspace = KSpace.of(full, ((y - x) % 3 == 0) | resize(np.ones((16, 16), bool), shape))
    alone = gain(partial(solved_by, spatial_network()), full, kspace)
    assert gain(choose(), full, kspace) > alone - 0.7
