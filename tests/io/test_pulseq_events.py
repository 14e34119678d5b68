"""Our reading of a ``.seq`` file, against PyPulseq's and against areas worked out by hand."""

import warnings

import numpy as np
import pypulseq as pp
import pytest

from unfoldr import UnfoldrError
from unfoldr.io.raw.pulseq.playback import played
from unfoldr.io.trajectories import read_trajectory

OLD = """[VERSION]
major 1
minor 2
revision 0

[BLOCKS]
1 0 1 0 0 0 0
2 1 0 1 0 0 0
3 0 0 0 2 0 1

[RF]
1 2500 1 2 20 0 0

[GRADIENTS]
2 1000 3 0

[TRAP]
1 5000 100 200 100 0

[ADC]
1 2 10000 10 0 0

[DELAYS]
1 1000

[SHAPES]

shape_id 1
num_samples 100
1
0
0
97

shape_id 2
num_samples 100
0
0
98

shape_id 3
num_samples 4
1
0
0
1
"""


def k_of(playback):
    adcs = playback.adcs
    steps = np.arange(adcs["samples"][0]) + 0.5
    return playback.k(adcs["start"][:, None] + adcs["dwell"][:, None] * steps)


def as_pypulseq_reads(path):
    sequence = pp.Sequence()
    with warnings.catch_warnings(action="ignore"):
        sequence.read(str(path), detect_rf_use=True)
        return sequence.calculate_kspace()[0].T


@pytest.mark.parametrize("old", [False, True])
def test_shapes_that_run_through_blocks_have_pypulseqs_k(tmp_path, old):
    sequence, turns = pp.Sequence(), np.linspace(0, 1, 200)
    wave = 5e4 * turns * np.exp(7j * turns)
    sequence.add_block(pp.make_sinc_pulse(0.5, duration=1e-3, delay=1e-4, use="excitation"))
    sequence.add_block(pp.make_trapezoid("z", area=50, duration=1e-3, delay=2e-4))
    sequence.add_block(pp.make_block_pulse(np.pi, duration=5e-4, use="refocusing"))
    ends = {"x": wave.real, "y": wave.imag}
    spiral = [pp.make_arbitrary_grad(axis, values, first=0) for axis, values in ends.items()]
    sequence.add_block(*spiral, pp.make_adc(64, dwell=3e-5, delay=2e-5))
    corners = [0, 1e-3, 2e-3]
    sequence.add_block(
        *(pp.make_extended_trapezoid(g.channel, [g.last, 1e4, 0], times=corners) for g in spiral),
        pp.make_adc(64, dwell=3e-5),
    )
    sequence.write(str(path := tmp_path / "spiral.seq"), v141_compat=old)
    np.testing.assert_allclose(k_of(played(path)).reshape(-1, 3), as_pypulseq_reads(path), 0, 1e-4)


def test_an_old_files_blocks_last_as_long_as_their_events(tmp_path):
    (path := tmp_path / "old.seq").write_text(OLD)
    playback = played(path)
    np.testing.assert_allclose(playback.starts, [0, 120e-6, 1120e-6])
    np.testing.assert_allclose(playback.pulses[["time", "flip"]].tolist(), [(70e-6, 89.1)])
    np.testing.assert_allclose(k_of(playback), [[[1.5, 0.0125, 0], [1.5, 0.0225, 0]]], 0, 1e-9)


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [("\n97\n", "\n9700000000000\n"), ("s 4", "s 4000000000"), ("0 2 0", "0 7 0")],
)
def test_damage_is_refused_before_anything_is_allocated(tmp_path, sound, damaged):
    (path := tmp_path / "old.seq").write_text(OLD.replace(sound, damaged))
    with pytest.raises(UnfoldrError, match="damaged"):
        read_trajectory(path)
