"""Train on simulated anatomy; score on held-out patients and real scans, at 4× with 24 lines.

python -m benchmarks.transfer --work DIR [RECIPE...] [--coils 8] [--steps 600] [--turn local]

Real scans with more coils than the model are first compressed to their principal components.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

import unfoldr
from benchmarks.common import DATA
from benchmarks.study_bench import score
from unfoldr.mri.data.kspace import zero_filled
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.network.rotation import principal_axes
from unfoldr.pipeline.catalogue import choose
from unfoldr.report.tables import text_table


def _test_sets(work: Path, coils: int, patients: list[Path]) -> dict[str, list[Path]]:
    folder = work / f"test{coils}"
    if not folder.exists():
        unfoldr.simulate(patients, folder, coils=coils, slices=2, keep_names=True)
    sets = {"Held-out, simulated": sorted(folder.glob("*.h5"))}
    for path in sorted((DATA / "scans").glob("*.npy")):
        samples = torch.from_numpy(np.load(path))
        if len(samples) == coils:
            sets[path.stem] = [path]
        elif len(samples) > coils:
            fewer = folder / path.name
            np.save(fewer, torch.tensordot(principal_axes(samples)[:coils], samples, 1).numpy())
            sets[f"{path.stem}, compressed"] = [fewer]
    return sets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=["image-iterative"])
    parser.add_argument("--work", type=Path, required=True, help="Keeps the data and the runs.")
    parser.add_argument("--coils", type=int, default=8)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--turn", default="local")
    options = parser.parse_args()
    patients = sorted((DATA / "anatomy").iterdir())
    training = options.work / f"training{options.coils}"
    if not training.exists():
        unfoldr.simulate(patients[:-2], training, coils=options.coils, slices=10, keep_names=True)
    sets, spec = _test_sets(options.work, options.coils, patients[-2:]), MaskSpec("line", 4, 24)
    floors = [score(zero_filled, scans, spec)["psnr"] for scans in sets.values()]
    rows = [["zero-filled, dB", *(f"{floor:.2f}" for floor in floors), ""]]
    overrides = {"train.steps": options.steps, "model.turn": options.turn}
    for recipe in options.recipes:
        run = options.work / f"{recipe}-{options.coils}-{options.steps}-{options.turn}"
        began = time.perf_counter()
        unfoldr.train(recipe, training, run, overrides=overrides, resume=True)
        seconds, method = time.perf_counter() - began, choose(model=run)
        scores = [score(method, scans, spec)["psnr"] for scans in sets.values()]
        gains = (f"{gain:+.2f}" for gain in np.subtract(scores, floors))
        rows.append([recipe, *gains, f"{seconds:.0f}"])
    print(text_table(["", *sets, "Training, s"], rows))


if __name__ == "__main__":
    main()
