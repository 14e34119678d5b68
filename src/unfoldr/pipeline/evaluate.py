"""``unfoldr eval``."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from unfoldr import progress
from unfoldr.core.devices import Device, pick_device
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.reading import parsing
from unfoldr.io.scans import SCAN_SUFFIXES, find_scans, open_scan
from unfoldr.io.sequences import video
from unfoldr.io.sequences.mnist import is_mnist
from unfoldr.io.targets import replacing
from unfoldr.models.loading import ModelSource
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.pipeline.catalogue import MethodSource, choose
from unfoldr.pipeline.method import Method
from unfoldr.pipeline.scoring import score_scan
from unfoldr.pipeline.video.evaluate import SequenceEvaluation, evaluate_sequences
from unfoldr.report.comparison import Evaluation, Exhibit, Result, write_report
from unfoldr.report.page import page_target

Name = str | Path

_USUAL_METHODS = ("zero-filled", "grappa", "auto")
_MOST_EXHIBITS = 12


def evaluate(
    source: Name,
    methods: MethodSource | Sequence[MethodSource] = (),
    models: ModelSource | Sequence[ModelSource] = (),
    *,
    mask: MaskSpec | None = None,
    lesions: bool = False,
    report: Name | None = None,
    axes: str | Sequence[str] | None = None,
    variable: str | None = None,
    device: Device | None = None,
    overwrite: bool = False,
) -> Evaluation | SequenceEvaluation:
    """Compare methods and trained models on the same data.

    Fully sampled scans are undersampled and scored against themselves. Undersampled scans are
    scored on measured samples that the methods do not get. Video goes to `evaluate_sequences`.

    Args:
        source: A file or a folder. In a folder, a bad file is listed and the rest are scored.
        methods: Names, or callables as for `reconstruct`. By default zero-filled, and if no
            model is given, grappa and auto.
        models: Run folders, model files, or what `load_model` gave.
        mask: By default every 4th line and 24 centre lines.
        lesions: Also put small spots into the reference, and measure how much of them is kept.
        report: An HTML page to write, with pictures and error maps.
        axes: The names of an array's axes.
        variable: Which array, group or measurement of the file to read.
        device: By default CUDA where present, or else the CPU.
        overwrite: Also replace files that are not unfoldr's own of the same kind, but no input.
    """
    names = [methods] if isinstance(methods, str) or callable(methods) else list(methods)
    trained = [models] if isinstance(models, ModelSource) else list(models)
    if not names and not axes and _holds_sequences(Path(source)):
        return evaluate_sequences(source, trained, report=report, overwrite=overwrite)
    files = find_scans(source)
    contestants = _contestants(
        names or _USUAL_METHODS[: 1 if trained else None], trained, pick_device(device)
    )
    targets = [] if report is None else [page_target(report)]
    inputs = [*files, *(getattr(model, "path", model) for model in trained)]
    results: list[Result] = []
    exhibits: list[Exhibit] = []
    failures = {}
    with replacing(targets, inputs, overwrite) as stages:
        for file in files:
            try:
                with open_scan(file, axes, variable) as scan, about(file):
                    wanted = report is not None and len(exhibits) < _MOST_EXHIBITS
                    scores, shown = score_scan(scan, file.name, contestants, mask, lesions, wanted)
            except UnfoldrError as error:
                if file == files[-1] and not results:
                    raise
                progress.note(str(error))
                failures[file.name] = f"{file.name}{error.cause.removeprefix(str(file))}"
            else:
                results += scores
                exhibits += shown
        retrospective = any(result.psnr is not None for result in results)
        evaluation = Evaluation(
            str(mask or MaskSpec()) if retrospective else "as measured", results, failures
        )
        if report is not None:
            write_report(stages[Path(report)], evaluation, exhibits)
    return evaluation


def _contestants(
    names: Sequence[MethodSource], models: Sequence[ModelSource], device: Device
) -> dict[str, Method]:
    """Each under its name, or under its path where models share a name."""
    contestants = {
        method.name: method for method in (choose(name, device=device) for name in names)
    }
    trained = {
        str(getattr(model, "path", model)): choose(model=model, device=device) for model in models
    }
    taken = [method.name for method in (*contestants.values(), *trained.values())]
    for path, method in trained.items():
        label = method.name if taken.count(method.name) == 1 else f"model {path}"
        contestants[label] = method
    return contestants


def _holds_sequences(source: Path) -> bool:
    """Whether there is video, MNIST or real frames at `source`, and no complex array."""
    files = sorted(source.iterdir()) if source.is_dir() else [source]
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
