from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy import ndimage, stats

from tests.simulated import gain, head, picture_of, sampled
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.core.metrics import psnr
from unfoldr.mri.calibration import solved_by
from unfoldr.mri.data.kspace import KSpace, zero_filled
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.simulation.simulator import Simulator
from unfoldr.mri.trust import add_lesions
from unfoldr.pipeline.catalogue import choose, spatial_network


@pytest.fixture(scope="module")
def auto():
    return choose()


@pytest.fixture(scope="module")
def head8(data, auto):
    full = KSpace.of(np.load(data / "scans" / "head8.npy"))
    kspace = sampled(full.samples, accel=4, acs=24)
    return full, kspace, auto(kspace)


@pytest.mark.parametrize(
    ("coils", "kind", "accel", "acs"),
    [(8, "line", 4, 16), (4, "grid", 3, 16), (1, "random", 2, 12), (8, "line", 3, 4)],
)
def test_it_beats_l1_wavelet(auto, coils, kind, accel, acs):
    full = head(coils, (96, 96), 0.01)
    kspace = sampled(full, kind, accel, acs)
    assert gain(auto, full, kspace) > max(1, gain(choose("l1-wavelet"), full, kspace))


def test_with_no_noise_it_keeps_up_with_grappa(auto):
    full = head(8, (64, 64), 1e-5)
    kspace = sampled(full, accel=2, acs=24)
    assert gain(auto, full, kspace) > gain(choose("grappa"), full, kspace) - 1


def test_merging_a_quiet_real_scan_beats_both_the_network_and_grappa(data, auto):
    full = torch.from_numpy(np.load(data / "scans" / "heart10.npy"))
    kspace, alone = sampled(full, accel=4, acs=24), partial(solved_by, spatial_network())
    others = [gain(method, full, kspace) for method in (alone, choose("grappa"))]
    assert gain(auto, full, kspace) > max(others) + 0.5


def test_it_beats_grappa_on_a_quiet_real_scan_with_a_separate_reference(data, auto):
    full = torch.from_numpy(np.load(data / "scans" / "heart10.npy"))
    kspace = replace(sampled(full, accel=4, acs=0), reference=resize(full, (24, full.shape[2])))
    assert gain(auto, full, kspace) > gain(choose("grappa"), full, kspace) + 0.5


def test_a_uniform_view_with_a_separate_reference_is_unfolded(auto):
    full = Simulator(8, (96, 96), 0.005)(torch.ones(96, 96), np.random.default_rng(0))
    kspace = replace(sampled(full, accel=3, acs=0), reference=resize(full, (24, 96)))
    assert psnr(picture_of(full), auto(kspace).magnitude()) > 35


def test_the_floor_gives_the_background_its_true_brightness(auto):
    full = head(8, (96, 96), 0.03)
    result, corner = auto(sampled(full, accel=4)), np.s_[:12, :12]
    truth = float(picture_of(full)[corner].mean())
    assert result.magnitude()[corner].mean() == pytest.approx(truth, rel=0.15)
    assert replace(result, floor=0.0).magnitude()[corner].mean() < 0.75 * truth


@pytest.mark.parametrize("kind", ["line", "grid"])
def test_the_floor_follows_the_receivers_filter(auto, kind):
    passed = 1 - 0.9 * torch.linspace(-1, 1, 96).abs() ** 6
    floor = auto(sampled(fft(ifft(head(8, (96, 96), 0.03)) * passed), kind, 3, 24)).floor
    assert floor[:, :3].mean() < 0.6 * floor[:, 40:56].mean()
    assert 0.85 < floor[:3].mean() / floor[40:56].mean() < 1.15


def test_the_uncertainty_follows_the_error_in_the_pictures_units():
    full = head(4, (96, 96), 0.01) * 1e4
    result = choose(uncertainty=True)(sampled(full, accel=5))
    squares = (result.magnitude() - picture_of(full)).square(), result.uncertainty.square()
    error, expected = (ndimage.uniform_filter(each.numpy(), 7).ravel() for each in squares)
    assert 0.5 < np.sqrt(expected.mean() / error.mean()) < 2
    assert stats.spearmanr(error, expected)[0] > 0.6


def test_a_real_head_scores_above_tuned_bart(head8):
    full, _, result = head8
    assert psnr(picture_of(full.samples), result.magnitude()) > 46.4


def test_a_pulsing_vessel_does_not_put_it_behind_grappa(auto, head8):
    full = head8[0].samples
    kspace = sampled(full, accel=2, acs=24)
    assert gain(auto, full, kspace) > gain(choose("grappa"), full, kspace)


def test_small_lesions_in_a_real_head_survive(auto, head8):
    full, kspace, result = head8
    reference = zero_filled(full).magnitude()
    lesions = add_lesions(full, reference, torch.ones_like(full.mask))
    seen = auto(lesions.kspace.undersampled(kspace.mask)).magnitude() - result.magnitude()
    assert np.mean(lesions.kept(zero_filled(lesions.kspace).magnitude() - reference, seen)) > 0.75


def test_bfloat16_changes_the_picture_but_not_its_score(monkeypatch):
    full, scores = head(4, (32, 32)), {}
    for precision in ("float32", "bfloat16"):
        monkeypatch.setenv("UNFOLDR_PRECISION", precision)
        scores[precision] = gain(choose(), full, sampled(full, acs=10))
    assert 0 < abs(scores["float32"] - scores["bfloat16"]) < 0.05


@pytest.mark.parametrize(("mask", "least"), [(("random", 4), 37), (("grid", "3x3"), 46)])
def test_grappa_gets_little_share_of_a_noiseless_scan_where_it_is_behind(data, auto, mask, least):
    full = KSpace.of(np.load(data / "scans" / "heart10.npy"))
    result = auto(full.undersampled(MaskSpec(*mask).make(full.shape)))
    assert psnr(picture_of(full.samples), result.magnitude()) > least
