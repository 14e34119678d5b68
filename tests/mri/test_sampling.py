import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unfoldr.core.fourier import resize
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.data.sampling import box_shape


@given(st.integers(0, 999))
def test_the_calibration_region_is_full_and_cannot_grow(seed):
    mask = np.random.default_rng(seed).random((15, 18)) < 0.85
    mask[7, 9] = True
    rows, columns = Cartesian.of(torch.from_numpy(mask)).calibration
    assert mask[rows, columns].all()
    for axis, side in itertools.product((0, 1), (0, 1)):
        edges = [[rows.start, rows.stop], [columns.start, columns.stop]]
        edges[axis][side] += 2 * side - 1
        inside = 0 <= edges[axis][side] <= mask.shape[axis]
        assert not (inside and mask[slice(*edges[0]), slice(*edges[1])].all())


def test_a_grids_centre_is_found_beside_its_lattice():
    assert box_shape(Cartesian.of(make_mask("grid", (64, 64), 2, 17)).calibration) == (17, 17)


def test_padding_is_not_undersampling():
    mask = make_mask("line", (65, 40), 4, 12)
    padded = Cartesian.of(resize(mask, (128, 64)))
    assert padded.acceleration == pytest.approx(65 * 40 / int(mask.sum()))
    assert padded.missing.sum() == (~mask).sum()


def test_partial_fourier_is_fully_sampled():
    mask = torch.ones(64, 32, dtype=torch.bool)
    mask[:16] = False
    assert Cartesian.of(mask).acceleration == 1


@given(st.integers(2, 8), st.integers(0, 7))
def test_the_ends_of_a_lattice_are_missing_not_padding(stride, offset):
    mask = (torch.arange(50) % stride == offset % stride)[:, None].expand(50, 4)
    assert (Cartesian.of(mask).missing == ~mask.numpy()).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e60])
def test_samples_must_be_finite(bad):
    with pytest.raises(UnfoldrError, match="NaN or infinite"):
        KSpace.of(np.full((2, 8, 8), bad, complex))
