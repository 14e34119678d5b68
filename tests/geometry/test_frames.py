from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unfoldr.errors import UnfoldrError
from unfoldr.geometry.frames import (
    apply,
    convolution_matrix,
    framelet_layers,
    frames,
    reconstruction_error,
)


def signal(size, seed=0):
    return torch.randn(size, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@given(st.booleans(), st.integers(1, 3), st.floats(0.3, 4), st.integers(0, 99))
def test_the_frame_conditions_return_the_input(skips, taps, alpha, seed):
    layers = framelet_layers(5, (2, 2 * taps + 1, 2 * taps**2 + 4), taps, skips, alpha, seed)
    z = signal(10, seed)
    torch.testing.assert_close(apply(layers, z), z)
    assert reconstruction_error(layers) < 1e-8


def test_the_condition_without_skips_does_not_serve_with_them():
    [plain], [skipping] = (framelet_layers(5, (1, 3), 2, skips) for skips in (False, True))
    assert reconstruction_error([replace(skipping, decoder=plain.decoder)]) > 0.1
    assert frames([skipping])[0].shape[1] == 2 * frames([plain])[0].shape[1]


def test_a_channels_hyperplanes_are_the_shifts_in_equation_38():
    matrix = convolution_matrix(torch.tensor([1.0, 2.0]).view(1, 2, 1), torch.eye(3))
    assert matrix.T.tolist() == [[1, 2, 0], [0, 1, 2], [2, 0, 1]]


@given(st.booleans(), st.integers(0, 99))
def test_with_relus_the_input_chooses_the_frames(skips, seed):
    layers, z = framelet_layers(4, (1, 2, 4, 8), 2, skips, seed=seed), signal(4, seed)
    analysis, synthesis = frames(layers, z)
    torch.testing.assert_close(synthesis @ analysis.T @ z, apply(layers, z, relu=True))


@pytest.mark.parametrize("skips", [False, True])
def test_the_decoder_picks_a_subset_of_its_frame_and_skips_enlarge_it(skips):
    (outer, inner), z = framelet_layers(6, (1, 2, 4), 2, skips), signal(6)
    coefficients = apply([inner], (outer.encoder.T @ z).relu(), relu=True)
    frame = outer.chosen_frame(coefficients)
    assert 0 < frame[:, :12].any(0).sum() < 12
    assert frame.shape[1] == (24 if skips else 12)
    output = frame @ torch.cat([coefficients, (outer.skip_encoder.T @ z).relu()])
    torch.testing.assert_close(output, apply([outer, inner], z, relu=True))


def test_too_few_filters_are_refused():
    with pytest.raises(UnfoldrError, match="at least 6 channels"):
        framelet_layers(8, (2, 5), 3, skips=False)
