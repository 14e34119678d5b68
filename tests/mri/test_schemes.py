import pytest
import torch
from torch import nn

from tests.tiny import SCHEMES, stir
from unfoldr.models.mri import ModelSettings, build_network, make_scheme
from unfoldr.models.recipes import read_recipe
from unfoldr.mri.network.attention import BranchAttention
from unfoldr.mri.network.unet import UNet

Z = torch.randn(2, 4, 6, 5, generator=torch.Generator().manual_seed(0))


class Halving:
    """A scan whose masks halve the input, and whose measured samples add 1."""

    def restored(self, z):
        return z + 1

    def thinned(self, keep, generator):
        return Z / 2


def count(preset, coils, **model):
    fields = {f"model.{key}": value for key, value in model.items()}
    with torch.device("meta"):
        network = build_network(read_recipe(preset, {"model.coils": (coils, coils)} | fields))
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("preset", "coils", "overheads"),
    [("paper-brain", 16, [1354, 2080, 4128]), ("paper-knee", 15, [580, 1830, 3630])],
)
def test_the_overheads_are_those_of_table_four(preset, coils, overheads):
    standard, *others = (count(preset, coils, scheme=scheme) for scheme in SCHEMES)
    assert [other - standard for other in others] == overheads


def test_the_full_size_backbone_has_the_layers_that_the_paper_describes():
    def layer(inputs, outputs):
        return 9 * inputs * outputs + 2 * outputs

    widths = [64, 128, 256, 512, 1024]
    down = sum(layer(a, b) + 2 * layer(b, b) for a, b in zip([32, *widths], widths, strict=False))
    up = sum(2 * layer(2 * w, w) + 2 * layer(w, w) for w in widths[:-1])
    assert count("paper-brain", 16, scheme="standard") == down + up + 64 * 32 + 32


@pytest.mark.parametrize("attention", ["paper", "branches", "none"])
def test_each_scheme_wraps_any_backbone_and_starts_at_the_sum_or_mean(attention):
    backbone = nn.Conv2d(4, 4, 3, padding=1)

    def r(z):
        return z + backbone(z)

    expected = {
        "standard": r(Z),
        "residual": r(Z),
        "bootstrap": r(Z / 2),
        "iterative": (r(Z) + r(r(Z) + 1) + r(r(r(Z) + 1) + 1)) / 3,
    }
    for name, output in expected.items():
        scheme = make_scheme(
            backbone, 4, ModelSettings(scheme=name, attention=attention, iterations=3)
        )
        torch.testing.assert_close(scheme(Z, Halving()), output)


def test_branch_attention_weighs_each_input_by_its_own_averages():
    attention = stir(BranchAttention(3, 1 / 3))
    branches = torch.stack([Z, Z**2, -Z], 1) + torch.tensor([0.0, 5.0]).view(2, 1, 1, 1, 1)
    first, _, last = attention.weights.mlp
    weights = torch.sigmoid(last(first(branches.mean((2, 3, 4))).relu()))
    assert not torch.allclose(weights[0], weights[1])
    expected = (weights[..., None, None, None] * branches).sum(1)
    torch.testing.assert_close(attention(branches), expected)


@pytest.mark.parametrize("shape", [(63, 65), (48, 30), (30, 48), (1, 1)])
def test_the_unet_pads_and_crops_without_a_shift(shape):
    unet = stir(UNet(2, 2, 5))
    z = torch.randn(1, 2, *shape)
    padded = torch.zeros(1, 2, -(-shape[0] // 16) * 16, max(32, -(-shape[1] // 16) * 16))
    padded[..., : shape[0], : shape[1]] = z
    torch.testing.assert_close(unet(z), unet(padded)[..., : shape[0], : shape[1]])
    assert unet.train()(z).shape == z.shape
