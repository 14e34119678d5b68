import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.masks import MaskSpec, make_mask
from unfoldr.mri.data.sampling import box_shape


@given(st.integers(30, 99), st.integers(2, 7), st.integers(0, 24))
def test_lines_are_counted_from_the_centre(size, stride, acs):
    start = size // 2 - acs // 2
    expected = {*range(size // 2 % stride, size, stride), *range(start, start + acs)}
    mask = make_mask("line", (size, 5), stride, acs)
    assert mask.all(1).nonzero().flatten().tolist() == sorted(expected)
    assert mask.sum() == 5 * len(expected)


@pytest.mark.parametrize(
    ("kind", "shape", "accel", "acs", "net"),
    [
        ("line", (368, 8), 4, 29, 3.23),
        ("line", (368, 8), 4, 30, 3.20),
        ("grid", (320, 320), "3x3", 36, 8.13),
        (None, (320, 320), "4X4", 36, 13.45),
    ],
)
def test_the_net_rate_counts_the_centre(kind, shape, accel, acs, net):
    sampling = Cartesian.of(make_mask(kind, shape, accel, acs))
    assert sampling.acceleration == pytest.approx(net, abs=0.005)
    assert box_shape(sampling.calibration)[0] in (acs, acs + 1, acs + 2)


@pytest.mark.parametrize("kind", ["random", "equispaced"])
@pytest.mark.parametrize(("rate", "centre"), [(4, 29), (8, 15)])
def test_fastmris_masks_have_its_centre_and_rate(kind, rate, centre):
    masks = torch.stack([make_mask(kind, (368, 1), rate, seed=seed) for seed in range(40)])
    assert masks[:, (368 - centre + 1) // 2 :][:, :centre].all()
    assert 1 / masks.float().mean() == pytest.approx(rate, rel=0.03)


def test_a_poisson_disc_reaches_its_rate_and_keeps_its_distance():
    mask = make_mask("poisson", (96, 80), 8, 12)
    assert 1 / mask.float().mean() == pytest.approx(8, rel=0.02)
    assert mask[42:54, 34:46].all()
    outer = np.argwhere(mask[:20].numpy())
    assert KDTree(outer).query(outer, 2)[0][:, 1].min() >= 2


def test_random_masks_follow_the_files_name():
    first, again, other = (MaskSpec("random").make((256, 1), name) for name in "aab")
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("kind", ["line", "grid", "random", "equispaced", "poisson"])
def test_a_rate_of_one_keeps_everything(kind):
    assert make_mask(kind, (20, 30), 1).all()


@pytest.mark.parametrize(
    ("kind", "accel", "acs", "cause"),
    [
        ("random", 8, 24, "whole budget"),
        ("poisson", 8, 60, "whole budget"),
        ("line", 4, 128, "whole budget"),
        ("line", 2.5, 8, "stride of 2.5"),
        ("line", "3x3", 8, "one rate"),
        ("line", "nan", 8, "no acceleration"),
        ("line", 0, 8, "no acceleration"),
        ("line", 4, -1, "negative"),
        ("spiral", 4, 8, "no mask"),
    ],
)
def test_impossible_masks_are_refused(kind, accel, acs, cause):
    with pytest.raises(UnfoldrError, match=cause):
        make_mask(kind, (128, 128), accel, acs)


@given(st.integers(24, 99), st.integers(2, 12), st.integers(0, 40))
def test_an_interleaved_mask_gives_every_line_one_turn(height, stride, first):
    spec = MaskSpec("interleaved", stride, acs=0)
    turns = sum(spec.make((height, 3), frame=first + at).int() for at in range(stride))
    assert (turns == 1).all()


@pytest.mark.parametrize(("shift", "step"), [(None, 3), (1, 1), (-2, -2)])
def test_an_interleaved_mask_moves_by_its_shift_around_a_fixed_centre(shift, step):
    line = np.arange(50) - 25
    for frame in range(10):
        wanted = ((line - step * frame) % 8 == 0) | np.isin(line, [-2, -1, 0, 1])
        assert (
            MaskSpec("interleaved", 8, shift=shift).make((50, 2), frame=frame)[:, 0].numpy()
            == wanted
        ).all()


def test_a_random_kt_mask_has_its_rate_in_each_frame_and_other_lines_in_the_next():
    masks = [MaskSpec("kt-random", 8).make((192, 2), "a", frame)[:, 0] for frame in range(60)]
    assert {int(mask.sum()) for mask in masks} == {24}
    assert len({tuple(mask.tolist()) for mask in masks}) == 60
    often = np.mean(masks, 0)
    assert (often[94:98] == 1).all()
    assert often[70:90].mean() > 2 * often[:20].mean() > 0
