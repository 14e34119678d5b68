from fractions import Fraction
from pathlib import Path

import numpy as np

import unfoldr
from unfoldr.io.sequences.playback import Playback
from unfoldr.io.sequences.video import survey

STORED = Path(__file__).parent / "version2"


def test_stored_measurements_give_their_frames_at_their_times(tmp_path):
    wanted = np.load(STORED / "video-recovered.npy")
    np.testing.assert_allclose(unfoldr.recover(STORED / "video.npz"), wanted, atol=1e-3)
    unfoldr.recover(STORED / "video.npz", tmp_path / "a.mp4")
    assert survey(tmp_path / "a.mp4").playback == Playback(5, (0, 0.04, 0.5, 0.6), Fraction(4, 3))
