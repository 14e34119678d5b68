"""Whole processes side by side, on the same cores: slices like head8 at line4, start-up included.

python -m benchmarks.speed

BART runs ``ecalib -m2 -r24`` and ``pics -e -S -l1 -i100`` for each slice.
"""

import re
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import Tensor

from benchmarks.cases import MASKS, Case
from benchmarks.common import UNFOLDR, measured
from benchmarks.peers import bart_trials, pygrappa_trials
from unfoldr import KSpace, choose
from unfoldr.core.devices import has_bfloat16
from unfoldr.core.fourier import fft, ifft
from unfoldr.core.metrics import psnr
from unfoldr.mri.data.kspace import root_sum_of_squares
from unfoldr.mri.simulation.simulator import Simulator
from unfoldr.report.tables import text_table

_HEAD = Case("head8", "line4")
_RUNS = (
    (1, 8, ("BART", "SigPy", "pygrappa", "grappa", "auto")),
    (12, 8, ("BART", "pygrappa", "grappa", "auto", "auto, uncertainty")),
    (120, 8, ("auto",)),
    (4, 32, ("BART", "grappa", "auto")),
)


def _slices(count: int, coils: int) -> Tensor:
    """head8, moved along its readout; or with other coils, simulated from its picture."""
    if coils == 8:
        images = ifft(_HEAD.full.samples)
        return torch.stack([fft(images.roll(at % 12, -1)) for at in range(count)])
    picture, rng = _HEAD.reference / _HEAD.reference.quantile(0.995), np.random.default_rng(0)
    return torch.stack([Simulator(coils, (256, 256), 0.01)(picture, rng) for _ in range(count)])


def _run(name: str, scan: Path) -> tuple[float, str, Tensor]:
    """The seconds, the peak megabytes if known, and the pictures."""
    if name == "BART":
        trials = [list(bart_trials(KSpace.of(each), (2,), (0.002,)))[-1] for each in np.load(scan)]
        pictures = torch.stack([trial.result.magnitude() for trial in trials])
        return sum(trial.seconds for trial in trials), "", pictures
    output, (method, _, option) = scan.with_name("out.npy"), name.partition(", ")
    command = [*UNFOLDR, "recon", scan, "-o", output, "--overwrite", "--method", method]
    command += ["--uncertainty", scan.with_name("error.npy")] * (option == "uncertainty")
    if name in ("SigPy", "pygrappa"):
        command = [sys.executable, "-m", "benchmarks.peer_programs", name.lower(), scan, output]
    cost = measured(command, UNFOLDR_PRECISION=option if option == "bfloat16" else "float32")
    return cost.seconds, f"{cost.megabytes:.0f}", torch.from_numpy(np.load(output))


def _grappa_alone() -> str:
    kspace, method, ours = _HEAD.kspace, choose("grappa"), []
    for _ in range(5):
        start = time.perf_counter()
        method(kspace).magnitude()
        ours.append(time.perf_counter() - start)
    theirs = median(trial.seconds for trial in pygrappa_trials(kspace, (4, 1), (0.01,) * 3))
    return f"Without start-up, a slice takes grappa {median(ours):.2f} s, pygrappa {theirs:.2f} s."


def main() -> None:
    processor = re.findall("model name.*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    native = has_bfloat16(torch.device("cpu"))
    print(*processor, f"with {torch.get_num_threads()} threads; native bfloat16: {native}")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        scan = Path(folder, "scan.npy")
        for count, coils, names in _RUNS:
            full = _slices(count, coils)
            np.save(scan, full * MASKS["line4"].make((256, 256)))
            reference = root_sum_of_squares(ifft(full))
            for name in (*names, *["auto, bfloat16"] * (native and count == 12)):
                seconds, memory, pictures = _run(name, scan)
                score = psnr(reference, pictures)
                rows.append(
                    [name, str(count), str(coils), f"{seconds:.1f}", memory, f"{score:.2f}"]
                )
    print(text_table(["Method", "Slices", "Coils", "Seconds", "Peak MB", "PSNR"], rows))
    print(_grappa_alone())


if __name__ == "__main__":
    main()
