"""Draw the validation curves of the recorded runs of both papers.

python -m benchmarks.paper_curves docs/papers.png
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.record import RECORDS, Record
from benchmarks.sequence_models import Runs
from benchmarks.studies import Benches, kspace

_PIXELS_OF_A_SEQUENCE = 6 * 16 * 16


def draw_sequences(axes: Axes, runs: Runs) -> None:
    curves = {name: runs.long(name) for name in ("l1l1-rnn", "sista-rnn", "lista")}
    for name, run in (curves | {"l1l1-rnn, λ₂ = 0": runs.long("l1l1-rnn", closeness=0.0)}).items():
        if run:
            steps, losses = np.transpose(run["validations"])
            axes.plot(steps, -10 * np.log10(losses / _PIXELS_OF_A_SEQUENCE), ".-", label=name)
    axes.set(title="Moving MNIST at 25%", xlabel="Step", ylabel="Validation PSNR, not clipped (dB)")
    axes.locator_params(axis="x", nbins=5)
    axes.legend()


def draw_schemes(by_step: Axes, by_time: Axes, benches: Benches) -> None:
    for label, run, _ in kspace(benches):
        if "validations" in run:
            steps, losses = np.transpose(run["validations"])
            levels = 20 * np.log10(losses)
            by_step.plot(steps, levels, ".-", label=label)
            by_time.plot(steps * run["seconds"] / run["steps"], levels, ".-")
    for axes, unit in ((by_step, "Step"), (by_time, "Processor time (s)")):
        axes.set(title="K-space, 4×4 grid", xlabel=unit, ylabel="Validation loss (dB)")
    by_step.legend()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    draw_sequences(left, Runs(Record(RECORDS / "sequences.jsonl", None)))
    draw_schemes(middle, right, Benches(Record(RECORDS / "mri.jsonl", None), None, None))
    figure.savefig(parser.parse_args().output, dpi=90)


if __name__ == "__main__":
    main()
