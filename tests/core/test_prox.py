import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unfoldr.core.prox import l1_l1, soft_threshold

values = st.floats(-3, 3)
weights = st.floats(0, 2)


def brute_force(u, sparsity, closeness, guess):
    """The minimiser on ever finer grids. The cost is convex, so the best point brackets it."""
    centre = 0.0
    for reach in (8, 8e-3, 8e-6):
        grid = centre + np.linspace(-reach, reach, 4001, dtype=np.longdouble)
        cost = (grid - u) ** 2 / 2 + sparsity * abs(grid) + closeness * abs(grid - guess)
        centre = grid[cost.argmin()]
    return float(centre)


@given(values, weights, weights, values | st.just(0.0))
def test_l1_l1_is_the_minimiser(u, sparsity, closeness, guess):
    u_, guess_ = torch.tensor([u, guess], dtype=torch.float64)
    expected = brute_force(u, sparsity, closeness, guess)
    assert float(l1_l1(u_, sparsity, closeness, guess_)) == pytest.approx(expected, abs=1e-7)


def test_l1_l1_has_the_gradients_of_the_minimiser():
    points = np.random.default_rng(0).uniform([-3, 0.1, 0.1, -2], [3, 1, 1, 2], (80, 4))
    inputs = [torch.tensor(column, requires_grad=True) for column in points.T]
    l1_l1(*inputs).sum().backward()
    slopes = [
        [(brute_force(*(p + d)) - brute_force(*(p - d))) / 2e-4 for d in 1e-4 * np.eye(4)]
        for p in points
    ]
    gradients = np.stack([tensor.grad for tensor in inputs], axis=1)
    np.testing.assert_allclose(gradients, slopes, atol=1e-3)
    assert len(np.unique(gradients, axis=0)) == 6  # Every branch, and both signs of the middle one.


def test_l1_l1_sums_the_gradients_of_shared_thresholds():
    torch.manual_seed(0)
    shapes = [(5, 7), (7,), (), (1, 7)]
    u, sparsity, closeness, guess = (torch.randn(s, dtype=torch.float64) for s in shapes)
    inputs = [t.requires_grad_() for t in (u, sparsity.abs() / 3, closeness.abs() / 3, guess)]
    assert torch.autograd.gradcheck(l1_l1, inputs)


def test_l1_l1_maps_real_and_imaginary_parts_separately():
    result = l1_l1(torch.tensor([2 - 0.1j]), 0.2, 0.3, torch.tensor([1 - 2j]))
    assert result.item() == pytest.approx(1.5 - 0.2j)


@given(values, weights)
def test_soft_threshold_is_the_minimiser(u, threshold):
    result = soft_threshold(torch.tensor(u, dtype=torch.float64), threshold)
    assert float(result) == pytest.approx(brute_force(u, threshold, 0, 0), abs=1e-7)


def test_soft_threshold_has_the_gradients_of_finite_differences():
    u = torch.randn(5, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    thresholds = torch.linspace(0.1, 1, 7, dtype=torch.float64)
    assert torch.autograd.gradcheck(
        soft_threshold, [u.requires_grad_(), thresholds.requires_grad_()]
    )


def test_soft_threshold_keeps_the_phase_and_has_a_gradient_at_zero():
    u = torch.tensor([3 + 4j, 0.3j, 0], requires_grad=True)
    result = soft_threshold(u, 1.0)
    torch.testing.assert_close(result, torch.tensor([2.4 + 3.2j, 0, 0]))
    result.real.sum().backward()
    assert u.grad.isfinite().all()
