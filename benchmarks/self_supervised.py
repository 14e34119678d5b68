"""What fine-tuning gains from undersampled scans, which hold no answer.

    python -m benchmarks.self_supervised [slices] [folder]

Every scan keeps each 4th line and 24 central ones. Scores are the PSNR of `reconstruct` against the
fully sampled scan, which the self-supervised runs never see.
"""

import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import unfoldr
from benchmarks.common import DATA
from unfoldr.core.metrics import psnr

STEPS = 100
SCANS = ("scans/brain16", "scans/head8", "scans/heart10", "more-scans/small16")
TRAINING, TEST = ("prostate0000", "prostate0001"), "prostate0218"


def tuned(data: Path, run: Path) -> Path:
    began = time.process_time()
    history = unfoldr.train("auto-finetune", data, run, overrides={"train.steps": STEPS})
    (step, loss), start = history.best, history.validations[0][1]
    print(
        f"  {run.name}: step {step} kept, validation loss {loss - start:+.4f}; "
        f"{time.process_time() - began:.0f} s of processor time in all",
        flush=True,
    )
    return run


def scores(full: Path, sparse: Path, models: Sequence[Path]) -> np.ndarray:
    """For the shipped model and then each of the `models`: the whole view's PSNR, and tissue's."""
    answers = unfoldr.reconstruct(full, method="zero-filled").pixels
    pictures = (unfoldr.reconstruct(sparse, model=model).pixels for model in (None, *models))
    shape = -1, *answers.shape[-2:]
    return np.array(
        [np.mean([*map(both, answers.reshape(shape), each.reshape(shape))], 0) for each in pictures]
    )


def both(answer: np.ndarray, picture: np.ndarray) -> tuple[float, float]:
    tissue = answer > 0.1 * answer.max()
    return psnr(answer, picture), psnr(answer[tissue][None], picture[tissue][None])


def slices(work: Path) -> None:
    """One real slice at a time, scored on itself."""
    gains = []
    for name in SCANS:
        full = DATA / f"{name}.npy"
        unfoldr.undersample(full, sparse := work / full.name)
        before, after = scores(full, sparse, [tuned(sparse, work / full.stem)])
        whole, tissue = after - before
        gains.append(whole)
        print(f"{full.stem}: {before[0]:.2f} dB, {whole:+.3f}; in tissue {tissue:+.3f}", flush=True)
    print(f"One slice: {np.mean(gains):+.3f} dB on average, {min(gains):+.3f} at worst")


def folder(work: Path) -> None:
    """Two men's prostates under 8 simulated coils, scored on a third's."""
    for part, subjects, count in (("training", TRAINING, 4), ("test", [TEST], 3)):
        pictures = [DATA / "more-anatomy" / subject for subject in subjects]
        unfoldr.simulate(pictures, work / part, coils=8, size=160, slices=count)
        for rate in (1, 4):  # Files of one kind, so that both runs hold out the same ones.
            unfoldr.undersample(work / part, work / f"{part}{rate}", unfoldr.MaskSpec(accel=rate))
    runs = tuned(work / "training1", work / "answers"), tuned(work / "training4", work / "none")
    tests = sorted((work / "test").iterdir())
    found = [scores(file, work / "test4" / file.name, runs)[:, 0] for file in tests]
    shipped, answers, none = np.mean(found, 0)
    print(
        f"Folder: {shipped:.2f} dB as shipped, {answers - shipped:+.3f} with the answers, "
        f"{none - shipped:+.3f} without"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("slices", "folder"):
        with tempfile.TemporaryDirectory() as work:
            {"slices": slices, "folder": folder}[name](Path(work))
