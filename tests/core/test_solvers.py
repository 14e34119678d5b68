import pytest
import torch

from unfoldr.core.operators import Matrix
from unfoldr.core.prox import soft_threshold
from unfoldr.core.solvers import fista, ista

WEIGHT = 0.3


def shrink(u, step):
    return soft_threshold(u, step * WEIGHT)


@pytest.fixture(params=[torch.float64, torch.complex128])
def problem(request):
    torch.manual_seed(0)
    return Matrix(torch.randn(12, 20, dtype=request.param)), torch.randn(12, dtype=request.param)


@pytest.mark.parametrize("solve", [ista, fista])
def test_the_result_meets_the_conditions_for_a_minimum(problem, solve):
    operator, x = problem
    code = solve(operator, x, shrink, iterations=3000)
    slope = operator.adjoint(x - operator.forward(code))
    used = code != 0
    assert 0 < used.sum() < 20
    torch.testing.assert_close(slope[used], WEIGHT * code[used].sgn(), atol=1e-4, rtol=0)
    assert slope[~used].abs().max() <= WEIGHT


def test_fista_is_ahead_of_ista(problem):
    operator, x = problem

    def cost(solve):
        code = solve(operator, x, shrink, iterations=25)
        return (x - operator.forward(code)).norm() ** 2 / 2 + WEIGHT * code.abs().sum()

    assert cost(fista) < cost(ista)
