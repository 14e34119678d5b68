"""The l1-l1 paper's table on Moving MNIST, printed beside the published figures.

python -m benchmarks.sequence_models [STUDY...]               Print the recorded runs.
python -m benchmarks.sequence_models [STUDY...] --work DIR    Make the missing ones, or go on.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.record import Record, Result, add_record_options, cell
from benchmarks.sequence_bench import trained
from unfoldr.report.tables import text_table

RATES = (0.5, 0.33, 0.25, 0.2)
PUBLISHED = {
    "l1l1-rnn": (44.65, 38.90, 34.22, 30.76),
    "sista-rnn": (42.52, 37.20, 33.85, 30.91),
    "gru": (40.30, 37.31, 33.98, 31.09),
    "rnn": (38.56, 35.82, 33.12, 30.78),
    "lstm": (37.02, 34.06, 31.55, 29.60),
}
SEEDS = (0, 1, 2)
SHORT, LONG, LONGEST = 500, 15_000, 25_000
UNDONE: dict[str, dict[str, Any]] = {
    "None": {},
    "The overcomplete DCT, not pixels beside the DCT": {"model.dictionary": "overcomplete-dct"},
    "3 layers, not 6": {"model.layers": 3},
    "One step and two thresholds for all layers and units": {"model.per_layer": False},
    "The last layer's code, not a learned sum": {"model.summed": False},
    "Plain steps, not whitened": {"model.whitened": False},
    "A free G, not a diagonal contraction": {"model.contractive": False},
}


@dataclass(frozen=True)
class Runs:
    """The two budgets, in steps of 32 sequences of 6 frames."""

    record: Record
    short_steps: int = SHORT
    long_steps: int = LONG

    def default(self) -> Result:
        return trained(self.record, "l1l1-rnn", {})

    def long(self, recipe: str, rate: float = 0.25, steps: int = 0, **model: Any) -> Result:
        fields = {"data.frames": 6, "train.steps": steps or self.long_steps}
        fields |= {"train.validate_every": 1000} | ({} if rate == 0.25 else {"sensing.rate": rate})
        return trained(self.record, recipe, fields | {f"model.{k}": v for k, v in model.items()})

    def short(self, recipe: str, rate: float, seed: int = 0, **model: Any) -> Result:
        fields = {"data.frames": 6, "train.steps": self.short_steps, "train.seed": seed}
        fields |= {"sensing.rate": rate} | {f"model.{key}": value for key, value in model.items()}
        return trained(self.record, recipe, fields)

    def seeds(self, recipe: str, **model: Any) -> list[Result]:
        return [self.short(recipe, 0.25, seed, **model) for seed in SEEDS]


def long(runs: Runs) -> str:
    """The default recipe and the long runs, at 25%"""
    results = [("l1l1-rnn", runs.default())]
    results += [(name, runs.long(name)) for name in ("l1l1-rnn", "sista-rnn")]
    columns = {"steps": ",", "seconds": ",.0f", "first_frame": ".2f", "psnr": ".2f"}
    rows = [
        [name, *(cell(run, *column) for column in columns.items()), f"{PUBLISHED[name][2]:.2f}"]
        for name, run in results
    ]
    return text_table(["Recipe", "Steps", "Seconds", "First frame", "PSNR", "Published"], rows)


def rates(runs: Runs) -> str:
    """Every model at one short budget. Published figures are in brackets"""
    rows = []
    for name in (*PUBLISHED, "lista", "l1l1-rnn-plus"):
        cells = [
            _spread(runs.seeds(name)) if rate == 0.25 else cell(runs.short(name, rate), "psnr")
            for rate in RATES
        ]
        if name in PUBLISHED:
            cells = [f"{a} ({b:.2f})" for a, b in zip(cells, PUBLISHED[name], strict=True)]
        run = runs.short(name, 0.25)
        rows.append([name, *cells, cell(run, "parameters", ","), cell(run, "seconds", ".0f")])
    return text_table(["Recipe", *(f"{r:.0%}" for r in RATES), "Parameters", "Seconds"], rows)


def long_rates(runs: Runs) -> str:
    """The two unfolded networks at the long budget. Published figures are in brackets"""
    names = "l1l1-rnn", "sista-rnn"
    rows = [
        [
            f"{rate:.0%}",
            *(f"{cell(runs.long(n, rate), 'psnr')} ({PUBLISHED[n][at]:.2f})" for n in names),
        ]
        for at, rate in enumerate(RATES)
    ]
    return text_table(["Rate", *names], rows)


def baselines(runs: Runs) -> str:
    """The l1-l1-RNN against the other networks, at the long budget and 25%"""
    results = {
        "l1l1-rnn": runs.long("l1l1-rnn"),
        "l1l1-rnn, λ₂ = 0": runs.long("l1l1-rnn", closeness=0.0),
        "lista": runs.long("lista"),
        f"l1l1-rnn, {LONGEST:,} steps": runs.long("l1l1-rnn", steps=LONGEST),
        "gru, at the paper's width": runs.long("gru", width=1024),
    }
    rows = [
        [name, cell(run, "psnr"), cell(run, "seconds", ",.0f")] for name, run in results.items()
    ]
    return text_table(["Run", "PSNR", "Seconds"], rows)


def temporal(runs: Runs) -> str:
    """What the l1-l1-RNN does with its temporal term, at 25%"""
    groups = {
        "Short": runs.seeds("l1l1-rnn"),
        "Short, λ₂ = 0": runs.seeds("l1l1-rnn", closeness=0.0),
        "Default": [runs.default()],
        "Long": [runs.long("l1l1-rnn")],
    }
    columns = {"sparsity": ".2g", "closeness": ".2g", "zero": ".1%", "held": ".3%"}
    rows = [
        [label, _spread(group), *(cell(group[0], *column) for column in columns.items())]
        for label, group in groups.items()
    ]
    return text_table(["Run", "PSNR", "λ₁/a", "λ₂/a", "Code at 0", "Code at v"], rows)


def ablation(runs: Runs) -> str:
    """The changes of l1l1-rnn-plus, undone one at a time"""
    rows = []
    for label, fields in UNDONE.items():
        budget = {"data.frames": 10, "train.steps": 400, "train.rate": 1e-3}
        run = trained(runs.record, "l1l1-rnn-plus", budget | {"train.validate_every": 400} | fields)
        rows.append([label, cell(run, "unclipped", ".1f")])
    return text_table(["Change undone", "PSNR, not clipped"], rows)


def _spread(results: list[Result]) -> str:
    """The mean over seeds, with their standard deviation."""
    figures = [result["psnr"] for result in results if result]
    if len(figures) < 2:
        return cell(results[0], "psnr")
    return f"{np.mean(figures):.2f} ± {np.std(figures, ddof=1):.2f}"


STUDIES: dict[str, Callable[[Runs], str]] = {
    study.__name__: study for study in (long, rates, long_rates, baselines, temporal, ablation)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"Of {', '.join(STUDIES)}; by default all.")
    parser.add_argument("--short", type=int, default=SHORT, help="Steps of the short runs.")
    parser.add_argument("--long", type=int, default=LONG, help="Steps of the long runs.")
    add_record_options(parser, "sequences")
    options = parser.parse_args()
    runs = Runs(Record(options.record, options.work), options.short, options.long)
    for study in [STUDIES[name] for name in options.studies or STUDIES]:
        print(study.__doc__, study(runs), sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
