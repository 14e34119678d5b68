from fractions import Fraction

import av
import numpy as np
import pytest

from unfoldr.errors import UnfoldrError
from unfoldr.io.sequences.playback import Playback
from unfoldr.io.sequences.video import ENCODERS, read_frames, survey, write_video


def ramps(*shape):
    t, y, x = np.indices(shape[:3])
    grey = (20 + 3 * t + y + 2 * x).astype(np.uint8)
    return np.stack([grey, grey // 2, 255 - grey], -1) if len(shape) == 4 else grey


@pytest.mark.parametrize("suffix", ENCODERS)
@pytest.mark.parametrize("shape", [(5, 32, 48), (5, 33, 47, 3)])
def test_what_is_written_is_read_back(tmp_path, suffix, shape):
    path, frames = tmp_path / f"clip{suffix.upper()}", ramps(*shape)
    write_video(path, frames, Fraction(10))
    video = survey(path)
    assert (video.shape, video.playback) == (shape, Playback(10))
    error = np.abs(np.stack(list(read_frames(path, colour=len(shape) == 4))) - frames.astype(int))
    assert error.mean() <= {".mkv": 0, ".avi": 0, ".gif": 20}.get(suffix, 2)


def encode(path, codec, options=None):
    with av.open(str(path), "w", options=options) as container:
        layout = "gray" if codec == "gif" else "yuv420p"
        stream = container.add_stream(codec, 25, width=48, height=32, pix_fmt=layout)
        for pixels in np.random.default_rng(0).integers(256, size=(40, 32, 48), dtype=np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
        container.mux(stream.encode())


@pytest.mark.parametrize("share", [0, 0.3, 0.6, 0.9])
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("index-last.mp4", "libx264", None),
        ("index-first.mp4", "libx264", {"movflags": "faststart"}),
        ("clip.mkv", "ffv1", None),
        ("clip.avi", "mpeg4", None),
        ("clip.gif", "gif", None),
        ("clip.y4m", "rawvideo", None),
    ],
)
def test_a_cut_off_video_is_refused(tmp_path, name, codec, options, share):
    path = tmp_path / name
    encode(path, codec, options)
    assert survey(path).shape == (40, 32, 48)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UnfoldrError, match="cut off"):
        survey(path)


def test_a_real_clip_has_its_known_form(data):
    video = survey(data / "sequences" / "carphone_pristine.mp4")
    assert video.shape == (120, 144, 176, 3)
    assert video.playback == Playback(Fraction(30000, 1001), aspect=Fraction(128, 117))
