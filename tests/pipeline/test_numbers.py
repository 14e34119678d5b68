"""Numbers that people fit or test come out right by default: phase, T2* and small activations."""

import numpy as np
import pytest
import torch

from tests.simulated import beating, head, interleaved, picture_of
from unfoldr import choose, reconstruct
from unfoldr.core.fourier import fft, ifft
from unfoldr.core.metrics import psnr
from unfoldr.mri.data.masks import make_mask


def noise(*shape):
    return torch.randn(shape, dtype=torch.cfloat, generator=torch.manual_seed(0))


@pytest.mark.parametrize("three_d", [True, False])
def test_phase_is_as_smooth_across_planes_as_within_them(three_d):
    z, y, x = torch.meshgrid(*(torch.linspace(-1, 1, n) for n in (16, 32, 32)), indexing="ij")
    ball = (x**2 + y**2 + z**2 / 2 < 0.7) * torch.exp(0.8j * (x + y * z))
    coils = []
    for at in range(8):  # Two rings, so that the strongest coil changes from plane to plane.
        a, b, c = np.cos(at * 0.8), np.sin(at * 0.8), (-1) ** at
        distance = (x - 1.3 * a) ** 2 + (y - 1.3 * b) ** 2 + (z - c) ** 2
        coils.append(torch.exp(1j * (2.1 * at + 0.3 * distance.sqrt())) / (0.5 + distance))
    images = torch.stack(coils) * ball + 1e-3 * noise(8, 16, 32, 32)
    samples = fft(images, (1, 2, 3)) if three_d else fft(images).transpose(0, 1)
    picture = reconstruct(samples, axes="coil,kz,ky,kx" if three_d else None, complex=True)
    for axis in range(3):
        inside = (ball != 0) & (ball != 0).roll(1, axis)
        inside &= torch.arange(ball.shape[axis]).reshape(-1, *[1] * (2 - axis)) > 0
        assert (picture * picture.roll(1, axis).conj()).angle()[inside].abs().max() < 0.3


@pytest.mark.parametrize("rate", [1, 2])
def test_t2_star_is_free_of_the_noise_floor(rate):
    times, clean = torch.arange(1, 7) * 7.0, head(8, (64, 64), 0.0)
    truth = picture_of(clean)
    echoes = clean * torch.exp(-times / 15)[:, None, None, None] + 0.012 * noise(6, 8, 64, 64)
    echoes = echoes * make_mask("line", (64, 64), rate, 16)
    tissue = truth > 0.4 * truth.quantile(0.99)
    curve = reconstruct(echoes, axes="echo,coil,ky,kx")[:, tissue].mean(1)
    slope, start = np.polyfit(times, curve.log(), 1)
    assert -1 / slope == pytest.approx(15, rel=0.03)
    assert np.exp(start) == pytest.approx(truth[tissue].mean().item(), rel=0.04)
    if rate == 1:
        assert -1 / np.polyfit(times, picture_of(echoes)[:, tissue].mean(1).log(), 1)[0] > 16


@pytest.mark.parametrize(("rate", "centre"), [(2, 0), (3, 0), (3, 4)])
def test_a_small_activation_keeps_its_size(rate, centre):
    images, spot = ifft(head(8, (64, 64), 0.0)), torch.zeros(64, 64, dtype=torch.bool)
    spot[24:29, 34:39] = True
    active = torch.arange(24) // 4 % 2 == 1
    masks = [make_mask("interleaved", (64, 64), rate, centre, frame=at) for at in range(24)]
    on, off = (
        reconstruct(
            (
                fft(images * (1 + size * spot * active[:, None, None, None]))
                + 0.005 * noise(24, 8, 64, 64)
            )
            * torch.stack(masks)[:, None],
            axes="repetition,coil,ky,kx",
        )
        for size in (0.03, 0)
    )
    change = (on - off)[:, spot].mean(1) / (0.03 * images.norm(dim=0)[spot].mean())
    assert 0.9 < change[active].mean() - change[~active].mean() < 1.05
    assert psnr(images.norm(dim=0).expand(24, -1, -1), off) > 35


def test_frames_are_joined_only_where_their_sampling_needs_it():
    auto, still = choose(), head(6, (64, 48)).expand(12, -1, -1, -1)
    assert auto.suited_to(interleaved(beating(), 4)).model.startswith("cine")
    assert auto.suited_to(interleaved(beating(), 2)).model.startswith("auto")
    assert auto.suited_to(interleaved(still + 0.004 * noise(*still.shape), 2)).model is None
