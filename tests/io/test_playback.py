"""Video that goes through `measure` and `recover` is shown as FFmpeg shows the original."""

import json
import shutil
import struct
import subprocess
from fractions import Fraction
from itertools import accumulate, product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence

import unfoldr
from unfoldr.io.sequences.playback import Playback
from unfoldr.io.sequences.video import ENCODERS, read_frames, survey, write_video

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs Debian's ffmpeg")

SOURCE = "-f lavfi -i testsrc=size=48x32:rate=25 -frames:v 8 -pix_fmt yuv420p"
TIMES = [0, 0.04, 0.08, 0.12, 0.84, 1.0, 2.0, 2.96]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ffmpeg(arguments, program="ffmpeg"):
    done = subprocess.run([program, "-v", "error", *arguments.split()], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def probe(name):
    entries = "stream=width,height,sample_aspect_ratio:format=duration:packet=pts_time"
    found = json.loads(ffmpeg(f"-of json -show_entries {entries} {name}", "ffprobe"))
    (stream,) = found["streams"]
    aspect = Fraction(stream.get("sample_aspect_ratio", "1").replace(":", "/"))
    return {
        "starts": sorted(float(each["pts_time"]) for each in found["packets"]),
        "duration": float(found["format"]["duration"]),
        "shape": float(aspect * stream["width"] / stream["height"]),
        "width": stream["width"],
    }


def set_matrix(name, a, b, c, d):
    """The display matrix of an MP4 file's track."""
    data = bytearray(Path(name).read_bytes())
    values = [value << 16 for value in (a, b, 0, c, d, 0, 0, 0, 1 << 14)]
    struct.pack_into(">9i", data, data.index(b"tkhd") + 44, *values)
    Path(name).write_bytes(data)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """The measurements of a video with a variable rate, and pixels twice as wide as high."""
    folder = tmp_path_factory.mktemp("uneven")
    stamps = "+".join(f"eq(N\\,{n})*{round(25 * time)}" for n, time in enumerate(TIMES))
    ffmpeg(f"{SOURCE} -vf setpts={stamps},setsar=2 -vsync vfr {folder}/in.mkv")
    assert probe(folder / "in.mkv")["starts"] == TIMES
    unfoldr.measure(folder / "in.mkv", folder / "x.npz")
    return folder / "x.npz"


@pytest.mark.parametrize("suffix", ENCODERS)
def test_each_frame_keeps_its_time_and_its_shape(uneven, suffix):
    unfoldr.recover(uneven, f"out{suffix}")
    found = probe(f"out{suffix}")
    assert found["starts"] == pytest.approx(TIMES, abs=1e-3)
    assert found["duration"] == pytest.approx(3, abs=1e-3)
    assert found["shape"] == pytest.approx(3)
    assert found["width"] == (96 if suffix == ".gif" else 48)
    assert survey(Path(f"out{suffix}")).playback.times == pytest.approx([*TIMES, 3], abs=1e-3)


@pytest.mark.parametrize(("turned", "across", "down"), list(product([0, 1], [1, -1], [1, -1])))
def test_every_turn_and_mirror_is_applied(turned, across, down):
    ffmpeg(f"{SOURCE} -vf setsar=2 a.mp4")
    set_matrix("a.mp4", *((0, down, across, 0) if turned else (across, 0, 0, down)))
    ours = np.stack(list(read_frames(Path("a.mp4"))))
    theirs = np.frombuffer(ffmpeg("-i a.mp4 -f rawvideo -pix_fmt gray -"), np.uint8)
    assert ours.shape[1:] == ((48, 32) if turned else (32, 48))
    assert abs(ours.ravel() - theirs.astype(int)).max() <= 2
    assert survey(Path("a.mp4")).playback.aspect == (0.5 if turned else 2)


@pytest.mark.parametrize(
    "commands",
    [
        [f"{SOURCE} -c:v libx264 a.avi"],
        [f"{SOURCE} a.mp4", "-i a.mp4 -c copy a.avi"],
        [f"{SOURCE} -bf 0 a.mkv", "-i a.mkv -c copy -bsf:v h264_mp4toannexb -r 600 a.avi"],
        [f"{SOURCE} -c:v libx264 -seekable 0 a.avi"],
    ],
    ids=["encoded", "copied", "with empty places", "piped"],
)
def test_h264_in_avi_is_whole_and_keeps_its_pace(commands):
    for command in commands:
        ffmpeg(command)
    video = survey(Path("a.avi"))
    assert video.shape == (8, 32, 48, 3)
    assert video.playback.rate == pytest.approx(25, rel=0.01)


def test_a_high_speed_video_is_not_taken_for_cut_off():
    ffmpeg(f"{SOURCE.replace('rate=25', 'rate=7000')} a.mp4")
    assert survey(Path("a.mp4")).playback == Playback(7000)


def test_a_gif_of_a_fast_video_keeps_its_pace(run):
    write_video(Path("in.mp4"), np.zeros((60, 16, 16), np.uint8), Fraction(120))
    run("measure", "in.mp4", "-o", "x.npz")
    assert "50 frames a second" in run("recover", "x.npz", "-o", "out.gif").err
    assert probe("out.gif")["duration"] == pytest.approx(0.5, abs=0.021)


def test_a_gif_shows_each_frame_at_its_time_or_not_at_all():
    @given(st.lists(st.floats(0.001, 0.1), min_size=1, max_size=12))
    def check(lengths):
        times = tuple(accumulate(lengths, initial=0))
        frames = (np.full((8, 8), number, np.uint8) for number in range(len(lengths)))
        write_video(Path("a.gif"), frames, Playback(times=times), "comment")
        now = 0
        with Image.open("a.gif") as film:
            for frame in ImageSequence.Iterator(film):
                assert times[frame.convert("L").getpixel((0, 0))] == pytest.approx(now, abs=0.006)
                assert frame.info["duration"] >= 20
                now += frame.info["duration"] / 1000
        assert now == pytest.approx(times[-1], abs=0.026)

    check()


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("rate", [Fraction(30000, 1001), Fraction(120), Fraction(1, 5)])
def test_a_constant_rate_stays_one(suffix, rate):
    write_video(Path(f"a{suffix}"), np.zeros((9, 16, 16), np.uint8), rate)
    assert survey(Path(f"a{suffix}")).playback == Playback(rate)
