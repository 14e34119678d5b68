"""Echoes and neighbouring planes as one problem."""

import numpy as np
import pytest
import torch

from tests.simulated import head
from unfoldr.core.fourier import fft, ifft
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.stack import calibrate_stack

SHAPE = (48, 40)


def echoes(count=3, coils=6):
    """Each is half as bright as the last, and has a phase of its own."""
    images, y = ifft(head(coils, SHAPE, 0.0)), torch.linspace(-1, 1, SHAPE[0])[:, None]
    noise = np.random.default_rng(0).normal(size=(count, *images.shape, 2)) @ [1, 1j] * 0.002
    trains = [fft(images * 0.5**at * torch.exp(1j * at * (1 + y))) for at in range(count)]
    return torch.stack(trains) + torch.from_numpy(noise).to(images)


def shifted(full, stride, centres):
    masks = (
        make_mask("interleaved", SHAPE, stride, centre, frame=at)
        for at, centre in enumerate(centres)
    )
    return [KSpace.of(samples, mask) for samples, mask in zip(full, masks, strict=True)]


@pytest.mark.parametrize(
    ("joint", "stride", "centres"),
    [("contrasts", 2, (0, 16, 0)), ("neighbours", 3, (16, 16, 16)), ("contrasts", 1, (0, 0, 0))],
)
def test_a_stack_has_one_scale_and_each_plane_its_own_phase(joint, stride, centres):
    full = echoes()
    stack = calibrate_stack(shifted(full, stride, centres), joint)
    problem = stack.problem()
    truth = torch.stack([c.images(each) for c, each in zip(stack.planes, full, strict=True)], 1)
    torch.testing.assert_close(problem.sampler(truth), problem.samples, atol=1e-4, rtol=1e-4)
    images = problem.sensitivities.adjoint(truth)[0]
    assert 0.7 < images[0].abs().quantile(0.995) < 1.4
    assert images[2].norm() / images[0].norm() == pytest.approx(0.25, rel=0.1)
    assert all(each.real.sum() > 0.85 * each.abs().sum() for each in images)
    assert problem.coarse((24, 24)).joint == joint


@pytest.mark.parametrize("joint", ["contrasts", "neighbours"])
def test_planes_may_be_empty_or_hold_only_noise(joint):
    full = echoes()
    full[0] = 0
    full[2] = 0.002 * torch.randn(full[2].shape, dtype=full.dtype, generator=torch.manual_seed(0))
    problem = calibrate_stack(shifted(full, 2, (16, 16, 16)), joint).problem()
    assert problem.maps.vectors.isfinite().all() and problem.start.isfinite().all()
    levels = problem.images.norm(dim=0).amax((1, 2))
    assert levels[0] == 0 and levels[2] < 0.05 < 0.7 < levels[1]


def test_the_maps_of_contrasts_cover_what_the_brightest_one_nulls():
    images, left = ifft(head(6, SHAPE, 0.0)), torch.arange(SHAPE[1]) < 20
    full = fft(torch.stack([images * left, 0.5 * images * ~left]))
    full = full + 0.002 * torch.randn(full.shape, dtype=full.dtype, generator=torch.manual_seed(0))
    second = calibrate_stack(shifted(full, 2, (16, 16)), "contrasts").planes[1]
    truth = second.images(full[1])
    held = (second.maps.vectors[0].conj() * truth).sum(0) * second.maps.weights[0]
    assert held.norm() > 0.97 * truth.norm()
