"""3-D trajectories, in simulation. Times are the processor seconds of whole programs.

python -m benchmarks.volume_trajectories bart [FOLDER]   beside BART, whose results FOLDER keeps
python -m benchmarks.volume_trajectories memory [SIDE]   by default 192³, with 8 coils
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.common import UNFOLDR, measured, print_with_mean
from benchmarks.peers import _read, _write
from benchmarks.volume_cases import VolumeCase, in_ball
from unfoldr import Shots
from unfoldr.core.fourier import resize
from unfoldr.mri.data.trajectory import density_weights
from unfoldr.mri.noncartesian.acs import fitted_acs

CASES = [
    VolumeCase("patient19 T1W", "radial", 350, 0.02, 48),
    VolumeCase("patient20 FLAIR", "ute", 1100, 0.05, 48),
    VolumeCase("patient20 T1W", "cones", 150, 0.01, 48),
]
_WEIGHTS = (1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1)


def score(case: VolumeCase, image: NDArray[Any]) -> float:
    """PSNR against the truth, which has no noise."""
    truth = in_ball(case.images)
    return float(20 * np.log10(truth.max() / np.sqrt(np.mean(np.square(truth - image)))))


def seconds(command: Sequence[object], folder: Path) -> float:
    before = os.times()
    one = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run(list(map(str, command)), cwd=folder, env=one, check=True, capture_output=True)
    return sum(os.times()[2:4]) - sum(before[2:4])


def bart_inputs(case: VolumeCase, folder: Path) -> None:
    """Write its centre, samples, trajectory and weights."""
    shape, scale = case.images.shape[1:], 100 / abs(case.samples).max()
    plane = Shots.along(case.samples / np.float32(case.noise), case.points, case.side)
    weights = density_weights(case.points.reshape(-1, 3), shape)
    _write(folder / "centre", resize(fitted_acs(plane)[0].numpy(), shape).T * scale)
    _write(folder / "k", case.samples.T[None] * scale)
    _write(folder / "t", case.points[..., ::-1].T)
    _write(folder / "w", np.sqrt(weights).reshape(case.points.shape[:2]).T[None])


def tuned_bart(case: VolumeCase, folder: Path) -> tuple[float, float, float]:
    """Its best score along the weights of l1-wavelets, and the seconds of ``ecalib`` and ``pics``.

    BART is given our density weights and fitted ACS, and its best gain. None of that is timed.
    """

    def run(name: str, command: str) -> float:
        if not (time := folder / f"{name}.time").exists():
            time.write_text(str(seconds(["bart", *command.split(), name], folder)))
        return float(time.read_text())

    if not (folder / "maps.time").exists():
        bart_inputs(case, folder)
    calibrating, found = run("maps", "ecalib -m1 -r20 centre"), {}
    best, truth = len(_WEIGHTS) // 2, in_ball(case.images)
    while untried := {best - 1, best, best + 1} & set(range(len(_WEIGHTS))) - set(found):
        for at in untried:
            time = run(f"x{at}", f"pics -S -e -i100 -l1 -r{_WEIGHTS[at]} -t t -p w k maps")
            image = in_ball((_read(folder / "maps") * _read(folder / f"x{at}")).T[0, 0])
            found[at] = score(case, image * (truth * image).sum() / (image**2).sum()), time
        best = max(found, key=found.__getitem__)
    return found[best][0], calibrating, found[best][1]


def recon(case: VolumeCase, folder: Path, *more: str) -> list[object]:
    np.save(folder / "k.npy", case.samples)
    np.save(folder / "t.npy", case.points)
    files = [folder / "k.npy", "--trajectory", folder / "t.npy", "-o", folder / "image.npy"]
    return [*UNFOLDR, "recon", *files, "--overwrite", *more]


def bart(kept: str | None = None) -> None:
    rows = {}
    with tempfile.TemporaryDirectory() as name:
        for case in CASES:
            (folder := Path(kept or name, str(case)).resolve()).mkdir(parents=True, exist_ok=True)
            theirs, *times = tuned_bart(case, folder)
            ours = []
            for method in ("zero-filled", "sense", "l1-wavelet", "auto"):
                time = seconds(recon(case, folder, "--method", method), folder)
                ours.append(score(case, np.load(folder / "image.npy")))
            rows[str(case)] = [*ours, theirs, time, *times]
    names = [
        "zero-filled",
        "sense",
        "l1-wavelet",
        "auto",
        "BART",
        "auto, s",
        "ecalib, s",
        "pics, s",
    ]
    print_with_mean(["Case", *names], rows, ".1f")


def memory(side: str = "192") -> None:
    case = VolumeCase("patient19 T1W", "radial", int(side) ** 2 // 4, 0.02, int(side))
    with tempfile.TemporaryDirectory() as name:
        cost = measured(recon(case, Path(name)))
        print(f"{case}: {cost}, {score(case, np.load(Path(name, 'image.npy'))):.1f} dB")


if __name__ == "__main__":
    {"bart": bart, "memory": memory}[sys.argv[1]](*sys.argv[2:])
