import pytest
import torch

from unfoldr.core.operators import Matrix
from unfoldr.sequence.shared import SharedMatrix


def recurrence(kind):
    generator = torch.Generator().manual_seed(0)
    entries, start = (torch.randn(shape, generator=generator) for shape in ((3, 5), (5,)))
    leaves = [entries.requires_grad_(), start.requires_grad_()]
    matrix, state = kind(entries / 2), start
    for drive in torch.randn(4, 2, 6, 3, generator=generator):
        state = matrix.adjoint(matrix.forward(state) + drive).tanh()
    return state.float().square().sum(), leaves


@pytest.mark.parametrize(("mixed", "tolerance"), [(False, 1e-4), (True, 0.5)])
def test_the_gradients_are_autograd_s(mixed, tolerance):
    with torch.autocast("cpu", torch.bfloat16, mixed):
        shared, plain = recurrence(SharedMatrix), recurrence(Matrix)
    found, wanted = torch.autograd.grad(*shared), torch.autograd.grad(*plain)
    torch.testing.assert_close(found, wanted, atol=tolerance, rtol=tolerance / 10)


def test_an_earlier_backward_pass_leaves_no_trace():
    loss, (entries, start) = recurrence(SharedMatrix)
    torch.autograd.grad(3 * loss, start, retain_graph=True)
    wanted = torch.autograd.grad(*recurrence(Matrix))[0]
    for _ in range(2):
        (found,) = torch.autograd.grad(loss, entries, retain_graph=True)
        torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-5)
