import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simulated import head, sampled
from unfoldr.core.fourier import fft, ifft
from unfoldr.mri.conditioning import mix, whiten
from unfoldr.mri.data.kspace import KSpace, zero_filled
from unfoldr.mri.noise import estimate_noise
from unfoldr.mri.simulation.coils import coil_maps, coil_noise

MIXING = 0.02 * torch.tensor([[1, 0, 0, 0], [0.6j, 1, 0, 0], [0, 0, 2, 0], [0, 0.3, 0, 0.7]])


def noisy_head():
    return head(4, (128, 128), 0.0) + coil_noise(MIXING, (128, 128), np.random.default_rng(0))


def test_the_covariance_is_found_where_lines_are_skipped():
    truth = MIXING @ MIXING.mH
    found = estimate_noise(sampled(noisy_head(), "line", 3, 24))
    assert (found - truth).norm() < 0.2 * truth.norm()


@pytest.mark.parametrize("kind", ["grid", "poisson"])
def test_the_level_is_found_where_aliasing_reaches_every_pixel(kind):
    found = estimate_noise(sampled(noisy_head(), kind, 3, 24)).trace().real.sqrt()
    assert 0.9 < found / MIXING.norm() < 1.35


@pytest.mark.parametrize("transposed", [False, True])
def test_the_receivers_filter_does_not_lower_the_estimate(transposed):
    passed = 1 - 0.9 * torch.linspace(-1, 1, 128).abs() ** 10
    scan = sampled(fft(ifft(noisy_head()) * passed), "line", 3, 24)
    found = estimate_noise(scan.transposed() if transposed else scan).trace().real.sqrt()
    assert 0.8 < found / MIXING.norm() < 1.1


def test_signal_is_not_taken_for_noise():
    variance = estimate_noise(sampled(head(8, (64, 64), 1e-4))).diagonal().real.mean()
    assert variance.sqrt() < 1e-3


def test_a_noise_scan_whitens_exactly():
    scan = sampled(noisy_head())
    forward = whiten(KSpace(scan.samples, scan.sampling, noise=MIXING @ MIXING.mH)).forward
    white = forward.to(MIXING) @ MIXING
    torch.testing.assert_close(white @ white.mH, torch.eye(4) + 0j, atol=1e-4, rtol=0)


@pytest.mark.parametrize("gain", [0, 1 / 1000, 1 / 30, 4, 30, 1000])
@pytest.mark.parametrize("acs", [0, 24])
def test_a_noise_scan_of_another_gain_gives_its_correlations_and_the_scan_the_level(gain, acs):
    scan = sampled(noisy_head(), accel=2, acs=acs)
    noise = gain**2 * MIXING @ MIXING.mH
    white = whiten(KSpace(scan.samples, scan.sampling, noise=noise)).forward.to(MIXING) @ MIXING
    deviations = torch.linalg.svdvals(white)
    assert 0.7 < deviations.min() <= deviations.max() < (1.001 * deviations.min() if gain else 1.3)


def test_a_true_noise_scan_is_believed_where_the_estimate_is_several_times_too_high():
    quiet = head(4, (64, 64), 0.0) + coil_noise(MIXING / 24, (64, 64), np.random.default_rng(0))
    scan, truth = sampled(quiet, accel=4, acs=0), MIXING @ MIXING.mH / 24**2
    assert estimate_noise(scan).trace().real > 25 * truth.trace().real
    found = whiten(KSpace(scan.samples, scan.sampling, noise=truth)).noise_power
    assert found == pytest.approx(float(truth.trace().real), 1e-3)


def test_whitening_is_undone_and_a_large_array_loses_little():
    full = head(64, (48, 48), 0.002)
    white = whiten(sampled(full))
    assert 16 <= white.kspace.coils < 64
    back = white.restore(zero_filled(KSpace.of(mix(white.forward, full)))).kspace
    assert (back - full).norm() < 0.1 * full.norm()


def grainy(coils):
    """Fine texture fills the view, so every pixel holds aliased signal."""
    rng = np.random.default_rng(0)
    image = 1 + 0.15 * torch.from_numpy(rng.standard_normal((96, 96), np.float32))
    return fft(coil_maps(coils, (96, 96), (0.9, 0.9), rng) * image)


@pytest.mark.parametrize(("kind", "accel"), [("line", 3), ("grid", "2x2")])
def test_texture_in_every_pixel_is_not_taken_for_noise(kind, accel):
    noise = coil_noise(0.01 * torch.eye(16) + 0j, (96, 96), np.random.default_rng(1))
    found = whiten(sampled(grainy(16) + noise, kind, accel)).deviation
    assert 0.009 < found < 0.016


@given(st.lists(st.floats(0.2, 5), min_size=4, max_size=4))
@settings(max_examples=5)
def test_the_estimate_follows_each_channels_gain(gains):
    gains = torch.tensor(gains)
    found = estimate_noise(sampled(noisy_head() * gains[:, None, None], "line", 3, 24))
    truth = (MIXING @ MIXING.mH).diagonal().real * gains**2
    np.testing.assert_allclose(found.diagonal().real, truth, 0.25, 0.01 * float(truth.mean()))


def test_noise_far_below_the_errors_of_any_maps_is_taken_to_be_white():
    quiet = head(4, (64, 64), 0.0) + coil_noise(MIXING / 200, (64, 64), np.random.default_rng(0))
    variances = torch.linalg.eigvalsh(estimate_noise(KSpace.of(quiet)))
    assert variances[-1] < 2 * variances[0]
