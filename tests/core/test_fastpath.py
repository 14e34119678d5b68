import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from unfoldr.core.fastpath import Winograd, inference_copy


@given(st.integers(1, 2), st.integers(1, 13), st.integers(1, 13), st.integers(0, 99))
def test_wide_convolutions_keep_their_result_and_its_gradient(count, height, width, seed):
    torch.manual_seed(seed)
    plain = nn.Sequential(
        nn.Conv2d(40, 48, 3, padding=1, bias=False),
        nn.Conv2d(48, 48, 3, padding=1),
        nn.Conv2d(48, 40, 3, padding=1, bias=False, stride=2),
    )
    fast, planes = inference_copy(plain), torch.randn(count, 40, height, width, requires_grad=True)
    assert [isinstance(layer, Winograd) for layer in fast] == [True, False, False]
    results = [network(planes) for network in (fast, plain)]
    gradients = [torch.autograd.grad(each.square().sum(), planes)[0] for each in results]
    for ours, theirs in (results, gradients):
        assert (ours - theirs).norm() < 1e-5 * theirs.norm()
