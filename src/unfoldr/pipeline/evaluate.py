"""``unfoldr eval``."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import Tensor

from unfoldr import progress
from unfoldr.arguments import checked
from unfoldr.core.devices import Device, pick_device
from unfoldr.errors import UnfoldrError, about, explained
from unfoldr.io.reading import parsing
from unfoldr.io.scans import SCAN_SUFFIXES
from unfoldr.io.sequences import video
from unfoldr.io.sequences.mnist import is_mnist
from unfoldr.io.targets import replacing
from unfoldr.io.trajectories import TrajectorySource
from unfoldr.models.loading import ModelSource
from unfoldr.pipeline.bench import entries
from unfoldr.pipeline.bench.masks import MaskSource, named_masks
from unfoldr.pipeline.bench.scoring import AS_MEASURED, Bench, Findings
from unfoldr.pipeline.catalogue import MethodSource
from unfoldr.pipeline.stages.open import Reading, Source, opened, to_numpy
from unfoldr.pipeline.video.evaluate import SequenceEvaluation, evaluate_sequences
from unfoldr.report.comparison import Evaluation, with_failures_counted
from unfoldr.report.comparison_page import write_report
from unfoldr.report.page import page_target
from unfoldr.report.tables import table_target, write_table

_Name = str | Path

_USUAL_METHODS = ("zero-filled", "grappa", "auto")
_MOST_EXHIBITS = 12


@checked
def evaluate(
    source: Source | Sequence[Source] | Mapping[str, Source],
    methods: MethodSource | Sequence[MethodSource] | Mapping[str, MethodSource] = (),
    models: ModelSource | Sequence[ModelSource] = (),
    *,
    images: Mapping[str, Source] | None = None,
    mask: MaskSource | Sequence[MaskSource] | None = None,
    baseline: str | None = None,
    subject: str | None = None,
    fit_scale: bool = False,
    lesions: bool = False,
    csv: _Name | None = None,
    report: _Name | None = None,
    axes: str | Sequence[str] | None = None,
    variable: str | None = None,
    trajectory: TrajectorySource | None = None,
    matrix: int | None = None,
    frame_shots: int | None = None,
    device: Device | None = None,
    overwrite: bool = False,
) -> Evaluation | SequenceEvaluation:
    """Compare methods, trained models and saved pictures on the same data.

    Fully sampled scans are undersampled and scored against themselves. Undersampled scans are
    scored on measured samples that the methods do not get. Video goes to `evaluate_sequences`.

    Args:
        source: A file, a folder, or an array or tensor of k-space; a list of those; or a dict of
            files and arrays by name. Of several scans, a bad one is listed and the rest are scored.
        methods: Names, or callables as for `reconstruct`; in a dict, by what to call them. By
            default zero-filled, and if no model is given, grappa and auto.
        models: Run folders, model files, or what `load_model` gave.
        images: By what to call them, folders of pictures that other programs made, named like the
            scans. ``{accel}`` in a path stands for each rate. For one scan, also a file or array.
        mask: A `MaskSpec`, or an array of ones and zeros or its file; or a list of those, for a
            sweep. By default every 4th line and 24 centre lines.
        baseline: What the others are compared with, scan by scan. By default the first method.
        subject: A regular expression for the part of a scan's name that tells whose it is. By
            default the files say, or else each is a subject.
        fit_scale: Give every picture of a scan the one factor that brings it nearest the reference.
        lesions: Also put small spots into the reference, and measure how much of them is kept.
        csv: A table to write, with a row for each scan, method and mask.
        report: An HTML page to write, with plots, pictures and error maps.
        axes: The names of an array's axes.
        variable: Which array, group or measurement of the file to read.
        trajectory, matrix, frame_shots: As for `reconstruct`.
        device: By default CUDA where present, or else the CPU.
        overwrite: Also replace files that are not unfoldr's own of the same kind, but no input.
    """
    trained = _listed(models)
    asked = methods if isinstance(methods, Mapping) else _listed(methods)
    weights = [getattr(model, "path", model) for model in trained]
    tables = [] if csv is None else [table_target(csv)]
    for_scans = asked, axes, images, baseline, subject, fit_scale, trajectory is not None
    if not any(for_scans) and _holds_sequences(source):
        with replacing(tables, [source, *weights], overwrite) as stages:
            clips = evaluate_sequences(
                cast(Source, source), trained, report=report, overwrite=overwrite
            )
            for table in tables:
                write_table(stages[table.path], clips.to_json()["results"])
        return clips

    scans, masks = entries.named_scans(source), named_masks(mask)
    usual = _USUAL_METHODS[: 1 if trained else None]
    inside = entries.named_methods(asked or usual, trained, pick_device(device))
    saved = entries.named_pictures(images or {}, list(scans), Bench({}, masks).sweep)
    bench = Bench(inside | saved, masks, lesions, fit_scale)
    _check_names([*inside, *saved], baseline)
    reading = Reading(axes, variable, trajectory, matrix, frame_shots)
    pattern = entries.subject_pattern(subject)
    pages = [] if report is None else [page_target(report)]
    pictures = [file for each in saved.values() for files in each.found.values() for file in files]
    inputs = [*scans.values(), *weights, *pictures, *_listed(mask), trajectory]
    with replacing([*tables, *pages], inputs, overwrite) as stages:
        found, failures = _score_all(bench, scans, pattern, reading, bool(pages))
        retrospective = any(result.mask != AS_MEASURED for result in found.results)
        evaluation = Evaluation(
            "; ".join(bench.sweep) if retrospective else AS_MEASURED,
            with_failures_counted(found.results),
            failures,
            baseline,
            found.notes,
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
                with nullcontext() if isinstance(entry, Path) else about(name):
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


def _listed(given: object) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _check_names(names: Sequence[str], baseline: str | None) -> None:
    for name in names:
        if names.count(name) > 1:
            raise UnfoldrError(f"Two methods are called {name}.", "Give the pictures another name.")
    if baseline is not None and baseline not in names:
        raise UnfoldrError(
            f"The baseline {baseline!r} is not among the methods.",
            f"Add it to them, or use one of: {', '.join(names)}.",
        )


def _holds_sequences(source: object) -> bool:
    """Whether there is video, MNIST or real frames at `source`, and no complex array."""
    if not isinstance(source, str | PathLike):
        return isinstance(source, np.ndarray | Tensor) and to_numpy(source).dtype.kind in "buif"
    files = sorted(path.iterdir()) if (path := Path(source)).is_dir() else [path]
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
