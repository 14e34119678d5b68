"""What every method for a series must do."""

import numpy as np
import pytest
import torch

from tests.simulated import beating, film, interleaved, picture_of
from unfoldr import KSpace, MaskSpec, UnfoldrError, choose
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.core.metrics import psnr
from unfoldr.mri.data.layout import interleaved as is_interleaved
from unfoldr.mri.simulation.variation import folded_over


@pytest.fixture(scope="module", params=["auto", "streaming", "l1-l1"])
def method(request):
    return choose(request.param)


def lead(method, series, frames, since=4):
    """The dB over view sharing, once that has seen every line."""
    truth = picture_of(series)[since:]
    ours, shared = (film(each, frames)[since:] for each in (method, choose("view-sharing")))
    return psnr(truth, ours) - psnr(truth, shared)


def test_view_sharing_takes_each_line_from_the_last_frame_that_has_it():
    frames = interleaved(beating())
    *_, last = choose("view-sharing").series(frames)
    for line in range(64):
        donor = [frame for frame in frames if frame.mask[line, 0]][-1]
        assert last.kspace[:, line].equal(donor.samples[:, line])


@pytest.mark.parametrize("shape", [(64, 48), (49, 35)])
def test_any_matrix_beats_view_sharing(method, shape):
    assert lead(method, beating(shape=shape), interleaved(beating(shape=shape))) > 3


def test_measured_samples_are_kept(method):
    frames = interleaved(beating(5))
    for frame, result in zip(frames, method.series(frames), strict=True):
        assert (result.kspace * frame.mask).equal(frame.samples)


def test_no_frame_needs_a_centre_of_its_own(method):
    assert lead(method, beating(), interleaved(beating(), acs=0)) > 3


def test_random_lines_and_points_serve_too(method):
    torch.manual_seed(0)
    lines = [MaskSpec("kt-random", 3, 6).make((64, 48), frame=at) for at in range(12)]
    points = (torch.rand(12, 64, 48) < 0.2) | MaskSpec("grid", 99, 8).make((64, 48))
    for masks in (lines, points):
        assert lead(method, beating(), list(map(KSpace.of, beating(), masks))) > 3


def test_lines_may_be_skipped_along_either_axis(method):
    frames = interleaved(beating())
    truth, turned = picture_of(beating()), film(method, list(map(KSpace.transposed, frames))).mT
    scores = [psnr(truth[4:], each[4:]) for each in (turned, film(method, frames))]
    assert scores[0] == pytest.approx(scores[1], abs=1)  # The noise estimates differ.


@pytest.mark.parametrize("scale", [1e-12, 1e9])
def test_the_pictures_scale_with_the_samples(method, scale):
    plain, scaled = (film(method, interleaved(beating(5) * by)) for by in (1, scale))
    assert psnr(plain, scaled / scale) > 45


def test_padding_and_empty_frames_stay_empty(method):
    frames = [KSpace.of(resize(frame.samples, (96, 48))) for frame in interleaved(beating(6))]
    frames[4] = KSpace.of(0 * frames[4].samples)
    filled = torch.stack([result.kspace for result in method.series(frames)])
    assert not filled[4].any()
    assert not filled[:, :, :16].any()
    assert (filled[5, :, 16:80] != 0).all()


def test_fold_over_is_recovered(method):
    series = folded_over(beating(coils=8), 48)
    assert lead(method, series, interleaved(series)) > 2


def test_a_fully_sampled_series_is_its_plain_transform(method):
    found = film(method, list(map(KSpace.of, beating(3))))
    np.testing.assert_allclose(found, picture_of(beating(3)), atol=1e-5)


@pytest.mark.parametrize("name", ["grappa", "sense", "l1-wavelet"])
def test_methods_for_slices_calibrate_on_the_time_average(name):
    truth, frames = picture_of(beating()), interleaved(beating(), 2, acs=0)
    assert (
        psnr(truth, film(choose(name), frames))
        > psnr(truth, film(choose("zero-filled"), frames)) + 10
    )


def test_a_series_with_no_centre_at_all_is_refused():
    with pytest.raises(UnfoldrError, match="no calibration"):
        film(choose(), interleaved(beating(2), 8, acs=0))


def test_a_spot_in_a_single_frame_keeps_half_its_contrast_and_stays_in_its_frame():
    images = ifft(beating(coils=8))
    images[6, :, 44:48, 28:32] *= 1.5
    plain, spotted = beating(coils=8), fft(images)
    seen = film(choose(), interleaved(spotted, 8)) - film(choose(), interleaved(plain, 8))
    true = picture_of(spotted) - picture_of(plain)
    kept = seen[:, 44:48, 28:32].sum((1, 2)) / true[6, 44:48, 28:32].sum()
    assert kept[6] > 0.5
    assert kept[[5, 7]].abs().max() < 0.2


def test_what_the_coil_maps_miss_is_kept(method):
    """One coil alone sees a small, still object, which no smooth map can express."""
    images = ifft(beating(20, 4, (48, 32)))
    images[:, 0, 4:6, 3:5] += 0.5
    *_, last = method.series(interleaved(fft(images)))
    assert last.coil_images()[0, 4:6, 3:5].real.mean() == pytest.approx(0.5, abs=0.1)


def test_frames_that_could_stand_alone_are_no_worse_for_their_company():
    truth, frames = picture_of(beating(4)), interleaved(beating(4), 3, 16)
    alone = torch.stack([choose()(frame).magnitude() for frame in frames])
    assert psnr(truth, film(choose(model="cine"), frames)) > psnr(truth, alone)


def test_stray_zeros_and_an_empty_frame_do_not_confuse_the_kind_of_series():
    torch.manual_seed(0)
    assert not is_interleaved([KSpace.of(each, torch.rand(64, 48) > 0.01) for each in beating()])
    frames = interleaved(beating())
    frames[6] = KSpace.of(0 * frames[6].samples)
    assert is_interleaved(frames)


def test_a_long_series_is_solved_in_windows_that_leave_no_seam(monkeypatch):
    series = beating(40, 4, (48, 32))
    truth, whole = picture_of(series), film(choose(), interleaved(series))
    monkeypatch.setattr("unfoldr.dynamic.offline._WINDOW_PIXELS", 1)
    pieces = film(choose(), interleaved(series))
    assert not pieces.equal(whole)
    assert min(psnr(a, b) - psnr(a, c) for a, b, c in zip(truth, pieces, whole, strict=True)) > -1


def test_the_uncertainty_has_the_size_of_the_error():
    results = list(choose(uncertainty=True).series(interleaved(beating(8))))
    error = torch.stack([result.magnitude() for result in results]) - picture_of(beating(8))
    assert 0.5 < torch.stack([result.uncertainty for result in results]).norm() / error.norm() < 2


def test_auto_recovers_the_side_that_a_partial_fourier_series_lacks():
    series = beating(6)
    measured = torch.arange(48) >= 15
    frames = [KSpace.of(frame.samples * measured) for frame in interleaved(series)]
    recovered = psnr(picture_of(series), film(choose(), frames))
    assert recovered > psnr(picture_of(series), picture_of(series * measured)) + 1


def test_frames_in_clips_give_what_all_at_once_give(monkeypatch):
    frames = interleaved(beating(5))
    whole = film(choose(), frames)
    monkeypatch.setattr("unfoldr.dynamic.layer._CACHED", 1)
    torch.testing.assert_close(film(choose(), frames), whole, atol=0.01, rtol=0)
