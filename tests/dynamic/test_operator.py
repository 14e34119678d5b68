import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.raw_files import transform
from unfoldr.dynamic.operator import Normal, joined, parts
from unfoldr.mri.encoding import Fourier


@given(st.integers(2, 9), st.integers(2, 9), st.integers(1, 2), st.booleans(), st.integers(0, 99))
def test_it_equals_numpys_encoding_and_adjoint(height, width, sets, lines, seed):
    torch.manual_seed(seed)
    masks = (torch.rand(3, 1 if lines else height, width) < 0.5).expand(3, height, width)
    maps = torch.randn(sets, 4, height, width, dtype=torch.cfloat)
    images = torch.randn(3, sets, height, width, dtype=torch.cfloat)
    samples = transform(np.einsum("scyx,tsyx->tcyx", maps, images)) * masks[:, None].numpy()
    wanted = np.einsum("scyx,tcyx->tsyx", maps.numpy().conj(), transform(samples, inverse=True))
    np.testing.assert_allclose(
        joined(Normal(list(map(Fourier, masks)), maps)(parts(images))), wanted, atol=1e-4
    )


def test_its_derivative_is_the_transposed_matrix():
    torch.manual_seed(0)
    normal = Normal(
        list(map(Fourier, torch.rand(2, 3, 4) < 0.5)), torch.randn(1, 2, 3, 4, dtype=torch.cfloat)
    )
    units = torch.eye(48).reshape(48, 2, 1, 2, 3, 4)
    matrix = torch.stack([normal(unit).flatten() for unit in units], 1)
    found = torch.autograd.functional.jacobian(normal, units[0])
    torch.testing.assert_close(found.reshape(48, 48), matrix)
