"""How soon the command answers: a mistake, ``info`` on each kind of file, and ``recon``.

python -m benchmarks.startup

Each is the best of three whole processes. The processor time includes that of the process which
reads HDF5 and MATLAB files first, and which starts beside the command's own imports.
"""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.common import DATA, UNFOLDR
from unfoldr.report.tables import text_table

_COMMANDS = (
    "recon scans/head8.npy -o {out} --method none",
    "info scans/head8.npy",
    "info scanner-files/ve11_gre_2ch.dat",
    "info scanner-files/skyra_prospective_r3.h5",
    "info scanner-files/matlab_v5_motion_4ch.mat",
    "info echoes/pulseq_bipolar_echoes.dat --trajectory echoes/pulseq_bipolar_echoes.seq",
    "info trajectories/radial_pulseq_4ch.dat --trajectory trajectories/radial_pulseq_4ch.seq",
    "info trajectories/radial_heart_12ch.mat",
    "info trajectories/spiral_20ch.mat --trajectory trajectories/spiral_20ch_trajectory.npy",
    "info trajectories/lungs_3d.npy --trajectory trajectories/lungs_3d_trajectory.npy",
    "recon more-scans/small16.npy -o {out}",  # It is fully sampled, so this is all start-up.
    "recon scanner-files/skyra_prospective_r3.h5 -o {out}",
)


def _seconds(command: list[str]) -> tuple[float, float]:
    start, before = time.perf_counter(), os.times()
    subprocess.run(command, cwd=DATA, capture_output=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        commands = {"import torch": [sys.executable, "-c", "import torch, os; os._exit(0)"]}
        for line in _COMMANDS:
            words = [word.format(out=f"{folder}/image.npy") for word in line.split()]
            commands[" ".join(words[:2])] = [*UNFOLDR, *words]
        rows = [
            [name, *(f"{min(each):.2f}" for each in zip(*map(_seconds, [run] * 3), strict=True))]
            for name, run in commands.items()
        ]
    print(text_table(["Command", "Seconds", "Processor time"], rows))
