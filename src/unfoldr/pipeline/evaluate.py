"""``unfoldr eval``."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import cast

import numpy as np
from torch import Tensor

from unfoldr import progress
from unfoldr.core.devices import pick_device
from unfoldr.errors import UnfoldrError, about, explained
from unfoldr.io.reading import parsing
from unfoldr.io.scans import SCAN_SUFFIXES
from unfoldr.io.sequences import video
from unfoldr.io.sequences.mnist import is_mnist
from unfoldr.io.targets import Target, replacing, samples_in
from unfoldr.options.groups import Reading, Source, listed
from unfoldr.options.record import takes
from unfoldr.options.scans import EvalOptions
from unfoldr.pipeline.bench import entries
from unfoldr.pipeline.bench.masks import named_masks
from unfoldr.pipeline.bench.scoring import AS_MEASURED, Bench, Findings
from unfoldr.pipeline.stages.open import opened, to_numpy
from unfoldr.pipeline.video.evaluate import SequenceEvaluation, evaluate_sequences
from unfoldr.report.comparison import Evaluation, with_failures_counted
from unfoldr.report.comparison_page import write_report
from unfoldr.report.page import page_target
from unfoldr.report.tables import write_table

_MOST_EXHIBITS = 12


@takes(EvalOptions)
def evaluate(options: EvalOptions) -> Evaluation | SequenceEvaluation:
    """Gives the scores, with ``table()`` and ``to_json()``. Video goes to `evaluate_sequences`."""
    source, trained, report = options.source, listed(options.models), options.report
    baseline, fit_scale, overwrite = options.baseline, options.fit_scale, options.overwrite
    weights = [getattr(model, "path", model) for model in trained]
    tables = [] if options.csv is None else [Target(Path(options.csv), "table")]
    for_scans = options.methods, options.axes, options.images, baseline, options.subject, fit_scale
    if not any(for_scans) and options.trajectory is None and _holds_sequences(source):
        with replacing(tables, [source, *weights], overwrite) as stages:
            clips = evaluate_sequences(
                cast(Source, source), trained, report=report, overwrite=overwrite
            )
            for table in tables:
                write_table(stages[table.path], clips.to_json()["results"])
        return clips

    scans, masks = entries.named_scans(source), named_masks(options.mask)
    device = pick_device(options.device)
    inside = entries.named_methods(options.scored, trained, device, options.settings)
    saved = entries.named_images(options.images or {}, list(scans), Bench({}, masks).sweep)
    if shared := [name for name in saved if name in inside]:
        raise UnfoldrError(f"Two methods are called {shared[0]}.", "Give the images another name.")
    options.check_baseline([*inside, *saved])
    bench = Bench(inside | saved, masks, options.lesions, fit_scale)
    pattern = None if options.subject is None else re.compile(options.subject)
    tuned = [f"{name} ran with {each.settings}." for name, each in inside.items() if each.settings]
    pages = [] if report is None else [page_target(report)]
    images = [file for each in saved.values() for files in each.found.values() for file in files]
    inputs = [*scans.values(), *weights, *images, *listed(options.mask), options.trajectory]
    with replacing([*tables, *pages], inputs, overwrite) as stages:
        found, failures = _score_all(bench, scans, pattern, options, bool(pages))
        retrospective = any(result.mask != AS_MEASURED for result in found.results)
        evaluation = Evaluation(
            "; ".join(bench.sweep) if retrospective else AS_MEASURED,
            with_failures_counted(found.results),
            failures,
            baseline,
            [*tuned, *found.notes],
            fit_scale,
        )
        for table in tables:
            write_table(stages[table.path], evaluation.rows())
        for page in pages:
            write_report(stages[page.path], evaluation, found.exhibits)
    return evaluation


def _score_all(
    bench: Bench,
    scans: Mapping[str, entries.Entry],
    pattern: re.Pattern[str] | None,
    reading: Reading,
    exhibits: bool,
) -> tuple[Findings, dict[str, str]]:
    """Also what failed on each scan. That is raised instead if it leaves nothing to compare."""
    total, failures = Findings(), dict[str, str]()
    subjects: dict[object, int] = {}
    for number, (name, entry) in enumerate(scans.items(), 1):
        place = entry if isinstance(entry, Path) else name
        try:
            with ExitStack() as resources:
                with about(None if isinstance(entry, Path) else name):
                    scan = opened(entry, reading, resources)
                with about(place):
                    key = entries.subject_key(scan, name, pattern)
                    subject = subjects.setdefault(key, len(subjects) + 1)
                    wanted = exhibits and len(total.exhibits) < _MOST_EXHIBITS
                    found = bench.score(scan, name, subject, wanted)
        except Exception as error:
            told = explained(error)
            found = Findings(
                errors=[UnfoldrError(told.cause.removeprefix(f"{place}: "), told.remedy)]
            )
            if not isinstance(error, UnfoldrError):
                found.errors[0].__cause__ = error
        total.results += found.results
        total.exhibits += found.exhibits
        total.notes += found.notes
        nothing = number == len(scans) and all(result.failure for result in total.results)
        if found.errors and (nothing or len(scans) == len(bench.sweep) == 1):
            first = found.errors[0]
            raise UnfoldrError(f"{place}: {first.cause}", first.remedy) from first.__cause__
        for message in (*found.notes, *(f"{place}: {error}" for error in found.errors)):
            progress.note(message)
        if found.errors:
            failures[name] = "\n".join(f"{name}: {error.cause}" for error in found.errors)
        if len(scans) > 1:
            progress.note(f"{number}/{len(scans)}: {name}")
    return total, failures


def _holds_sequences(source: object) -> bool:
    """Whether there is video, MNIST or real frames at `source`, and no complex array."""
    if not isinstance(source, str | PathLike):
        return isinstance(source, np.ndarray | Tensor) and to_numpy(source).dtype.kind in "buif"
    files = sorted(path.iterdir()) if (path := Path(source)).is_dir() else [path]
    if any(map(samples_in, [path, *files])):
        return False
    real = []
    for file in filter(Path.is_file, files):
        if file.suffix.lower() == ".npy":
            try:
                with parsing():
                    real.append(np.lib.format.open_memmap(file, "r").dtype.kind in "buif")
            except UnfoldrError:
                continue  # Whichever reader gets it says what is wrong.
        elif file.suffix.lower() in video.SUFFIXES or is_mnist(file):
            real.append(True)
        elif file.suffix.lower() in SCAN_SUFFIXES:
            real.append(False)
    return bool(real) and all(real)
