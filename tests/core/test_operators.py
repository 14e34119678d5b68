import numpy as np
import pytest
import torch

from unfoldr.core.operators import Matrix, Product, largest_eigenvalue
from unfoldr.sequence.blocks import BlockSensing
from unfoldr.sequence.video import Lapped


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


COMPLEX = torch.complex128
OPERATORS = {
    "complex": (Matrix(randn(3, 5, dtype=COMPLEX)), randn(2, 5, dtype=COMPLEX)),
    "product": (Product(Matrix(randn(3, 5)), Matrix(randn(5, 9))), randn(9)),
    "blocks": (BlockSensing(randn(5, 12), (3, 4)), randn(2, 6, 12)),
    "lapped": (Lapped.of(randn(7, 8, 8)), randn(2, 3, 5, 7)),
}


@pytest.mark.parametrize(("operator", "signal"), OPERATORS.values(), ids=OPERATORS)
def test_the_adjoint_is_the_adjoint(operator, signal):
    image = operator.forward(signal)
    other = randn(*image.shape, dtype=image.dtype)
    left, right = (image * other.conj()).sum(), (signal * operator.adjoint(other).conj()).sum()
    torch.testing.assert_close(left, right)


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
def test_the_largest_eigenvalue_is_the_squared_spectral_norm(shape):
    entries = randn(*shape, dtype=COMPLEX)
    hidden = Product(Matrix(entries), Matrix(torch.eye(shape[1], dtype=COMPLEX)))
    for operator in (Matrix(entries), hidden):
        found = float(largest_eigenvalue(operator, entries[0]))
        assert found == pytest.approx(np.linalg.norm(entries.numpy(), 2) ** 2, rel=1e-4)
