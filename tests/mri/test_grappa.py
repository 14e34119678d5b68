import numpy as np
import pytest
import torch

from benchmarks.peers import best, pygrappa_trials
from tests.simulated import gain, head, picture_of, sampled
from unfoldr.core.fourier import resize
from unfoldr.core.metrics import psnr
from unfoldr.mri.conditioning import mix, whiten
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import MaskSpec, make_mask
from unfoldr.mri.grappa import grappa_with_error
from unfoldr.pipeline.catalogue import choose

grappa = choose("grappa")


def test_coils_that_are_shifts_of_each_other_are_solved_exactly():
    torch.manual_seed(0)
    base = torch.randn(66, 40, dtype=torch.cfloat)
    full = torch.stack([base.roll(shift, 0) for shift in range(4)])
    filled = grappa(sampled(full, accel=3, acs=20)).kspace
    assert (filled - full)[:, 3:-3].norm() < 0.01 * full.norm()


@pytest.mark.parametrize("offset", range(6))
def test_every_missing_line_is_filled_at_every_offset(offset):
    full, lines = head(8, (80, 32), 0.001), torch.arange(80) % 6 == offset
    lines[28:52] = True
    kspace = KSpace.of(full, lines[:, None])
    assert (grappa(kspace).kspace != 0).all()
    assert gain(grappa, full, kspace) > 1


@pytest.mark.parametrize(("kind", "accel"), [("equispaced", 2.6), ("random", 2), ("poisson", 3)])
def test_uneven_gaps_are_filled(kind, accel):
    kspace = sampled(head(), kind, accel, 14)
    assert (grappa(kspace).kspace != 0).all()
    assert gain(grappa, head(), kspace) > 4


def test_gaps_wider_than_the_kernel_close():
    kspace = sampled(head(), accel=8, acs=7)
    assert (grappa(kspace).kspace != 0).all()


@pytest.mark.filterwarnings("ignore")
def test_it_is_no_worse_than_tuned_pygrappa():
    kspace, truth = sampled(head()), picture_of(head())
    peer = best(list(pygrappa_trials(kspace, (3, 1))), truth).result
    assert psnr(truth, grappa(kspace).magnitude()) > psnr(truth, peer.magnitude()) - 0.3


def test_it_reaches_tuned_pygrappas_mean_on_the_nine_real_cases(data):
    scores = []
    for file in ("brain16", "head8", "heart10"):
        full = torch.from_numpy(np.load(data / "scans" / f"{file}.npy"))
        for accel in (4, 6, "3x3"):
            kspace = KSpace.of(full, make_mask(None, full.shape[1:], accel))
            scores.append(psnr(picture_of(full), grappa(kspace).magnitude()))
    assert np.mean(scores) > 36.75


def test_wide_gaps_in_a_noiseless_scan_do_not_blow_up(data):
    full = KSpace.of(np.load(data / "scans" / "heart10.npy"))
    kspace = full.undersampled(MaskSpec("random", 8).make(full.shape))
    assert gain(grappa, full.samples, kspace) > 2


@pytest.mark.parametrize("side", [8, 12])
def test_the_expected_error_is_near_the_true_one_on_a_small_acs(side):
    full = head(16, noise=0.002)
    y, x = np.ogrid[:64, :64]
    white = whiten(
        KSpace.of(full, ((y - x) % 2 == 0) | resize(np.ones((side, side), bool), (64, 64)))
    )
    result, expected = grappa_with_error(white.kspace)
    true = (result.kspace - mix(white.forward, full)).abs().square().sum(0)
    gaps = ~white.kspace.mask
    assert 0.5 < expected[gaps].sum() / true[gaps].sum() < 4
