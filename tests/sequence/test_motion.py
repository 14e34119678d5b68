import numpy as np
import pytest
import scipy.ndimage
import torch

from unfoldr.sequence.blocks import BlockSensing, cycling_dct
from unfoldr.sequence.motion import estimate_flow, warp


@pytest.mark.parametrize("shift", [(0.0, 0.0), (0.4, -1.3), (-5.0, 3.5)])
def test_a_shift_is_found_from_the_measurements(shift):
    noise = np.random.default_rng(0).normal(size=(96, 96))
    scene = sum(scipy.ndimage.gaussian_filter(noise, s, mode="wrap") * s / 4 for s in (2, 8))
    moved = scipy.ndimage.shift(scene, shift, mode="grid-wrap")
    last, now = (torch.tensor(picture).float()[None, None] for picture in (scene, moved))
    sensing = BlockSensing(cycling_dct((16, 16), 64, 8)[3], (16, 16))
    flow = estimate_flow(last, sensing.adjoint(sensing.forward(now)), sensing)
    found = flow[0, :, 2:-2, 2:-2].flatten(1).median(1).values
    np.testing.assert_allclose(found, (-shift[1], -shift[0]), atol=0.1)
    assert (warp(last, flow) - now)[..., 16:-16, 16:-16].std() < 0.1 * now.std()
