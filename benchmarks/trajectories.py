"""Radial and spiral scans beside BART, which is tuned for each case.

python -m benchmarks.trajectories stills|series|real [FOLDER]    BART's results are kept in FOLDER
python -m benchmarks.trajectories delays|speed
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.common import DATA, UNFOLDR, measured, print_with_mean
from benchmarks.peers import bart_on_shots
from benchmarks.trajectory_cases import CASES, SCANS, SERIES, TrajectoryCase, without_corners
from unfoldr import choose, open_scan, reconstruct
from unfoldr.core.fourier import fft
from unfoldr.core.metrics import psnr
from unfoldr.mri.data.kspace import Shots
from unfoldr.mri.noncartesian.retrospective import sampled_along
from unfoldr.mri.simulation import Simulator
from unfoldr.mri.simulation.phantom import head_phantom
from unfoldr.mri.trust import held_out

_WAVELET = [f"-e -l1 -r{weight}" for weight in (1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03)]
_TEMPORAL = [f"-u0.05 -R T:1024:0:{weight}" for weight in (2e-4, 6e-4, 0.002, 0.006, 0.02, 0.06)]
_REAL = {
    "radial_heart_12ch.mat": None,
    "radial_perfusion_3ch.mat": None,
    "radial_pulseq_4ch.dat": DATA / "trajectories" / "radial_pulseq_4ch.seq",
    "radial_delays_16ch.cfl": "radial360",
    "spiral_20ch.mat": DATA / "trajectories" / "spiral_20ch_trajectory.npy",
}


def tuned_bart(
    frames: Sequence[Shots], penalties: Sequence[str], score: Callable[[Tensor], float], stem: Path
) -> Tensor:
    """The coil images at the end of a climb along `penalties`, where both neighbours score less."""

    def images(at: int) -> Tensor:
        if not (file := Path(f"{stem} {penalties[at]}.npy")).exists():
            np.save(file, bart_on_shots(frames, penalties[at])[0])
        return torch.from_numpy(np.load(file))

    scores: dict[int, float] = {}
    best = len(penalties) // 2
    while untried := {best - 1, best, best + 1} & set(range(len(penalties))) - set(scores):
        scores |= {at: score(images(at)) for at in untried}
        best = max(scores, key=scores.__getitem__)
    return images(best)


def stills(folder: Path) -> None:
    names, rows = ("zero-filled", "sense", "l1-wavelet", "auto"), {}
    for case in CASES:
        shots, truth = case.shots(), case.reference
        results = [choose(name)(shots) for name in names]

        def score(images: Tensor, truth: Tensor = truth) -> float:
            return psnr(truth, without_corners(images[0]))

        theirs = without_corners(tuned_bart([shots], _WAVELET, score, folder / str(case))[0])
        plain, floored = (
            psnr(truth, each) for each in (theirs, torch.hypot(theirs, results[-1].floor))
        )
        rows[str(case)] = [
            *(psnr(truth, r.magnitude()) for r in results),
            plain,
            max(plain, floored),
        ]
    print_with_mean(["Case", *names, "BART", "BART + floor"], rows)


def series(folder: Path) -> None:
    rows = {}
    for case in SERIES:
        frames, truth = case.frames(), case.reference

        def score(images: Tensor, truth: Tensor = truth) -> float:
            return psnr(truth, without_corners(images))

        made = map(choose(), frames), choose(model="auto").series(frames), choose().series(frames)
        rows[case.name] = [psnr(truth, torch.stack([r.magnitude() for r in each])) for each in made]
        rows[case.name].append(score(tuned_bart(frames, _TEMPORAL, score, folder / case.name)))
    print_with_mean(["Series", "One by one", "With the average's maps", "auto", "BART"], rows)


def delays() -> None:
    """Through `reconstruct`, which looks for them, beside the method alone, which does not."""
    rows, trials = {}, ((0, 0, 0), (1, 0.6, 0.2), (-0.4, -1, 0))
    for case in (case for case in CASES if case.kind == "golden" and case.scan in SCANS[:3]):
        scans = list(map(case.shots, trials))
        pictures = [choose()(each).magnitude() for each in scans[:2]]
        pictures += [reconstruct(each.samples, trajectory=each.trajectory) for each in scans]
        rows[case.scan] = [psnr(case.reference, picture) for picture in pictures]
    print_with_mean(["Scan", "None, known", "Uncorrected", *map(str, trials)], rows)


def real(folder: Path) -> None:
    """The NMSE on a tenth of the shots, which no method gets. BART is tuned by that very error."""
    rows = {}
    for name, trajectory in _REAL.items():
        with open_scan(DATA / "trajectories" / name, trajectory=trajectory) as scan:
            whole, hidden = list(scan), [held_out(plane) for plane in scan]
        frames = [plane.undersampled(~mask) for plane, mask in zip(whole, hidden, strict=True)]

        def error(
            images: Tensor, whole: list[Shots] = whole, hidden: list[Tensor] = hidden
        ) -> float:
            pairs = [
                (plane.samples[:, mask], plane.scanned(fft(each), plane.sampling).samples[:, mask])
                for plane, mask, each in zip(whole, hidden, images, strict=True)
            ]
            return float(
                sum((a - b).norm() ** 2 for a, b in pairs) / sum(a.norm() ** 2 for a, _ in pairs)
            )

        made = [
            torch.stack([r.coil_images() for r in choose(m).series(frames)])
            for m in ("zero-filled", "auto")
        ]
        penalties = _TEMPORAL if len(frames) > 1 else _WAVELET
        made.append(tuned_bart(frames, penalties, lambda images: -error(images), folder / name))
        rows[name] = list(map(error, made))
        np.save(folder / f"{name} pictures.npy", torch.stack(made)[:, len(frames) // 2].norm(dim=1))
    print_with_mean(["Scan", "Gridding", "auto", "BART"], rows, ".4f")


def speed() -> None:
    shots, rng = TrajectoryCase("head8", "golden").shots(), np.random.default_rng(0)
    many = sampled_along(
        Simulator(32, (256, 256), 0.01)(head_phantom(512, rng), rng), shots.trajectory
    )
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "path.npy"), shots.trajectory)
        for scan in (shots, many):
            np.save(file := Path(folder, "scan.npy"), scan.samples)
            ours = measured(
                [*UNFOLDR, "recon", file, "--trajectory", path, "-o", Path(folder, "o.npy")]
            )
            print(f"{scan.coils} coils: {ours}; BART {bart_on_shots([scan], _WAVELET[3])[1]:.1f} s")


def main() -> None:
    part, *kept = sys.argv[1:] or ["stills"]
    if part in ("delays", "speed"):
        return {"delays": delays, "speed": speed}[part]()
    with tempfile.TemporaryDirectory() as scratch:
        return {"stills": stills, "series": series, "real": real}[part](
            Path(kept[0] if kept else scratch)
        )


if __name__ == "__main__":
    main()
