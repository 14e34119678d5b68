import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from unfoldr.core.cg import conjugate_gradients, posterior_mean


@given(st.integers(1, 12), st.integers(0, 99), st.booleans())
def test_it_solves_as_numpy_does_and_stays_there(size, seed, warm):
    torch.manual_seed(seed)
    root, right = torch.randn(size, size, dtype=torch.cfloat), torch.randn(size, dtype=torch.cfloat)
    matrix = root @ root.mH + torch.eye(size)
    found = conjugate_gradients(matrix.matmul, right, 200, torch.ones_like(right) if warm else None)
    np.testing.assert_allclose(found, np.linalg.solve(matrix.numpy(), right.numpy()), atol=1e-4)


def test_zero_gives_zero():
    assert not conjugate_gradients(lambda x: x, torch.zeros(3, dtype=torch.cfloat), 5).any()


@given(st.integers(0, 99))
def test_a_wild_start_is_no_worse_than_none(seed):
    torch.manual_seed(seed)
    root, right = torch.randn(30, 30, dtype=torch.cdouble), torch.randn(30, dtype=torch.cdouble)
    matrix = root @ root.mH + torch.eye(30)
    exact = torch.linalg.solve(matrix, right)
    error = conjugate_gradients(matrix.matmul, right, 2, 1e6 * torch.randn_like(right)) - exact
    assert (error.conj() @ matrix @ error).real <= (exact.conj() @ matrix @ exact).real


@given(st.integers(1, 6), st.integers(0, 99))
def test_the_posterior_mean_of_each_problem_is_numpys(rows, seed):
    rng = np.random.default_rng(seed)
    sensing, root, y = (
        rng.normal(size=(3, rows, 6)),
        rng.normal(size=(6, 6)),
        rng.normal(size=(3, rows, 1)),
    )
    prior = root @ root.T
    wanted = (
        prior @ sensing.mT @ np.linalg.solve(sensing @ prior @ sensing.mT + 0.5 * np.eye(rows), y)
    )
    normal, prior, seen = map(torch.from_numpy, (sensing.mT @ sensing, prior, sensing.mT @ y))
    # As many steps as one problem has measurements suffice only if the three are kept apart.
    found = posterior_mean(normal.matmul, prior.matmul, 0.5, seen, rows + 1, (1, 2))
    np.testing.assert_allclose(found, wanted, atol=1e-3)
