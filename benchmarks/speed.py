"""Seconds per slice for head8 at line4, ours beside the peers', in one run on the same cores.

python -m benchmarks.speed

The first rows are the median of three calls. The last is the whole command on 12 slices.
"""

import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.cases import Case
from benchmarks.common import UNFOLDR
from benchmarks.peers import bart_trials, pygrappa_trials
from unfoldr.pipeline.methods import choose
from unfoldr.report.tables import text_table

_SLICES = 12


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    kspace = Case("head8", "line4").kspace
    peers = {
        "BART": lambda: next(bart_trials(kspace, (2,), (0.002,))),
        "pygrappa": lambda: next(pygrappa_trials(kspace, (4, 1), (0.01,))),
    }
    times = {name: median(run().seconds for _ in range(3)) for name, run in peers.items()}
    for name in ("grappa", "sense", "l1-wavelet", "auto"):
        method = choose(name)
        times[name] = median(_seconds(lambda m=method: m(kspace).magnitude()) for _ in range(3))
    with tempfile.TemporaryDirectory() as folder:
        scan, image = Path(folder, "scan.npy"), Path(folder, "image.npy")
        np.save(scan, np.stack([kspace.samples.numpy()] * _SLICES))
        command = [*UNFOLDR, "recon", scan, "-o", image]
        whole = _seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    times[f"unfoldr recon, {_SLICES} slices, with start-up"] = whole / _SLICES
    rows = [[name, f"{value:.2f}", f"{value / times['BART']:.2f}"] for name, value in times.items()]
    print(text_table(["Method", "Seconds per slice", "Over BART's"], rows))


if __name__ == "__main__":
    main()
