import numpy as np
import pytest
import scipy.fft
import torch
from hypothesis import given
from hypothesis import strategies as st

from unfoldr.sequence.blocks import cycling_dct, from_blocks, to_blocks
from unfoldr.sequence.dictionaries import dct

sides = st.integers(1, 12)


@given(sides, sides, st.tuples(sides, sides))
def test_blocks_tile_the_frame_and_repeat_its_edges(height, width, block):
    frame = torch.rand(height, width)
    blocks = to_blocks(frame, block)
    padded = np.pad(frame.numpy(), [(0, -height % block[0]), (0, -width % block[1])], "edge")
    np.testing.assert_array_equal(from_blocks(blocks, block), padded)
    np.testing.assert_array_equal(blocks[0, -1], padded[: block[0], -block[1] :].ravel())


def test_the_dct_is_scipy_s():
    block = torch.rand(4, 6)
    expected = scipy.fft.dctn(block.numpy(), norm="ortho").ravel()
    np.testing.assert_allclose(block.flatten() @ dct((4, 6)), expected, atol=1e-5)


@given(st.integers(1, 64), st.integers(1, 9))
def test_each_phase_measures_distinct_terms(measured, phases):
    matrices = cycling_dct((8, 8), measured, phases)
    expected = torch.eye(measured).expand(phases, -1, -1)
    torch.testing.assert_close(matrices @ matrices.mT, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("phases", "terms"), [(1, 64), (8, 160)])
def test_a_cycle_covers_the_lowest_terms(phases, terms):
    counts = (cycling_dct((16, 16), 64, phases) @ dct((16, 16))).sum((0, 1)).round()
    frequency = (torch.arange(16)[:, None] + torch.arange(16)).flatten()
    assert counts.count_nonzero() == terms
    assert frequency[counts > 0].max() <= frequency[counts == 0].min()
