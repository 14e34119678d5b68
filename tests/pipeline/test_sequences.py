import base64
import io
import json
import re
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

import unfoldr
from unfoldr.io.sequences import signals
from unfoldr.io.sequences.playback import Playback
from unfoldr.io.sequences.video import read_frames, survey, write_video
from unfoldr.pipeline.demo import demo_video
from unfoldr.pipeline.video.evaluate import evaluate_sequences
from unfoldr.sequence.synthetic import moving_scene

CLIP = moving_scene(12, 37, 50).numpy()
COLOUR = np.stack([CLIP, CLIP[:, ::-1], 1 - CLIP], axis=-1)


def psnr(truth, estimate):
    return peak_signal_noise_ratio(truth, estimate, data_range=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def measured(run):
    np.save("clip.npy", CLIP)
    run("measure", "clip.npy", "-o", "x.npz")
    with np.load("x.npz") as file:
        return dict(file)


@pytest.mark.parametrize(
    "clip",
    [CLIP, CLIP[None], np.stack([CLIP, 1 - CLIP]), COLOUR, COLOUR[None], CLIP[:1, :5, :9]],
    ids=lambda clip: str(clip.shape),
)
def test_any_shape_comes_back(run, clip):
    np.save("clip.npy", clip)
    run("measure", "clip.npy", "-o", "x.npz")
    run("recover", "x.npz", "-o", "out.npy")
    result = np.load("out.npy")
    assert (result.shape, result.dtype) == (clip.shape, np.float32)
    assert psnr(clip, result) > 27


def test_measurements_are_a_linear_quarter_of_the_signal():
    a, b = CLIP[:, :32, :48], CLIP[::-1, 5:, 2:]
    x = unfoldr.measure(0.3 * a + 0.6 * b)
    assert (x.size, x.dtype) == (a.size // 4, np.float32)
    np.testing.assert_allclose(x, 0.3 * unfoldr.measure(a) + 0.6 * unfoldr.measure(b), atol=1e-5)


def test_the_size_of_the_pieces_changes_nothing(monkeypatch):
    def round_trip():
        clips = torch.tensor(np.stack([COLOUR, COLOUR[::-1]]))
        return unfoldr.recover(unfoldr.measure(clips), model="video")

    whole = round_trip()
    monkeypatch.setattr(signals, "_PIXELS_PER_PIECE", 5 * COLOUR[0].size)
    torch.testing.assert_close(round_trip(), whole, atol=1e-3, rtol=0)


def test_a_longer_clip_takes_no_more_memory(monkeypatch):
    monkeypatch.setattr(signals, "_PIXELS_PER_PIECE", 2**16)
    model, peaks = unfoldr.load_model("digits"), []
    for length in (2, 20):
        np.save("clip.npy", np.zeros((length, 256, 256), np.float32))
        tracemalloc.start()
        unfoldr.measure("clip.npy", "x.npz", model=model)
        unfoldr.recover("x.npz", "out.npy", model=model)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 2**20


@pytest.mark.parametrize("saved", [np.asfortranarray(CLIP), CLIP.astype(">f8")])
def test_order_and_precision_of_a_file_change_nothing(saved, measured):
    np.save("other.npy", saved)
    np.testing.assert_array_equal(unfoldr.measure("other.npy"), measured["measurements"])


@pytest.mark.parametrize("clip", [CLIP, COLOUR], ids=["grey", "colour"])
def test_video_in_gives_video_out(run, folder, clip):
    write_video(folder / "in.mkv", np.round(255 * clip).astype(np.uint8))
    run("measure", "in.mkv", "-o", "x.npz")
    run("recover", "x.npz", "-o", "out.MP4")
    assert survey(folder / "out.MP4") == survey(folder / "in.mkv")
    frames = np.stack(list(read_frames(folder / "out.MP4", colour=clip.ndim == 4)))
    assert psnr(clip, frames / np.float32(255)) > 26


def test_the_report_of_a_colour_video_shows_its_frames_as_a_player_does(run, folder):
    frames = np.round(255 * COLOUR).astype(np.uint8)
    for aspect in (2, 1):
        write_video(folder / "in.mkv", frames, Playback(aspect=Fraction(aspect)))
        run("eval", "in.mkv", "--report", "a.html")
        found = re.findall(r'base64,([^"]+)" alt="Original"', (folder / "a.html").read_text())
        first = np.asarray(Image.open(io.BytesIO(base64.b64decode(found[0]))))
        assert first.shape == (frames.shape[1], aspect * frames.shape[2], 3)
    np.testing.assert_array_equal(first, frames[0])


def test_a_bare_or_repacked_array_recovers_alike(run, refused, measured):
    np.save("bare.npy", measured["measurements"].astype(np.float64))
    np.savez_compressed("repacked.npz", **measured)
    assert "--model" in refused("recover", "bare.npy", "-o", "out.npy")
    run("recover", "bare.npy", "-o", "out.npy", "--model", "video")
    np.testing.assert_array_equal(np.load("out.npy")[:, :37, :50], unfoldr.recover("repacked.npz"))


def test_another_model_is_refused(refused, measured):
    assert "another model" in refused("recover", "x.npz", "-o", "out.npy", "--model", "digits")


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (CLIP[0], "shape"),
        (CLIP[None, None], "shape"),
        (CLIP[:0], "shape"),
        (CLIP[..., None], "channels"),
        (COLOUR[0], "channels"),
        (np.where(CLIP > 0.8, np.nan, CLIP), "NaN"),
        (255 * CLIP, "0..1"),
        (CLIP - 0.5, "0..1"),
        (1j * CLIP, "complex"),
    ],
)
def test_bad_signals_are_refused(refused, folder, array, cause):
    np.save("bad.npy", array)
    assert cause in refused("measure", "bad.npy", "-o", "new/x.npz")
    assert [path.name for path in folder.iterdir()] == ["bad.npy"]


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("measurements", lambda x: x[..., :60], "shape"),
        ("measurements", lambda x: x[1:], "shape"),
        ("measurements", lambda x: x * np.nan, "NaN"),
        ("measurements", lambda x: x * 255, "out of range"),
        ("format_version", lambda version: version + 1, "Upgrade"),
    ],
)
def test_bad_measurements_are_refused(refused, folder, measured, key, change, cause):
    np.savez("bad.npz", **measured | {key: change(measured[key])})
    assert cause in refused("recover", "bad.npz", "-o", "out.mp4")
    assert not (folder / "out.mp4").exists()


