"""``unfoldr eval`` for sequences: measure, recover and score, frame by frame."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from unfoldr import progress
from unfoldr.arguments import checked
from unfoldr.core.metrics import ssim
from unfoldr.io.sequences.signals import Layout, Signals, open_signals
from unfoldr.io.targets import replacing
from unfoldr.models.loading import Model, ModelSource, as_model, shipped
from unfoldr.pipeline.video.sensing import DEFAULT_MODEL, Codec, SignalSource
from unfoldr.report.page import page_target
from unfoldr.report.sequences import ClipScores, Outcome, score_table, write_video_report
from unfoldr.sequence.blocks import cycling_dct
from unfoldr.sequence.digits import moving_digits
from unfoldr.sequence.model import LeastNorm
from unfoldr.tasks.data.sequences import find_material, read_digits

_TEST_SEQUENCES = 500
_SHOWN_FRAMES = 4


@dataclass(frozen=True)
class SequenceEvaluation:
    """For each clip, the scores of the baseline and of each model."""

    clips: list[ClipScores]

    def to_json(self) -> dict[str, Any]:
        return {"results": [row for clip in self.clips for row in clip.rows()]}

    def table(self) -> str:
        return score_table(self.clips)


@checked
def evaluate_sequences(
    source: SignalSource,
    models: Sequence[ModelSource] | ModelSource = (),
    *,
    report: str | Path | None = None,
    name: str = "array",
    overwrite: bool = False,
) -> SequenceEvaluation:
    """Score `models` against keeping as many of each block's lowest DCT terms.

    `source` is a video, an array of frames, MNIST's idx file, or a folder of those. MNIST gives
    500 sequences from its last tenth, which training leaves out. `report` names an HTML page,
    and `name` is what the scores call an array. `overwrite` lets the page replace any file but an
    input.
    """
    asked = [models] if isinstance(models, str | Path | Model) else models
    loaded = [as_model(model) for model in asked]
    digits, files = find_material([Path(source)]) if isinstance(source, str | Path) else ([], [])
    targets = [] if report is None else [page_target(report)]
    inputs = [*digits, *files, *(model.path for model in loaded)]
    with replacing(targets, inputs, overwrite) as stages:
        clips = [
            _score_clip(label, signals, loaded or [as_model(shipped(default))])
            for label, signals, default in _clips(source, name, digits, files)
        ]
        if report is not None:
            write_video_report(stages[Path(report)], clips)
    return SequenceEvaluation(clips)


def _clips(
    source: SignalSource, array_name: str, digits: list[Path], clips: list[Path]
) -> Iterator[tuple[str, Signals, str]]:
    """Each clip's name and frames, and the shipped model that suits it."""
    if not isinstance(source, str | Path):
        yield array_name, open_signals(source), DEFAULT_MODEL
        return
    if digits:
        unseen = read_digits(digits).parts()[-1]
        frames = moving_digits(unseen, 20, _TEST_SEQUENCES, np.random.default_rng(0))
        yield "Moving MNIST", open_signals(frames), "digits"
    for path in clips:
        name = path.name if path == Path(source) else str(path.relative_to(source))
        yield name, open_signals(path), DEFAULT_MODEL


def _score_clip(name: str, signals: Signals, models: Sequence[Model]) -> ClipScores:
    layout = signals.layout
    shown = sorted({round(t) for t in np.linspace(0, layout.full[1] - 1, _SHOWN_FRAMES)})
    codecs = [Codec.of(model) for model in models]
    baselines = {}
    for block, measured in dict.fromkeys((codec.block, codec.measured) for codec in codecs):
        lowest = Codec(LeastNorm(cycling_dct(block, measured, phases=1)), block)
        baselines[block, measured] = _run(f"{measured} lowest DCT terms", lowest, signals, shown)
    outcomes = [
        _run(model.name, codec, signals, shown, baselines[codec.block, codec.measured])
        for model, codec in zip(models, codecs, strict=True)
    ]
    originals = [
        picture
        for span, piece in zip(layout.spans(), signals.pieces(), strict=True)
        for picture in _pictures(piece, span, shown, signals)
    ]
    return ClipScores(name, shown, originals, [*baselines.values(), *outcomes])


def _run(
    name: str, codec: Codec, signals: Signals, shown: list[int], baseline: Outcome | None = None
) -> Outcome:
    """Stream the clip through `codec`."""
    layout = signals.layout
    sequences, length = layout.full[:2]
    estimates = codec.recover(codec.measure(signals.pieces(), layout), layout)
    spans = progress.track(layout.spans(), name)
    errors, similarity = torch.zeros(length, dtype=torch.float64), 0.0
    pictures: list[Tensor] = []
    for span, truth, estimate in zip(spans, signals.pieces(), estimates, strict=True):
        errors[span[1]] += (estimate - truth).square().mean((2, 3, 4)).sum(0) / sequences
        if _fits_ssim(layout):
            similarity += ssim(truth, estimate, 1.0) * truth.numel() / math.prod(layout.shape)
        pictures += _pictures(estimate, span, shown, signals)
    return Outcome(
        name=name,
        rate=codec.measured / math.prod(codec.block),
        parameters=sum(p.numel() for p in codec.network.parameters()) if baseline else 0,
        errors=errors.tolist(),
        ssim=similarity if _fits_ssim(layout) else None,
        pictures=pictures,
        baseline=baseline,
    )


def _fits_ssim(layout: Layout) -> bool:
    return min(layout.size) >= 7


def _pictures(
    piece: Tensor, span: tuple[slice, slice], shown: list[int], signals: Signals
) -> list[Tensor]:
    """Those of the first sequence's `shown` frames that lie in this piece, in square pixels."""
    sequences, times = span
    inside = [t for t in shown if sequences.start == 0 and times.start <= t < times.stop]
    size = signals.playback.shown_size(*signals.layout.size)
    return [interpolate(piece[:1, t - times.start], size, mode="bilinear")[0] for t in inside]
