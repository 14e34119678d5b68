import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.raw_files import transform
from unfoldr.dynamic.combs import CombNormal
from unfoldr.dynamic.operator import Normal, joined, parts
from unfoldr.mri.encoding import Fourier


@given(st.integers(2, 9), st.integers(2, 9), st.integers(1, 2), st.booleans(), st.integers(0, 99))
def test_it_equals_numpys_encoding_and_adjoint(height, width, sets, lines, seed):
    torch.manual_seed(seed)
    masks = (torch.rand(3, 1 if lines else height, width) < 0.5).expand(3, height, width)
    check_against_numpy(masks, torch.randn(sets, 4, height, width, dtype=torch.cfloat))


@given(
    st.integers(2, 7), st.integers(1, 5), st.integers(1, 2), st.integers(0, 3), st.integers(0, 99)
)
def test_combs_with_a_few_more_lines_need_no_transform(stride, teeth, sets, more, seed):
    torch.manual_seed(seed)
    lines = torch.arange(width := stride * teeth) % stride == torch.randint(stride, (3, 1))
    lines[:, torch.randint(width, (more,))] = True
    masks = lines[:, None].expand(3, 5, width)
    maps = torch.randn(sets, 4, 5, width, dtype=torch.cfloat)
    assert CombNormal.of(samplers(masks), maps[:, :, None])
    check_against_numpy(masks, maps)


def samplers(masks):
    return [Fourier(mask, hybrid=True) for mask in masks]


def check_against_numpy(masks, maps):
    images = torch.randn(3, len(maps), *masks.shape[1:], dtype=torch.cfloat)
    samples = transform(np.einsum("scyx,tsyx->tcyx", maps, images)) * masks[:, None].numpy()
    wanted = np.einsum("scyx,tcyx->tsyx", maps.numpy().conj(), transform(samples, inverse=True))
    np.testing.assert_allclose(
        joined(Normal(samplers(masks), maps[:, :, None])(parts(images))), wanted, atol=1e-4
    )


def test_its_derivative_is_the_transposed_matrix():
    torch.manual_seed(0)
    normal = Normal(
        samplers(torch.rand(2, 3, 4) < 0.5), torch.randn(1, 2, 1, 3, 4, dtype=torch.cfloat)
    )
    units = torch.eye(48).reshape(48, 2, 1, 2, 3, 4)
    matrix = torch.stack([normal(unit).flatten() for unit in units], 1)
    found = torch.autograd.functional.jacobian(normal, units[0])
    torch.testing.assert_close(found.reshape(48, 48), matrix)
