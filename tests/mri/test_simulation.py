import math

import numpy as np
import pytest
import torch

from tests.simulated import picture_of
from unfoldr.mri.simulation import coils
from unfoldr.mri.simulation.phantom import head_phantom
from unfoldr.mri.simulation.simulator import Simulator


def test_a_loops_field_on_its_axis_is_the_textbooks():
    radius, distances = 2.0, torch.tensor([1.0, 3.0, 6.0])
    wires = coils._wires(torch.zeros(1, 3), torch.tensor([[1.0, 0, 0]]), radius)
    field = coils._field(wires, distances[:, None] * torch.tensor([1.0, 0, 0]))[0]
    expected = 2 * math.pi * radius**2 / (radius**2 + distances**2) ** 1.5
    torch.testing.assert_close(field[:, 0].abs(), expected, rtol=0.04, atol=0)
    assert field[:, 1:].abs().max() < 1e-5


@pytest.mark.parametrize("count", [1, 3, 8, 32])
def test_the_scan_shows_the_picture_at_its_scale(count):
    rng = np.random.default_rng(count)
    picture = head_phantom(64, rng)
    seen = picture_of(Simulator(count, (64, 64), 0.0)(picture, rng))
    assert seen[picture == 0].max() < 1e-5
    assert (seen / picture)[picture > 0].mean() == pytest.approx(1, abs=0.15)


def test_the_noise_has_its_level_and_is_correlated():
    rng = np.random.default_rng(0)
    _, noise = next(Simulator(8, (96, 96), 0.02).parts(head_phantom(96, rng)[None], rng))
    noise = noise.flatten(1).numpy()
    assert np.sqrt(np.mean(abs(noise) ** 2)) == pytest.approx(0.02, rel=0.02)
    assert abs(np.corrcoef(noise) - np.eye(8)).max() > 0.06
