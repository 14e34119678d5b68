"""Scans with a separate reference or maps, and no centre of their own."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.subjects import birdcage, bright, white_noise
from tests.simulated import head, sampled
from unfoldr import KSpace, Reconstruction, choose
from unfoldr.core.filters import box_mean
from unfoldr.core.fourier import at_most, fft, ifft, resize
from unfoldr.mri.auto.method import _with_guess, worth_merging
from unfoldr.mri.calibration import calibrate
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.simulation.coils import coil_maps

SIDE = 64
Y, X = torch.meshgrid(*[torch.linspace(-1, 1, SIDE)] * 2, indexing="ij")
BODY = (torch.hypot(Y / 0.85, X / 0.8) < 1) * (1 - 0.6 * (torch.hypot(Y - 0.2, X) < 0.3))
MAPS = coil_maps(6, (SIDE, SIDE), (0.85, 0.8), np.random.default_rng(0))
LINES = (torch.arange(SIDE) % 4 == 0)[:, None]


def scanned(image, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return fft(MAPS * image) + 0.005 * torch.randn(
        MAPS.shape, dtype=MAPS.dtype, generator=generator
    )


def error_of_the_centre(kspace, full):
    calibration = calibrate(kspace)
    guess = calibration.kspace(calibration.guess / calibration.scale)
    return float(at_most(guess - full, 16).norm() / at_most(full, 16).norm())


@pytest.mark.parametrize(
    "shown",
    [BODY, 1e-3 * BODY.sqrt() * torch.exp(2j * (X * Y + X)), BODY.roll(2, 0)],
    ids=["the same", "another gain, contrast and phase", "moved"],
)
def test_a_reference_settles_the_centre_that_the_coils_leave_open(shown):
    full = scanned(BODY)
    reference = resize(scanned(shown / shown.abs().max(), 1) * shown.abs().max(), (20, SIDE))
    kspace = replace(KSpace.of(full * LINES), reference=reference)
    assert error_of_the_centre(kspace, full) < 0.03


def test_maps_alone_lend_their_smoothness_to_the_centre():
    full = scanned(BODY)
    kspace = replace(KSpace.of(full * LINES), maps=MAPS[None])
    assert error_of_the_centre(kspace, full) < 0.06


def test_the_uncertainty_map_shows_the_patch_in_a_real_liver(data):
    scan, reference, truth = (
        torch.from_numpy(np.load(data / "failing" / f"liver_4x{part}.npy"))
        for part in ("", "_reference", "_right")
    )
    result = choose(uncertainty=True)(replace(KSpace.of(scan), reference=reference))
    error, bright = box_mean(result.magnitude() - truth, 7).abs(), truth.quantile(0.99)
    assert error.max() < 0.06 * bright
    # The truth has no noise, so in the air the error is the noise floor, which a full scan has too.
    patch, at = (error * (box_mean(truth, 7) > 0.1 * bright)).flatten().max(0)
    assert box_mean(result.uncertainty, 7).flatten()[at] > 0.7 * patch


@pytest.mark.parametrize(("noise", "merged"), [(0.001, True), (0.02, False)])
def test_grappa_is_merged_into_a_quiet_scan_only_if_its_reference_is_quiet_too(noise, merged):
    reference = resize(head(noise=noise), (24, 64))
    found = calibrate(replace(sampled(head(noise=0.001), accel=4, acs=0), reference=reference))
    assert worth_merging(found.scan, found.scale) == merged


def test_grappa_from_another_contrast_draws_no_patch_in_a_quiet_liver(data):
    echoes = torch.from_numpy(np.load(data / "more-scans" / "image_liver_echoes.npy"))[:2]
    maps = birdcage(8, echoes.shape[1:])
    noise = 0.004 * white_noise((2, *maps.shape), np.random.default_rng(0))
    opposed, in_phase = fft(maps * echoes[:, None] / bright(echoes[0])) + noise
    lines = (torch.arange(in_phase.shape[1]) % 4 == 1)[:, None]
    reference = resize(opposed, (24, opposed.shape[2]))
    found = choose()(replace(KSpace.of(in_phase * lines), reference=reference)).magnitude()
    assert box_mean(found - ifft(in_phase).norm(dim=0), 7).abs().max() < 0.04


def test_the_uncertainty_map_shows_the_patch_that_a_small_acs_leaves(data):
    image = torch.from_numpy(np.load(data / "more-scans" / "image_liver_echoes.npy"))[1, :, 64:192]
    maps = birdcage(8, image.shape)
    noise = 0.006 * white_noise(maps.shape, np.random.default_rng(0))
    full = fft(maps * image / bright(image)) + noise
    result = choose(uncertainty=True)(KSpace.of(full, make_mask("line", image.shape, 6, 8)))
    patch, at = box_mean(result.magnitude() - ifft(full).norm(dim=0), 7).abs().flatten().max(0)
    assert box_mean(result.uncertainty, 7).flatten()[at] > 0.7 * patch


def test_a_guess_that_is_only_too_dark_does_not_darken_the_result():
    kspace = replace(KSpace.of(scanned(BODY) * LINES), reference=resize(scanned(BODY), (20, SIDE)))
    found = calibrate(kspace)
    result = Reconstruction(1.1 * found.grid.kspace(found.guess))
    change = (_with_guess(found, found.scan, result).kspace - result.kspace) * ~LINES
    assert change.norm() < 1e-4 * result.kspace.norm()
