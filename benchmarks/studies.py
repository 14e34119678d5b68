"""The MRI paper's studies, each printed beside the published figures. Stop and rerun at will.

python -m benchmarks.studies [STUDY...] --work DIR
python -m benchmarks.studies [STUDY...] --work DIR --hcp DIR --fastmri DIR     The paper's scale.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from benchmarks.common import DATA
from benchmarks.study_bench import Bench, Result, simulate_one_array
from unfoldr.io.scans import find_scans
from unfoldr.mri.raki import raki
from unfoldr.report.tables import text_table

SCHEMES = ("standard", "bootstrap", "residual", "iterative")
DOMAINS = ("image", "kspace")
SEEDS = (0, 1, 2)
# The paper's networks, shrunk, and trained in the way that gets furthest in a few hundred steps.
SMALL = {
    "model.width": 24,
    "model.stages": 2,
    "data.acs": 12,
    "data.validation_slices": 8,
    "train.steps": 300,
    "train.optimiser": "muon",
    "train.rate": 3e-3,
    "train.schedule": "linear",
    "train.least_rate": 0.0,
    "train.clip": 1.0,
    "train.batch_norm_until": 0.0,
}

Rows = Iterator[tuple[str, Result, float | None]]
"""A label, our result and the published PSNR."""


@dataclass(frozen=True)
class Benches:
    """The brain setting (grid sampling) and the knee setting (line sampling)."""

    work: Path
    hcp: Path | None
    fastmri: Path | None

    @cached_property
    def brain(self) -> Bench:
        if not self.hcp:
            return self._small("paper-brain", "4x4")
        subjects = sorted(path for path in self.hcp.iterdir() if path.is_dir())
        training = simulate_one_array(subjects[:-8], self.work / "hcp-training", 16, 320, 128)
        test = simulate_one_array(subjects[-8:], self.work / "hcp-test", 16, 320, 128)
        # This centre gives the published net rate of 15.42.
        fields = {"data.accel": "4x4", "data.acs": 16}
        return Bench("paper-brain", fields, training, test, self.work / "hcp")

    @cached_property
    def knee(self) -> Bench:
        if not self.fastmri:
            return self._small("paper-knee", "4")
        scans = find_scans(self.fastmri)
        return Bench("paper-knee", {}, scans[:-10], scans[-10:], self.work / "fastmri")

    def _small(self, preset: str, accel: str) -> Bench:
        subjects = sorted((DATA / "anatomy").iterdir())
        training = simulate_one_array(subjects[:-2], self.work / "small-training", 8, 48, 12)
        test = simulate_one_array(subjects[-2:], self.work / "small-test", 8, 48, 4)
        return Bench(preset, SMALL | {"data.accel": accel}, training, test, self.work / preset)


def table1(benches: Benches) -> Rows:
    """Table I: grid sampling"""
    yield "zero-filled", benches.brain.method("zero-filled"), None
    yield "GRAPPA", benches.brain.method("grappa"), 34.52
    yield from _schemes(benches.brain, [39.95, 40.61, 40.46, 40.33, 39.68, 42.72, 42.60, 43.83])


def table2(benches: Benches) -> Rows:
    """Table II: line sampling"""
    yield "zero-filled", benches.knee.method("zero-filled"), None
    yield "GRAPPA", benches.knee.method("grappa"), 30.82
    yield "RAKI", benches.knee.method("raki", partial(raki, paper=bool(benches.fastmri))), 32.66
    yield from _schemes(benches.knee, [32.80, 32.97, 33.48, 33.49, 32.85, 33.05, 33.24, 33.22])


def _schemes(bench: Bench, published: list[float]) -> Rows:
    pairs = [(domain, scheme) for domain in DOMAINS for scheme in SCHEMES]
    for (domain, scheme), figure in zip(pairs, published, strict=True):
        yield f"{domain} {scheme}", bench.network(scheme=scheme, domain=domain), figure


def table3(benches: Benches) -> Rows:
    """Table III: the number of branches (grid sampling, k-space)"""
    network = benches.brain.network
    yield "standard", network(scheme="standard"), 39.68
    for number, figure in {4: 40.60, 6: 41.23, 10: 42.72}.items():
        yield f"bootstrap, N = {number}", network(scheme="bootstrap", bootstraps=number), figure
    for number, figure in {2: 41.35, 3: 42.15, 4: 43.83}.items():
        yield f"iterative, N = {number}", network(scheme="iterative", iterations=number), figure


def figure9(benches: Benches) -> Rows:
    """Figure 9: the mean in place of attention (grid sampling, k-space)"""
    yield "standard", benches.brain.network(scheme="standard"), 39.68
    yield "bootstrap, mean", benches.brain.network(scheme="bootstrap", attention="none"), None
    yield "bootstrap, attention", benches.brain.network(scheme="bootstrap"), 42.72


def figure10(benches: Benches) -> Rows:
    """Figure 10: the narrowest standard network with as many parameters as the iterative one"""
    for name, bench in (("grid", benches.brain), ("line", benches.knee)):
        goal = bench.parameters(scheme="iterative")
        widths = count(bench.recipe().model.width)
        width = next(w for w in widths if bench.parameters(scheme="standard", width=w) >= goal)
        size = bench.parameters(scheme="standard", width=width)
        yield f"{name}, standard, {size:,}", bench.network(scheme="standard", width=width), None
        yield f"{name}, iterative, {goal:,}", bench.network(scheme="iterative"), None


def seeds(benches: Benches) -> Rows:
    """Standard against iterative over three seeds, at equal steps and at equal training time"""
    for name, bench in (("grid, k-space", benches.brain), ("line, image", benches.knee)):
        plain, iterative = (
            [bench.network(scheme=scheme, seed=seed) for seed in SEEDS]
            for scheme in ("standard", "iterative")
        )
        pace = min(run["training_seconds"] / run["steps"] for run in plain)
        steps = round(min(run["training_seconds"] for run in iterative) / pace)
        longer = [bench.network(scheme="standard", seed=seed, steps=steps) for seed in SEEDS]
        for label, runs in {
            "standard": plain,
            "iterative": iterative,
            "standard, longer": longer,
        }.items():
            figures = ", ".join(f"{run['psnr']:.2f}" for run in runs)
            mean = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}
            yield f"{name}, {label} ({figures})", mean, None


def regions(benches: Benches) -> Rows:
    """Do more regions go with a better PSNR?"""
    for name, bench in (("grid", benches.brain), ("line", benches.knee)):
        for domain in DOMAINS:
            runs = [bench.network(scheme=scheme, domain=domain) for scheme in SCHEMES]
            rank = spearmanr([r["regions"] for r in runs], [r["psnr"] for r in runs]).statistic
            yield f"{name}, {domain}: rank correlation over the schemes {rank:+.1f}", {}, None


STUDIES: dict[str, Callable[[Benches], Rows]] = {
    study.__name__: study for study in (table1, table2, seeds, table3, figure9, figure10, regions)
}
_COLUMNS = {
    "psnr": ("PSNR", ".2f"),
    "published": ("Published", ".2f"),
    "ssim": ("SSIM", ".3f"),
    "regions": ("Regions", ",.0f"),
    "steps": ("Steps", ".0f"),
    "training_seconds": ("Training, s", ".0f"),
    "seconds": ("Slice, s", ".3f"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"Of {', '.join(STUDIES)}; by default all.")
    parser.add_argument("--work", type=Path, required=True, help="Keeps the data and the runs.")
    parser.add_argument("--hcp", type=Path, help="A folder of NIfTI volumes for each subject.")
    parser.add_argument("--fastmri", type=Path, help="Fully sampled multi-coil knee files.")
    options = parser.parse_args()
    benches = Benches(options.work, options.hcp, options.fastmri)
    for study in [STUDIES[name] for name in options.studies or STUDIES]:
        rows = []
        for label, result, published in study(benches):
            values = result | ({"published": published} if published else {})
            cells = (
                format(values[k], form) if k in values else "" for k, (_, form) in _COLUMNS.items()
            )
            rows.append([label, *cells])
        header = ["", *(title for title, _ in _COLUMNS.values())]
        print(study.__doc__, text_table(header, rows), sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
