"""What every MRI method owes its users."""

import numpy as np
import pytest
import torch

from tests.simulated import gain, head, picture_of, sampled
from unfoldr import reconstruct
from unfoldr.core.fourier import ifft, resize
from unfoldr.core.metrics import psnr
from unfoldr.errors import UnfoldrError
from unfoldr.mri.conditioning import whiten
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.grappa import grappa
from unfoldr.mri.sense import l1_wavelet, sense
from unfoldr.options.methods import suitable
from unfoldr.pipeline.catalogue import choose


@pytest.fixture(scope="module", params=["grappa", "sense", "l1-wavelet", "auto"])
def method(request):
    return choose(request.param)


def differs(first, second):
    return float((first - second).norm() / second.norm())


@pytest.mark.parametrize("shape", [(63, 65), (48, 30), (30, 48)])
def test_any_matrix_improves_and_keeps_its_measured_samples(method, shape):
    full = head(8, shape)
    kspace = sampled(full, accel=2, acs=12)
    assert gain(method, full, kspace) > 4
    assert torch.equal(method(kspace).kspace[:, kspace.mask], full[:, kspace.mask])


def test_lines_may_be_skipped_along_either_axis(method):
    kspace = sampled(head())
    turned = KSpace.of(kspace.samples.mT)
    assert gain(method, head().mT, turned) == pytest.approx(gain(method, head(), kspace), abs=0.7)


@pytest.mark.parametrize("scale", [1e-6, 1e6, 1e-25, 1e25])
def test_the_picture_scales_with_the_samples(method, scale):
    plain, scaled = (method(sampled(head() * factor)).magnitude() for factor in (1, scale))
    assert differs(scaled / scale, plain) < 3e-3


@pytest.mark.parametrize("function", [grappa, sense, l1_wavelet])
def test_the_plain_functions_whiten_for_themselves(function):
    full = 1e-6 * head()
    white = whiten(kspace := sampled(full))
    assert gain(function, full, kspace) > 8
    assert (
        differs(white.restore(function(white.kspace)).magnitude(), function(kspace).magnitude())
        < 3e-3
    )


def test_values_off_the_mask_change_nothing(method):
    mask = make_mask("line", (64, 64), 3, 16)
    spoilt = torch.where(mask, head(), torch.nan)
    assert torch.equal(method(KSpace.of(spoilt, mask)).kspace, method(sampled(head())).kspace)


def test_full_and_empty_slices_are_their_plain_transform(method):
    assert differs(method(KSpace.of(head())).magnitude(), picture_of(head())) < 1e-6
    assert not method(KSpace.of(0 * head())).magnitude().any()


def test_padding_stays_empty_and_costs_nothing(method):
    full = head(8, (61, 64))
    kspace = sampled(full)
    padded = KSpace.of(resize(kspace.samples, (96, 80)))
    assert not method(padded).kspace[:, resize(torch.ones(61, 64), (96, 80)) == 0].any()
    assert gain(method, resize(full, (96, 80)), padded) > gain(method, full, kspace) - 1


@pytest.mark.parametrize("name", ["grappa", "sense", "l1-wavelet"])
def test_the_classical_methods_leave_partial_fourier_unfilled(name):
    method = choose(name)
    full = head().clone()
    full[:, :17] = 0
    assert not method(sampled(full)).kspace[:, :17].any()
    assert gain(method, full, sampled(full)) > 4


@pytest.mark.parametrize(("axis", "accel"), [(1, 1), (2, 1), (1, 2)])
def test_auto_recovers_partial_fourier_and_no_padding(axis, accel):
    full = resize(head(8, (80, 80)), (96, 96))
    part = sampled(full, accel=accel).samples.clone()
    part.narrow(axis, 0, 30).zero_()
    result = choose(uncertainty=True)(KSpace.of(part))
    assert (
        psnr(picture_of(full), result.magnitude())
        > psnr(picture_of(full), choose("l1-wavelet")(KSpace.of(part)).magnitude()) + 3
    )
    assert not result.kspace[:, (full == 0).all(0)].any()
    assert 0.4 < result.uncertainty.norm() / (result.magnitude() - picture_of(full)).norm() < 2.5
    assert differs(result.coil_images(), ifft(full)) < differs(ifft(part), ifft(full)) / 1.5


def test_an_asymmetric_echo_calibrates_on_the_true_centre(method):
    whole = head(8, (48, 192))
    full = whole.clone()
    full[..., :64] = 0
    kspace = KSpace.of(full).undersampled(make_mask("line", (48, 192), 3, 16))
    assert gain(method, full, kspace) > gain(method, whole, sampled(whole)) - 2


def test_dead_and_doubled_channels_do_no_harm(method):
    full = torch.cat([head(), 0 * head()[:1], head()[:1]])
    assert gain(method, full, sampled(full)) > gain(method, head(), sampled(head())) - 2


def test_64_coils_are_compressed_and_given_back(method):
    full = head(64, (48, 48))
    assert gain(method, full, sampled(full)) > 6


def test_a_scan_with_no_centre_is_refused(method):
    kspace = sampled(head(), acs=0)
    assert suitable(kspace) == ["zero-filled"]
    with pytest.raises(UnfoldrError, match="no calibration region"):
        method(kspace)


@pytest.mark.parametrize("seed", range(6))
def test_odd_little_scans_give_a_finite_picture(method, seed):
    rng = np.random.default_rng(seed)
    coils, height, width = rng.integers(1, 5), rng.integers(12, 30), rng.integers(6, 30)
    samples = np.ones((coils, height, width), complex)
    samples *= rng.normal(size=samples.shape) if seed % 2 else 1
    assert method(sampled(samples, accel=2, acs=7)).magnitude().isfinite().all()


def test_gradients_reach_the_samples(method):
    samples = head(4, (32, 32)).clone().requires_grad_()
    method(sampled(samples, accel=2, acs=12)).magnitude().sum().backward()
    assert samples.grad.isfinite().all()
    assert samples.grad.abs().max() > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "magic"}, "no method 'magic'"),
        ({"method": "grappa", "uncertainty": True}, "no uncertainty"),
        ({"method": "grappa", "model": "auto"}, "not both"),
        ({"model": "digits"}, "sequence model.*MRI"),
    ],
)
def test_wrong_choices_are_named(options, cause):
    with pytest.raises(UnfoldrError, match=cause):
        choose(**options)


def test_only_an_image_that_a_model_had_a_part_in_names_it(tmp_path):
    full, path = head(4, (32, 32)).numpy(), tmp_path / "scan.npy"
    for samples, model in ((full, "none"), (full * (np.arange(32) >= 10)[:, None], "auto")):
        np.save(path, samples)
        assert reconstruct(path).provenance["model"].split()[0] == model
