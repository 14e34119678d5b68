"""The seven sequence models on Moving MNIST, each trained with the same budget.

    python -m benchmarks.sequence_models              # Three sampling rates, and several depths.
    python -m benchmarks.sequence_models --ablation   # The changes of l1l1-rnn-plus, one by one.
    python -m benchmarks.sequence_models --only l1l1-rnn sista-rnn --steps 2000

With ``--runs FOLDER`` the trained models are kept, and a second call only scores and times them.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import unfoldr
from benchmarks.common import DATA
from unfoldr.core.metrics import psnr
from unfoldr.report.tables import text_table
from unfoldr.sequence.digits import moving_digits
from unfoldr.tasks.data.sequences import read_digits

MNIST = DATA / "sequences" / "t10k-images-idx3-ubyte.gz"
MODELS = ("l1l1-rnn-plus", "l1l1-rnn", "sista-rnn", "lista", "rnn", "lstm", "gru")
BUDGET = {"train.batch": 32, "data.frames": 10, "train.rate": 1e-3}
UNDONE: dict[str, dict[str, Any]] = {
    "all changes": {},
    "3 layers, not 6": {"model.layers": 3},
    "overcomplete DCT": {"model.dictionary": "overcomplete-dct"},
    "plain steps, not whitened": {"model.whitened": False},
    "shared step and thresholds": {"model.per_layer": False},
    "last layer, not a sum": {"model.summed": False},
    "free G": {"model.contractive": False},
}

Trial = tuple[str, str, dict[str, Any]]
"""A row's label, its recipe, and the fields that it changes."""


def trials(options: argparse.Namespace) -> Iterator[Trial]:
    if options.ablation:
        yield from ((label, "l1l1-rnn-plus", fields) for label, fields in UNDONE.items())
    elif options.only:
        yield from ((name, name, {}) for name in options.only)
    else:
        for rate in (0.25, 0.125, 0.5):
            yield from ((name, name, {"sensing.rate": rate}) for name in MODELS)
        for layers in (1, 2, 6):
            yield f"l1l1-rnn, K = {layers}", "l1l1-rnn", {"model.layers": layers}


def score(trial: Trial, steps: int, runs: Path, tests: Tensor) -> list[str]:
    label, recipe, fields = trial
    fields = {"sensing.rate": 0.25} | fields
    run = runs / "-".join([recipe, str(steps), *(f"{key}={fields[key]}" for key in fields)])
    budget = BUDGET | {"train.steps": steps, "train.validate_every": steps}
    unfoldr.train(recipe, MNIST, run, overrides=budget | fields, resume=run.exists())
    model = unfoldr.load_model(run)
    measurements = unfoldr.measure(tests, model=model)
    began = time.perf_counter()
    result = unfoldr.recover(measurements, model=model)
    speed = len(tests) * tests.shape[1] / (time.perf_counter() - began)
    parameters = sum(parameter.numel() for parameter in model.network.parameters())
    quality = psnr(tests, result, peak=1)
    return [
        label,
        f"{fields['sensing.rate']:.1%}",
        f"{quality:.1f}",
        f"{parameters:,}",
        f"{speed:,.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--runs", type=Path)
    parser.add_argument("--ablation", action="store_true")
    parser.add_argument("--only", nargs="+", choices=MODELS)
    options = parser.parse_args()
    tests = moving_digits(read_digits([MNIST]).parts()[-1], 20, 500, np.random.default_rng(0))
    with tempfile.TemporaryDirectory() as scratch:
        runs = options.runs or Path(scratch)
        rows = [score(trial, options.steps, runs, tests) for trial in trials(options)]
    print(f"{options.steps} steps each, {BUDGET}, {torch.get_num_threads()} threads")
    print(text_table(("Model", "Samples", "PSNR", "Parameters", "Frames/s"), rows))


if __name__ == "__main__":
    main()
