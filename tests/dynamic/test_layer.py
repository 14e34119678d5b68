import torch
from hypothesis import given
from hypothesis import strategies as st

from unfoldr.dynamic.layer import L1L1Layer, to_cells, to_images


@given(st.integers(1, 13), st.integers(1, 13))
def test_cells_hold_any_image(height, width):
    images = torch.randn(2, 1, 2, height, width)
    assert to_images(to_cells(images), images.shape).equal(images)


def test_the_dictionary_starts_as_a_tight_frame():
    layer, cells = L1L1Layer(2, 8, causal=True), torch.randn(1, 1, 8, 8, 8)
    found = layer.dictionary(layer.analysis(cells))
    torch.testing.assert_close(found[:, :, 1:-1, 1:-1], cells[:, :, 1:-1, 1:-1])
