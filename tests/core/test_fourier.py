import numpy as np
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import ndimage

from tests.simulated import centred_ifft
from unfoldr.core.filters import blur, box_mean
from unfoldr.core.fourier import fft, ifft, resize

sides = st.integers(1, 40)


@given(sides, sides)
@example(63, 65)
@example(48, 30)
@example(30, 48)
def test_the_transform_is_numpys_centred_one(height, width):
    torch.manual_seed(0)
    samples = torch.randn(2, height, width, dtype=torch.complex128)
    np.testing.assert_allclose(ifft(samples), centred_ifft(samples), atol=1e-12)
    torch.testing.assert_close(fft(ifft(samples)), samples)


@given(sides, sides)
def test_resizing_keeps_the_centre(old, new):
    values = torch.zeros(old)
    values[old // 2] = 1
    assert resize(values, [new]).nonzero().tolist() == [[new // 2]]


def test_filters_match_scipys_away_from_the_border():
    picture = np.random.default_rng(0).random((40, 50))
    inner = np.s_[12:-12, 12:-12]
    ours = blur(torch.from_numpy(picture), 2.0), box_mean(torch.from_numpy(picture), 7)
    theirs = ndimage.gaussian_filter(picture, 2.0), ndimage.uniform_filter(picture, 7)
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got[inner], expected[inner], atol=1e-4)