@pytest.mark.parametrize(("command", "name"), [("measure", "clip.npy"), ("recover", "x.npz")])
def test_files_are_guarded(refused, folder, measured, command, name):
    (link := folder / f"link.np{'z' if command == 'measure' else 'y'}").symlink_to(name)
    assert "also an input" in refused(command, name, "-o", link.name)
    assert ".np" in refused(command, name, "-o", "out.txt")
    (folder / name).write_bytes((folder / name).read_bytes()[:-500])
    assert "cut off" in refused(command, name, "-o", f"out{link.suffix}")


def test_video_gains_3_db_on_carphone_without_seams(data):
    frames = list(read_frames(data / "sequences" / "carphone_pristine.mp4"))[:30]
    clip = np.stack(frames) / np.float32(255)
    assert evaluate_sequences(clip).to_json()["results"][1]["gain"] > 3
    steps = np.abs(np.diff(unfoldr.recover(unfoldr.measure(clip), model="video") - clip))
    assert steps[..., 15::16].mean() < 1.25 * steps.mean()


def test_video_neither_drifts_nor_remembers_a_cut_scene():
    first, second = (moving_scene(16, 32, 48, seed) for seed in (1, 2))
    loop = torch.cat([first, first.flip(0)])
    curve = evaluate_sequences(torch.cat([*[loop] * 4, second])).clips[0].outcomes[1].curve
    fresh = evaluate_sequences(second).clips[0].outcomes[1].curve
    assert np.mean(curve[96:128]) > np.mean(curve[32:64]) - 0.1
    assert np.mean(curve[-12:]) > np.mean(fresh[-12:]) - 0.3


def test_digits_reaches_40_db_on_unseen_digits(data):
    scores = evaluate_sequences(data / "sequences" / "t10k-images-idx3-ubyte.gz").to_json()
    assert [row["method"] for row in scores["results"]] == ["64 lowest DCT terms", "digits"]
    assert scores["results"][1]["psnr"] > 40


def test_a_still_textured_scene_holds_its_quality(data):
    frame = next(read_frames(data / "sequences" / "carphone_pristine.mp4"))[40:88, 60:108]
    clip = np.broadcast_to(frame / np.float32(255), (96, 48, 48))
    result = unfoldr.recover(unfoldr.measure(clip), model="video")
    assert psnr(clip[-8:], result[-8:]) > psnr(clip[16:24], result[16:24]) - 0.1


def test_scores_are_those_of_the_recovered_frames(folder):
    np.save("<b>$x$.npy", COLOUR)
    scores = evaluate_sequences("<b>$x$.npy", ["video", "digits"], report="page.html")
    row = json.loads(json.dumps(scores.to_json(), allow_nan=False))["results"][1]
    result = unfoldr.recover(unfoldr.measure(COLOUR), model="video")[:, :37, :50]
    assert row["psnr"] == pytest.approx(psnr(COLOUR, result), abs=1e-3)
    np.testing.assert_allclose(row["psnr_per_frame"], list(map(psnr, COLOUR, result)), atol=1e-3)
    page = (folder / "page.html").read_text()
    assert "&lt;b&gt;$x$.npy" in page
    assert page.count("<figure>") == 4 * 7


def test_the_demo_beats_the_baseline(folder):
    assert demo_video(folder).clips[0].outcomes[1].gain > 2
    assert survey(folder / "video-recovered.mp4").shape == (40, 96, 128)
