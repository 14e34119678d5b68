import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unfoldr.models.auto import PRIORS
from unfoldr.models.family import imported
from unfoldr.mri.auto.exchange import unpredicted
from unfoldr.mri.auto.prior import Context, pieces


def untrained(name):
    torch.manual_seed(0)
    prior = imported(PRIORS[name])([8, 16])
    for key, weight in prior.named_parameters():
        if not weight.any():
            torch.nn.init.normal_(prior.get_parameter(key), std=0.1)
    return prior.requires_grad_(False)


def stack(depth):
    torch.manual_seed(1)
    return torch.randn(depth, 13, 18, dtype=torch.cfloat), 0.1 + torch.rand(depth, 13, 18)


@pytest.mark.parametrize("joint", [None, "contrasts", "neighbours"])
@pytest.mark.parametrize("name", PRIORS)
def test_the_denoiser_scales_with_its_input(name, joint):
    prior, (image, noise) = untrained(name), stack(3)
    once, twice = (prior.passes(image, noise, count, joint) for count in (1, 2))
    torch.testing.assert_close(prior.passes(8 * image, 8 * noise, 2, joint), 8 * twice)
    assert torch.equal(once, twice) == (name == "plain")


@pytest.mark.parametrize(("joint", "reach"), [(None, 1), ("neighbours", 3), ("contrasts", 6)])
def test_a_plane_informs_those_of_its_own_stack_alone(joint, reach):
    prior, (image, noise) = untrained("joint"), stack(12)
    image, noise = image.view(2, 6, 13, 18), noise.view(2, 6, 13, 18)
    other = image.clone()
    other[1, 0] *= 2
    before, after = (prior.passes(each, noise, 1, joint) for each in (image, other))
    changed = (before != after).flatten(2).any(2)
    assert changed.tolist() == [[False] * 6, [at < reach for at in range(6)]]


def test_contrasts_have_no_order():
    prior, (image, noise), order = untrained("joint"), stack(4), [2, 0, 3, 1]
    plain = prior.passes(image, noise, 2, "contrasts")
    mixed = prior.passes(image[order], noise[order], 2, "contrasts")
    torch.testing.assert_close(mixed, plain[order], atol=1e-4, rtol=1e-4)


def test_a_contrast_is_predicted_by_regression_on_the_others():
    image = stack(3)[0][:, :4, :4]
    left = unpredicted(image, torch.zeros(3, 4, 4), Context("contrasts", 3))
    columns = image.flatten(1).numpy().T
    fit = columns[:, 1:] @ np.linalg.lstsq(columns[:, 1:], columns[:, 0])[0]
    np.testing.assert_allclose(left[0].flatten(), columns[:, 0] - fit, atol=1e-3)


@given(st.integers(1, 3), st.integers(1, 70), st.sampled_from([2, 200, 400]))
def test_pieces_hold_every_plane_once_and_never_mix_stacks(count, depth, side):
    labels = torch.arange(count * depth).view(count, depth, 1, 1).expand(-1, -1, side, side)
    found = [(context, each[:, 0, 0]) for context, (each,) in pieces([labels], "neighbours")]
    assert torch.cat([each for _, each in found]).tolist() == list(range(count * depth))
    for context, each in found:
        assert min(depth, 8) <= context.depth <= 16
        assert all(len(set(run.tolist())) == 1 for run in (each // depth).view(-1, context.depth))
