"""The MRI paper's studies, each printed beside the published figures.

python -m benchmarks.studies [STUDY...]               Print the recorded runs.
python -m benchmarks.studies [STUDY...] --work DIR    Make the missing ones. Stop and rerun at will.

``--hcp`` and ``--fastmri`` take the paper's data and its full-size networks, which need a GPU.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count, product
from pathlib import Path

from benchmarks.common import DATA
from benchmarks.one_array import OneArray
from benchmarks.record import Record, Result, add_record_options, results_table
from benchmarks.study_bench import Bench
from unfoldr.io.scans import find_scans
from unfoldr.mri.raki import raki

SCHEMES = ("standard", "bootstrap", "residual", "iterative")
SEEDS = (0, 1, 2)
# The paper's networks, shrunk, and trained in the way that got the standard one furthest.
SMALL = {
    "model.width": 32,
    "model.stages": 2,
    "data.acs": 12,
    "train.steps": 5000,
    "train.validate_every": 500,
    "train.optimiser": "muon",
    "train.rate": 3e-3,
    "train.schedule": "linear",
    "train.least_rate": 0.0,
    "train.clip": 1.0,
    "train.batch_norm_until": 0.0,
}
LONG = {"train.steps": 20_000, "train.validate_every": 1000}
PAPER_TRAINING = {
    "train.steps": 2000,
    "train.optimiser": "adam",
    "train.rate": 2e-3,  # At the paper's 1e-2, networks this narrow hardly learn.
    "train.schedule": "halving",
    "train.clip": 0.0,
    "train.batch_norm_until": 1.0,
}

Rows = Iterator[tuple[str, Result, float | None]]
"""A label, our result and the published PSNR."""


@dataclass(frozen=True)
class Benches:
    """The brain setting (grid sampling) and the knee setting (line sampling)."""

    record: Record
    hcp: Path | None
    fastmri: Path | None

    @cached_property
    def brain(self) -> Bench:
        if not self.hcp:
            return self._small("paper-brain", "4x4")
        subjects = sorted(path for path in self.hcp.iterdir() if path.is_dir())
        fields = {"data.accel": "4x4", "data.acs": 16}  # The published net rate of 15.42.
        array = OneArray(coils=16, size=320, slices=128)
        return Bench("paper-brain", fields, subjects[:-8], subjects[-8:], array, self.record)

    @cached_property
    def knee(self) -> Bench:
        if not self.fastmri:
            return self._small("paper-knee", "4")
        scans = find_scans(self.fastmri)
        return Bench("paper-knee", {}, scans[:-10], scans[-10:], None, self.record)

    @cached_property
    def large(self) -> Bench:
        """With the paper's net rate, and slices that are far wider than the U-Net sees."""
        bench = self._small("paper-brain", "4x4", 128)
        return replace(bench, fields={**bench.fields, "data.acs": 6, "train.precision": "bfloat16"})

    def _small(self, preset: str, accel: str, size: int = 48) -> Bench:
        subjects, fields = sorted((DATA / "anatomy").iterdir()), SMALL | {"data.accel": accel}
        array = OneArray(coils=16, size=size, slices=192 * 48 // size, moved=True)
        return Bench(preset, fields, subjects[:-2], subjects[-2:], array, self.record)


def kspace(benches: Benches) -> Rows:
    """Table I: grid sampling, in k-space"""
    bench = benches.brain
    yield "zero-filled", bench.method("zero-filled"), None
    yield "GRAPPA", bench.method("grappa"), 34.52
    yield from _table1(bench if benches.hcp else replace(bench, fields={**bench.fields, **LONG}))


def short(benches: Benches) -> Rows:
    """Table I in k-space, at the budget of the other studies"""
    yield from _table1(benches.brain)


def _table1(bench: Bench) -> Rows:
    yield "standard", bench.network(scheme="standard"), 39.68
    yield "residual", bench.network(scheme="residual"), 42.60
    yield "iterative, N = 4", bench.network(scheme="iterative"), 43.83
    yield "bootstrap, N = 4", bench.network(scheme="bootstrap", bootstraps=4), 40.60


def causes(benches: Benches) -> Rows:
    """Table I in k-space again, with the paper's optimiser and batch norm, for fewer steps"""
    bench = replace(benches.brain, fields={**benches.brain.fields, **PAPER_TRAINING})
    for scheme in ("standard", "residual", "iterative"):
        yield scheme, bench.network(scheme=scheme), None


def large(benches: Benches) -> Rows:
    """Table I in k-space, at 128×128 and a net rate of 15.5"""
    for scheme, figure in {"standard": 39.68, "residual": 42.60, "iterative": 43.83}.items():
        yield scheme, benches.large.network(scheme=scheme), figure


def seeds(benches: Benches) -> Rows:
    """Standard against iterative over three seeds (grid sampling, k-space)"""
    for scheme, seed in product(("standard", "iterative"), SEEDS):
        yield f"{scheme}, seed {seed}", benches.brain.network(scheme=scheme, seed=seed), None


def repeats(benches: Benches) -> Rows:
    """Three seeds where Tables I and II leave schemes under 1 dB apart"""
    for name, bench, domain, schemes in (
        ("lines", benches.knee, "kspace", ("standard", "residual", "iterative")),
        ("lines", benches.knee, "image", ("standard", "residual")),
        ("grid", benches.brain, "image", SCHEMES),
    ):
        for scheme, seed in product(schemes, SEEDS):
            label = f"{name}, {domain} {scheme}, seed {seed}"
            yield label, bench.network(scheme=scheme, domain=domain, seed=seed), None


def image(benches: Benches) -> Rows:
    """Table I: grid sampling, on coil images"""
    yield from _schemes(benches.brain, "image", [39.95, 40.61, 40.46, 40.33])


def table2(benches: Benches) -> Rows:
    """Table II: line sampling"""
    yield "zero-filled", benches.knee.method("zero-filled"), None
    yield "GRAPPA", benches.knee.method("grappa"), 30.82
    yield "RAKI", benches.knee.method("raki", partial(raki, paper=bool(benches.fastmri))), 32.66
    yield from _schemes(benches.knee, "image", [32.80, 32.97, 33.48, 33.49])
    yield from _schemes(benches.knee, "kspace", [32.85, 33.05, 33.24, 33.22])


def _schemes(bench: Bench, domain: str, published: list[float]) -> Rows:
    for scheme, figure in zip(SCHEMES, published, strict=True):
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


STUDIES: dict[str, Callable[[Benches], Rows]] = {
    study.__name__: study
    for study in (
        *(kspace, short, causes, large, seeds, repeats),
        *(image, table2, table3, figure9, figure10),
    )
}
_COLUMNS = {
    "psnr": ("PSNR", ".2f"),
    "published": ("Published", ".2f"),
    "ssim": ("SSIM", ".3f"),
    "training_loss": ("Training loss", ".3f"),
    "validation_loss": ("Validation loss", ".3f"),
    "regions": ("Regions", ","),
    "steps": ("Steps", ","),
    "seconds": ("Seconds", ",.0f"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"Of {', '.join(STUDIES)}; by default all.")
    parser.add_argument("--hcp", type=Path, help="A folder of NIfTI volumes for each subject.")
    parser.add_argument("--fastmri", type=Path, help="Fully sampled multi-coil knee files.")
    add_record_options(parser, "mri")
    options = parser.parse_args()
    benches = Benches(Record(options.record, options.work), options.hcp, options.fastmri)
    for study in [STUDIES[name] for name in options.studies or STUDIES]:
        rows = []
        for label, result, published in study(benches):
            values = result | ({"published": published} if published else {})
            if result.get("validations"):
                values["validation_loss"] = min(loss for _, loss in result["validations"])
            rows.append((label, values))
        print(study.__doc__, results_table("", rows, _COLUMNS), sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
