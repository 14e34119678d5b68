import copy

import numpy as np
import pytest
import torch
from torch import nn

from unfoldr.models.settings import TrainSettings
from unfoldr.training.optimisers import Muon, Pace, make_optimisers


def layers(paces=None):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(48, 16), nn.Linear(16, 4))
    model.paces = paces
    return model


def descend(model, optimisers, steps=range(3)):
    for step in steps:
        inputs = torch.randn(64, 48, generator=torch.Generator().manual_seed(step))
        model.zero_grad()
        (model(inputs) - inputs[:, :4]).square().mean().backward()
        for optimiser in optimisers:
            optimiser.step()
    return model.state_dict()


def test_paces_give_each_parameter_its_own_rate_and_kind_of_step():
    paces = {"0.bias": Pace(0.5), "*.weight": Pace(3, orthogonal=True), "0.*": Pace(9)}
    paced, plain = layers(paces), layers()
    rates = {plain[0].bias: 0.005, plain[1].weight: 0.03, plain[1].bias: 0.01}  # 4×16 is too thin.
    apart = [torch.optim.Adam([parameter], rate) for parameter, rate in rates.items()]
    wanted = descend(plain, [*apart, Muon([plain[0].weight], 0.03, 0.0)])
    found = descend(paced, make_optimisers(paced, TrainSettings(rate=0.01)))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)


def test_paces_go_on_from_the_state_of_plain_adam():
    settings, plain = TrainSettings(rate=0.01), layers()
    (adam,) = make_optimisers(plain, settings)
    descend(plain, [adam])
    paced = copy.deepcopy(plain)
    paced.paces = {"*": Pace()}
    (heir,) = make_optimisers(paced, settings)
    heir.load_state_dict(heir.state_dict() | {"state": copy.deepcopy(adam.state_dict()["state"])})
    later = range(3, 6)
    torch.testing.assert_close(descend(paced, [heir], later), descend(plain, [adam], later))


@pytest.mark.parametrize("shape", [(16, 20), (16, 144), (64, 16)])
def test_muon_applies_its_polynomial_to_the_singular_values(shape):
    rng = np.random.default_rng(0)
    left, _, right = np.linalg.svd(rng.standard_normal(shape), full_matrices=False)
    values = np.geomspace(1, 1e-4, 16)
    weight = nn.Parameter(torch.zeros(shape))
    weight.grad = torch.tensor(left * values @ right).float()
    Muon([weight], lr=5 / max(shape) ** 0.5, weight_decay=0.0).step()
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    np.testing.assert_allclose(-weight.detach(), left * values @ right, atol=5e-3)
