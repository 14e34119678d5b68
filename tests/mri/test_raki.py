import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from tests.tiny import full_scan, undersampled
from unfoldr import choose
from unfoldr.core.metrics import psnr
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.kspace import KSpace, zero_filled
from unfoldr.mri.raki import Interpolator, raki
from unfoldr.options.methods import suitable


def test_the_groups_equal_a_dilated_network_for_each_channel():
    network, stride = Interpolator(2, 3), 3
    samples = torch.randn(
        2, 13, 12, dtype=torch.complex64, generator=torch.Generator().manual_seed(0)
    )
    together = network(samples[None, :, ::stride])[0]
    together = torch.cat([together.real, together.imag])
    first, second, third = (layer.weight for layer in network.layers[::2])
    for channel in range(4):
        z = torch.cat([samples.real, samples.imag])
        z = functional.conv2d(z, first.chunk(4)[channel], dilation=(stride, 1)).relu()
        z = functional.conv2d(z, second.chunk(4)[channel]).relu()
        z = functional.conv2d(z, third.chunk(4)[channel], dilation=(stride, 1))
        torch.testing.assert_close(together[channel], z[:, ::stride].transpose(0, 1))
    assert [tuple(w.shape) for w in (first, second, third)] == [
        (4 * 32, 4, 2, 5),
        (4 * 8, 32, 1, 1),
        (4 * 2, 8, 2, 3),
    ]


@given(st.integers(2, 5), st.integers(0, 4), st.integers(15, 24))
def test_every_row_off_the_lattice_is_filled_to_the_borders(stride, offset, height):
    offset %= stride
    estimate = Interpolator(1, stride).fill(torch.ones(1, height, 9, dtype=torch.complex64), offset)
    assert estimate.shape == (1, height, 9)
    assert (estimate != 0).all(2)[0].tolist() == [y % stride != offset for y in range(height)]


@pytest.mark.parametrize("paper", [False, True])
def test_it_beats_zero_filling_and_keeps_the_samples(paper):
    full = full_scan(4, (45, 32))
    rows = (torch.arange(45) % 2 == 1) | ((torch.arange(45) - 22).abs() < 6)
    kspace = KSpace.of(full, rows[:, None])
    result, reference = (
        raki(kspace, paper=paper, steps=150),
        zero_filled(KSpace.of(full)).magnitude(),
    )
    assert (
        psnr(reference, result.magnitude()) > psnr(reference, zero_filled(kspace).magnitude()) + 3
    )
    assert torch.equal(result.kspace[:, rows], full[:, rows])


@pytest.mark.parametrize("paper", [False, True])
def test_the_other_axis_and_another_scale_give_the_same_picture(paper):
    kspace = undersampled(full_scan(3), accel=2)
    picture = raki(kspace, paper=paper, steps=10).magnitude()
    other = raki(KSpace.of(kspace.samples.mT * 1e6), paper=paper, steps=10).magnitude()
    torch.testing.assert_close(other.T / 1e6, picture, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("kind", "accel", "acs", "cause"),
    [
        ("grid", "2x2", 12, "evenly spaced"),
        ("random", 3, 12, "evenly spaced|calibration lines"),
        ("equispaced", 3, 12, "evenly spaced"),
        ("line", 4, 0, "no calibration region"),
        ("line", 4, 8, "needs 12 calibration lines"),
    ],
)
def test_other_sampling_is_refused(kind, accel, acs, cause):
    kspace = undersampled(full_scan(2, (96, 16)), kind, accel, acs)
    assert "raki" not in suitable(kspace)
    with pytest.raises(UnfoldrError, match=cause):
        raki(kspace)


def test_the_residual_networks_add_to_their_linear_branch(monkeypatch):
    """Where GRAPPA is held back, they must learn most of what it leaves."""
    module = sys.modules[raki.__module__]
    linear = module.white_grappa

    def halved(kspace):
        result = linear(kspace)
        return replace(result, kspace=kspace.completed(result.kspace / 2))

    monkeypatch.setattr(module, "white_grappa", halved)
    full = full_scan(4, (48, 32))
    kspace, reference = (
        undersampled(full, accel=2, acs=16),
        zero_filled(KSpace.of(full)).magnitude(),
    )
    before, after = (psnr(reference, raki(kspace, steps=n).magnitude()) for n in (0, 200))
    assert after > before + 1


def test_the_method_raki_is_the_networks_alone(monkeypatch):
    module = sys.modules[raki.__module__]
    fit = module._fit_alone
    monkeypatch.setattr(module, "_fit_alone", lambda block, stride, _: fit(block, stride, 5))
    kspace = undersampled(full_scan(3), accel=2)
    assert torch.equal(choose("raki")(kspace).kspace, raki(kspace, paper=True).kspace)
    assert torch.equal(choose("residual-raki")(kspace).kspace, raki(kspace).kspace)
    assert not torch.allclose(raki(kspace, paper=True).kspace, choose("grappa")(kspace).kspace)


def test_it_beats_tuned_pygrappa_on_a_real_scan(data):
    full = torch.from_numpy(np.load(data / "scans" / "head8.npy"))
    result = raki(undersampled(full, acs=24))
    assert psnr(zero_filled(KSpace.of(full)).magnitude(), result.magnitude()) > 41.86
