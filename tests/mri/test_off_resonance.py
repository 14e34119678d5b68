"""The operators of off-resonance and of gridding, beside direct sums."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.shots import direct_sum
from unfoldr.mri.noncartesian.gridding import Gridding
from unfoldr.mri.off_resonance import factors


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-500, 500), st.floats(0, 600), st.floats(0, 0.05))
def test_few_products_give_the_phase_of_any_field(centre, band, duration):
    rng = np.random.default_rng(0)
    hertz, seconds = centre + band * rng.beta(2, 5, (9, 11)), duration * (0.3 + rng.random(300))
    curves, maps = factors(hertz, seconds, np.ones(300))
    exact = np.exp(-2j * np.pi * seconds[:, None, None] * hertz)
    assert np.sqrt(np.mean(abs(np.tensordot(curves.T, maps, 1) - exact) ** 2)) < 0.02
    assert len(maps) <= 1.2 * band * duration + 5


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 10))
def test_gridding_is_the_direct_sum(height, width, coils):
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(coils, height, width, dtype=torch.complex64, generator=generator)
    points = (torch.rand(50, 2, generator=generator) - 0.5) * torch.tensor([height + 1, width + 1])
    exact = direct_sum(images, points)
    assert (Gridding(points, (height, width))(images) - exact).norm() < 1e-3 * exact.norm()
