"""One problem and one solver for planes, stacks and volumes."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

import unfoldr
from tests.simulated import head, sampled
from unfoldr import UnfoldrError
from unfoldr.core.fourier import fft, ifft, resampled
from unfoldr.mri.auto import prior
from unfoldr.mri.calibration import calibrate
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.encoding import Fourier, Stacked
from unfoldr.mri.problem import least_squares
from unfoldr.mri.sense import l1_wavelet, sense

SHAPE = (40, 48)


@cache
def plane():
    calibration = calibrate(sampled(head(4, SHAPE), accel=2))
    return calibration.problem(calibration.scan), calibration.images(head(4, SHAPE))


def stack(images, masks):
    sampler = Stacked([Fourier(torch.as_tensor(mask), hybrid=True) for mask in masks])
    problem = plane()[0]
    return replace(problem, samples=sampler(images), sampler=sampler, maps=problem.maps.shared())


def test_a_stack_of_copies_gives_the_plane_in_batches_of_any_size(monkeypatch):
    problem, full = plane()
    block = stack(torch.stack([full] * 3, 1), [problem.sampler.coverage] * 3)
    network = unfoldr.load_model("auto").network.requires_grad_(False)
    monkeypatch.setattr(prior, "_BATCH_PIXELS", 2 * 40 * 48)
    for solver in (lambda each: network(each)[0], lambda each: least_squares(each, 8)):
        wanted = solver(problem)[:, None]
        # Each round can amplify the rounding, which differs with the batch, tenfold.
        assert (solver(block) - wanted).norm() < 5e-3 * wanted.norm()


def test_each_frame_is_solved_under_its_own_mask():
    full = plane()[1]
    masks = [make_mask(kind, full.shape[1:], 2, 12) for kind in ("line", "grid")]
    images = torch.stack([full, 0.5 * full], 1)
    block = stack(images, masks)
    wanted = ifft(fft(images) * torch.as_tensor(np.stack(masks)))
    torch.testing.assert_close(block.images, wanted)
    coarse = block.coarse((24, 20))
    torch.testing.assert_close(coarse.samples, coarse.sampler(resampled(images, (24, 20))))
    found = unfoldr.load_model("auto").network.requires_grad_(False)(block)[0]
    for at in range(2):
        assert (found - images)[:, at].norm() < 0.5 * (wanted - images)[:, at].norm()


def test_the_weight_of_sense_is_free_of_the_scale():
    full = head(4, SHAPE)
    mask = torch.ones(SHAPE, dtype=torch.bool)
    mask[18] = False
    for scale in (1.0, 1e5):
        scan = replace(unfoldr.KSpace.of(scale * full, mask), reference=scale * full)
        filled = [float(sense(scan, weight).kspace[:, 18].norm()) / scale for weight in (1e-4, 3.0)]
        assert filled[0] == pytest.approx(float(full[:, 18].norm()), rel=0.1)
        assert filled[1] < 0.25 * filled[0]


@pytest.mark.parametrize("method", [sense, l1_wavelet])
def test_more_weight_or_fewer_iterations_fill_in_less(method):
    full = head(4, SHAPE)
    scan = sampled(full, accel=2)
    errors = [(method(scan, *each).kspace - full).norm() for each in ((), (0.3,), (None, 1))]
    assert min(errors[1:]) > 1.5 * errors[0]
    for bad in ((-1.0,), (np.nan,), (None, 0)):
        with pytest.raises(UnfoldrError):
            method(scan, *bad)
