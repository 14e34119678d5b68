"""Our MRI methods, untuned, beside BART and pygrappa, run live and tuned for each case.

python -m benchmarks.quality [nine|harder|clinical|irregular|anatomy] [--no-peers] [--model RUN]

A peer gets its best setting by the reference. In the "+ floor" columns it may also add the noise
floor that ``auto`` estimated, or that floor's mean. Times are wall seconds for one setting.
"""

import argparse
import time
from statistics import fmean

import torch
from torch import Tensor

from benchmarks.cases import SUITES, Case
from benchmarks.peers import Trial, bart_trials, best, pygrappa_trials
from unfoldr.core.filters import blur
from unfoldr.core.metrics import psnr, ssim
from unfoldr.mri.data.kspace import KSpace, Reconstructor
from unfoldr.pipeline.catalogue import choose
from unfoldr.report.tables import text_table


def texture_kept(reference: Tensor, picture: Tensor) -> float:
    """The slope of the picture's fine detail on the reference's, in tissue away from edges.

    Detail that is made up adds nothing to it. The reference's noise counts as detail, so even a
    perfect method stays below 1.
    """
    smooth = blur(reference, 1.5)
    inside = smooth > 0.15 * reference.quantile(0.99)
    edges = blur(torch.hypot(*torch.gradient(smooth)), 1.0)
    even = inside & (edges < edges[inside].median())
    wanted, found = ((each - blur(each, 1.5))[even] for each in (reference, picture))
    return float(wanted @ found / (wanted @ wanted))


def _timed(method: Reconstructor, kspace: KSpace) -> Trial:
    start = time.perf_counter()
    return Trial(method(kspace), time.perf_counter() - start)


def _run(case: Case, ours: dict[str, Reconstructor], peers: bool) -> dict[str, Trial]:
    kspace, reference = case.kspace, case.reference
    trials = {name: _timed(method, kspace) for name, method in ours.items()}
    if not peers:
        return trials
    floor = trials["auto"].result.floor
    floors = [floor, float(floor.square().mean().sqrt())]
    tried = {"BART": list(bart_trials(kspace))}
    if case.strides:
        tried["pygrappa"] = list(pygrappa_trials(kspace, case.strides))
    for name, settings in tried.items():
        trials[name] = best(settings, reference)
        trials[f"{name} + floor"] = best([best(settings, reference, f) for f in floors], reference)
    return trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", default="nine", choices=SUITES)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--model", default="auto")
    options = parser.parse_args()
    ours: dict[str, Reconstructor] = {
        name: choose(name) for name in ("zero-filled", "sense", "grappa", "l1-wavelet")
    }
    ours["auto"] = choose(model=options.model)
    rows, columns = [], {}
    for case in SUITES[options.suite]:
        rows.append([str(case)])
        for name, trial in _run(case, ours, not options.no_peers).items():
            pair = (case.reference, trial.result.magnitude())
            columns.setdefault(name, []).append(
                (psnr(*pair), ssim(*pair), texture_kept(*pair), trial.seconds)
            )
            rows[-1].append(f"{columns[name][-1][0]:.2f}")
    forms = {"PSNR": ".2f", "SSIM": ".3f", "texture": ".2f", "seconds": ".2f"}
    for at, (label, form) in enumerate(forms.items()):
        means = (fmean(scores[at] for scores in column) for column in columns.values())
        rows.append([f"Mean {label}", *(format(mean, form) for mean in means)])
    print(text_table(["Case", *columns], rows))


if __name__ == "__main__":
    main()
