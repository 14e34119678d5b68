import torch
from hypothesis import given
from hypothesis import strategies as st

from unfoldr.core.wavelets import Wavelet


@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 4))
def test_the_transform_is_orthogonal(levels, rows, columns):
    torch.manual_seed(0)
    wavelet = Wavelet(levels)
    picture = torch.randn(2, rows << levels, columns << levels, dtype=torch.complex128)
    coefficients = wavelet.forward(picture)
    torch.testing.assert_close(coefficients.norm(), picture.norm())
    torch.testing.assert_close(wavelet.adjoint(coefficients), picture)


def test_a_ramp_has_no_detail_except_where_it_wraps():
    detail = Wavelet(1).forward(torch.arange(16.0).expand(16, 16))[:8, 8:]
    assert detail[:, :-1].abs().max() < 1e-5 < detail[:, -1].abs().min()
