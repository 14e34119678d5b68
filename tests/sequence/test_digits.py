import numpy as np
import torch
from torch.nn import functional

from unfoldr.sequence.digits import moving_digits


def test_frames_are_bilinear_reductions_of_two_digits_on_a_canvas():
    digit = np.random.default_rng(0).integers(256, size=(1, 62, 62), dtype=np.uint8)
    picture = torch.tensor(digit[0]) / 255
    places = torch.stack(
        [functional.pad(picture, (x, 2 - x, y, 2 - y)) for y, x in np.ndindex(3, 3)]
    )
    canvases = torch.maximum(places[:, None], places[None])
    options = functional.interpolate(canvases, (16, 16), mode="bilinear").flatten(0, 1)
    for frame in moving_digits(digit, 5, 3, np.random.default_rng(1)).flatten(0, 1):
        assert (options - frame).abs().amax((1, 2)).min() < 1e-6


def test_digits_stay_inside_and_move_at_their_speed():
    squares = np.full((1, 28, 28), 255, np.uint8)
    frames = moving_digits(squares, 40, 50, np.random.default_rng(0))
    assert frames.sum((2, 3)).min() >= 49
    changed = frames.diff(dim=1).abs().sum((2, 3))
    assert 5 < changed.mean() < 2 * 2 * 7 * 0.9 * 2**0.5  # Two squares' front and back edges.
