import numpy as np
import pytest
import scipy.optimize
import torch

import unfoldr

RNG = np.random.default_rng(0)
A = RNG.normal(size=(5, 8))
D = RNG.normal(size=(8, 10)) / 3
X = RNG.normal(size=(2, 5))
SPARSITY, CLOSENESS = 0.2, 0.3


def minimiser(x, smooth, closeness, guess):
    """Of ``½‖x − A D h‖² + smooth(h) + λ₁‖h‖₁ + λ₂‖h − v‖₁``, with bounds for the two norms."""

    def cost(z):
        h, size, distance = z.reshape(3, -1)
        norms = SPARSITY * size.sum() + closeness * distance.sum()
        return np.sum((x - A @ D @ h) ** 2) / 2 + smooth(h) + norms

    def slack(z):
        h, size, distance = z.reshape(3, -1)
        return np.concatenate([size - h, size + h, distance - h + guess, distance + h - guess])

    constraints = {"type": "ineq", "fun": slack}
    return scipy.optimize.minimize(cost, np.ones(30), constraints=constraints, tol=1e-13).x[:10]


@pytest.mark.parametrize("method", ["ista", "fista", "sista", "l1-l1"])
def test_each_method_finds_the_minimum_that_scipy_finds(method):
    transition = 0.9 * np.roll(np.eye(8 if method == "sista" else 10), 1, axis=0)
    code, expected = np.zeros(10), []
    for x in X:
        if method == "sista":
            p = transition @ D @ code
            code = minimiser(x, lambda h, p=p: CLOSENESS * np.sum((D @ h - p) ** 2) / 2, 0, 0)
        else:
            code = minimiser(x, lambda h: 0, CLOSENESS * (method == "l1-l1"), transition @ code)
        expected.append(D @ code)
    settings = {"sparsity": SPARSITY, "closeness": CLOSENESS, "transition": transition}
    found = unfoldr.solve_sequence(X, A, D, method=method, iterations=2500, **settings)
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_a_batch_of_tensors_gives_tensors():
    result = unfoldr.solve_sequence(torch.tensor(np.stack([X, 2 * X])).float(), A, iterations=5)
    assert result.dtype == torch.float32
    np.testing.assert_allclose(result[0], unfoldr.solve_sequence(X, A, iterations=5), atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((X, A.T), "measurements"), ((X, A, D.T), "dictionary"), ((X * np.nan, A), "NaN")],
)
def test_mistakes_are_named(arguments, cause):
    with pytest.raises(unfoldr.UnfoldrError, match=cause):
        unfoldr.solve_sequence(*arguments)
