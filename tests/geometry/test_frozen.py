import pytest
import torch
from torch import nn

from tests.tiny import RECIPES, full_scan, network, stir, undersampled
from unfoldr.core.fastpath import inference_copy
from unfoldr.geometry import frozen, survey
from unfoldr.geometry.hyperplanes import Hyperplane
from unfoldr.mri.network.unet import UNet

KSPACE = undersampled(full_scan(2, (21, 10)), acs=6)


def noise(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("recipe", [*RECIPES, "paper-brain"])
def test_the_frozen_map_reproduces_each_scheme(recipe):
    model = network(recipe, 2, stages=2)
    assert survey.network_frozen_error(model, model.pose(KSPACE)[0]) < 1e-12


def test_a_map_that_is_not_frozen_fails_that_check():
    unet, z = stir(UNet(2, 3, 2)).double(), noise(1, 2, 6, 6)
    assert frozen.frozen_error(unet(z), unet, z) > 1e-3


def test_rows_and_columns_are_those_of_the_networks_jacobian():
    unet, z = stir(UNet(2, 3, 2)).double(), noise(1, 2, 4, 4)
    jacobian = torch.autograd.functional.jacobian(unet, z).reshape(32, 32)
    fixed, impulse = frozen.freeze(unet, z), torch.eye(32).double()[5].reshape(z.shape)
    torch.testing.assert_close(frozen.row(fixed, 9 * z + 1, impulse).flatten(), jacobian[5])
    torch.testing.assert_close(frozen.column(fixed, impulse).flatten(), jacobian[:, 5])


def test_the_output_is_the_sum_over_the_basis_pairs():
    layers = [nn.Linear(*pair, bias=False) for pair in ((3, 8), (8, 9), (9, 8), (8, 3))]
    plain = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))[:-1].double()
    z = noise(3)
    fixed = frozen.freeze(plain, z)
    pairs = [frozen.basis_pair(fixed, fixed[3], z, (i,)) for i in range(9)]
    torch.testing.assert_close(sum((b @ z) * dual for b, dual in pairs), plain(z))


@pytest.mark.parametrize("neuron", [(0, 0, 0), (1, 2, 3), (2, 5, 4), (3, 3, 0)])
def test_a_feature_is_a_distance_and_its_normal_is_autograds(neuron):
    first, second = inference_copy(stir(UNet(2, 4, 1)).double()).encoder[0][:2]
    unconstrained = first[0](noise(2, 6, 5)).requires_grad_()
    point = unconstrained.relu()
    level = second[0](point)[neuron]
    normal, bent = torch.autograd.grad(level, [point, unconstrained])
    plane, point = Hyperplane.of(second[0], point.shape, neuron), point.detach()
    torch.testing.assert_close(plane.normal, normal)
    torch.testing.assert_close(plane.before_relu(unconstrained).normal, bent)
    assert plane.feature(point) == pytest.approx(float(second(point)[neuron]))
    foot = point - plane.distance(point) * normal / normal.norm()
    assert float(second[0](foot)[neuron]) == pytest.approx(0, abs=1e-12)
