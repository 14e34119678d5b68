"""Models beside the classical methods on many scans: the mean, the worst cases, and kinds."""

import argparse
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from torch import Tensor

from benchmarks.record import Record, Result
from unfoldr import KSpace, UnfoldrError, choose
from unfoldr.core.filters import box_mean
from unfoldr.core.metrics import psnr
from unfoldr.report.tables import text_table

CLASSICAL = ("grappa", "l1-wavelet")
_BEHIND, _PATCH = 0.3, 0.06


class Exam(NamedTuple):
    """A scan, its fully sampled image, that image's bright tissue, and the kinds that it is of."""

    name: str
    kspace: KSpace
    reference: Tensor
    bright: float
    kinds: Sequence[str]


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--model",
        action="append",
        metavar="[NAME=]PATH",
        help="Weights to score, by default the shipped ones. With a name, the cache keeps them.",
    )
    parser.add_argument(
        "--cache", type=Path, help="A folder of earlier scores. It does not notice changed code."
    )
    parser.add_argument("--worst", type=int, default=5, help="How many cases to list.")
    return parser


def compare(exams: Iterable[Exam], options: argparse.Namespace) -> None:
    """Print each model's gain in PSNR over the better classical method, and its false patches."""
    scorers = {name: _scorer(options.cache, name, method=name) for name in CLASSICAL}
    for given in options.model or ["auto"]:
        name, _, path = given.rpartition("=")
        scorers[name or path] = _scorer(options.cache if name else None, name, model=path)
    models = list(scorers)[len(CLASSICAL) :]
    gains, patches, kinds = defaultdict(dict), defaultdict(dict), defaultdict(list)
    for exam in exams:
        scores = {name: scorer(exam) for name, scorer in scorers.items()}
        if (best := max(scores[name]["psnr"] for name in CLASSICAL)) == -math.inf:
            print(f"Left out, since both classical methods refuse it: {exam.name}")
            continue
        for kind in ("all", *exam.kinds):
            kinds[kind].append(exam.name)
        for name in models:
            gains[name][exam.name] = scores[name]["psnr"] - best
            patches[name][exam.name] = scores[name]["patch"]
    rows = []
    for kind, names in sorted(kinds.items()):
        rows.append([kind, str(len(names))])
        for model in models:
            own, patch = [gains[model][n] for n in names], max(patches[model][n] for n in names)
            rows[-1] += [f"{fmean(own):+.2f}", f"{min(own):+.2f}", f"{patch:.1%}"]
    columns = [title for model in models for title in (f"{Path(model).name}: dB", "worst", "7×7")]
    print(text_table(["Kind", "Cases", *columns], rows))
    for model in models:
        gain, patch = gains[model], patches[model]
        print(
            f"\n{model}: over {_BEHIND} dB behind in {sum(g < -_BEHIND for g in gain.values())}, "
            f"and a 7×7 error over {_PATCH:.0%} in {sum(p > _PATCH for p in patch.values())}."
        )
        for order in (sorted(gain, key=gain.get), sorted(patch, key=patch.get, reverse=True)):
            for name in order[: options.worst]:
                print(f"{gain[name]:+6.2f} dB {patch[name]:6.1%}  {name}")
            print()


def _scorer(folder: Path | None, name: str, **choice: str) -> Callable[[Exam], Result]:
    method = cache(partial(choose, **choice))

    def score(exam: Exam) -> Result:
        solve = method()
        try:
            picture = solve(exam.kspace).magnitude()
        except UnfoldrError:
            return {"psnr": -math.inf, "patch": math.inf}
        patch = float(box_mean(picture - exam.reference, 7).abs().max()) / exam.bright
        return {"psnr": float(psnr(exam.reference, picture)), "patch": patch}

    def kept(exam: Exam) -> Result:
        key = {"exam": exam.name, "mask": zlib.crc32(exam.kspace.sampling.mask.tobytes())}
        return Record(folder / f"{name}.jsonl", folder).result(key, lambda _: score(exam))

    return kept if folder else score
