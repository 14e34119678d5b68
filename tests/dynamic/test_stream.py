import gc

import numpy as np
import pytest
import torch

from tests.simulated import beating, film, interleaved, picture_of
from unfoldr import KSpace, Stream, UnfoldrError, choose
from unfoldr.core.metrics import psnr

SERIES = beating(20, 4, (48, 32))
FRAMES = interleaved(SERIES)


@pytest.mark.parametrize("first_changed", [1, 5, 8, 16])
def test_no_picture_depends_on_a_later_frame(first_changed):
    changed = SERIES.clone()
    changed[first_changed:] = 3 * SERIES[first_changed:].flip(1, 2)
    plain, other = (film(choose("streaming"), interleaved(each)) for each in (SERIES, changed))
    assert other[:first_changed].equal(plain[:first_changed])
    assert not other[first_changed].equal(plain[first_changed])


def test_frames_go_in_one_by_one_and_come_back_in_kind():
    stream, buffer = Stream(), np.empty(SERIES.shape[1:], np.complex128)
    for frame, wanted in zip(FRAMES[:5], film(choose("streaming"), FRAMES[:5]), strict=True):
        buffer[:] = frame.samples.numpy()
        picture = stream(buffer)
        assert isinstance(picture, np.ndarray)
        np.testing.assert_allclose(picture, wanted, atol=1e-4)
    assert isinstance(stream(FRAMES[5].samples), torch.Tensor)
    assert stream(FRAMES[6]).kspace.shape == SERIES.shape[1:]


def held_bytes():
    gc.collect()
    tensors = (each for each in gc.get_objects() if type(each) is torch.Tensor)
    return sum(tensor.untyped_storage().nbytes() for tensor in tensors if not tensor.is_sparse_csr)


def test_a_long_stream_neither_grows_nor_drifts():
    series = beating(12, 4, (48, 32))
    stream, frames, truth, scores, held = Stream(), interleaved(series), picture_of(series), [], []
    for _ in range(9):
        scores.append(psnr(truth, torch.stack([stream(frame.samples) for frame in frames])))
        held.append(held_bytes())
    assert held[-1] <= held[2]
    assert min(scores[3:]) > scores[2] - 1


def test_the_floor_follows_a_change_of_mask_at_once():
    frames = [*FRAMES[:17], KSpace.of(SERIES[17]), FRAMES[18], KSpace.of(SERIES[19]), FRAMES[18]]
    floors = [float(result.floor.mean()) for result in map(Stream(), frames)]
    *_, before, first, between, second, after = floors
    assert first == second == 0
    assert [between, after] == pytest.approx([before, before], rel=0.3)


def test_a_reference_scan_improves_the_first_frame():
    truth, centre = picture_of(SERIES[0]), SERIES[0, :, 12:36]
    plain, helped = (Stream(reference=each)(FRAMES[0].samples) for each in (None, centre))
    assert psnr(truth, helped) > psnr(truth, plain) + 2


def test_a_frame_of_another_shape_is_refused_and_the_stream_goes_on():
    stream = Stream()
    stream(FRAMES[0])
    with pytest.raises(UnfoldrError, match="shape"):
        stream(FRAMES[1].samples[:3])
    assert stream(FRAMES[1]).magnitude().equal(film(choose("streaming"), FRAMES[:2])[1])


def test_a_model_that_looks_ahead_is_refused():
    with pytest.raises(UnfoldrError, match="not a model for streams"):
        Stream("cine")
