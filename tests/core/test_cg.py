import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from unfoldr.core.cg import conjugate_gradients


@given(st.integers(1, 12), st.integers(0, 99), st.booleans())
def test_it_solves_as_numpy_does_and_stays_there(size, seed, warm):
    torch.manual_seed(seed)
    root, right = torch.randn(size, size, dtype=torch.cfloat), torch.randn(size, dtype=torch.cfloat)
    matrix = root @ root.mH + torch.eye(size)
    found = conjugate_gradients(matrix.matmul, right, 200, torch.ones_like(right) if warm else None)
    np.testing.assert_allclose(found, np.linalg.solve(matrix.numpy(), right.numpy()), atol=1e-4)


def test_zero_gives_zero():
    assert not conjugate_gradients(lambda x: x, torch.zeros(3, dtype=torch.cfloat), 5).any()
