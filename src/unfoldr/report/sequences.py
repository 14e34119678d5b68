"""Scores of recovered sequences: as rows, as a table, and as a page with curves and frames."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from torch import Tensor

from unfoldr.report.page import figure_uri, picture_uri, rgb_uri, write_page
from unfoldr.report.tables import text_table

_HEADER = ("Clip", "Model", "Samples", "PSNR", "Gain", "SSIM", "Parameters")
_ERROR_PEAK = 0.1
_LEAST_ERROR = 1e-12  # Keeps the PSNR of an exact frame finite, at 120 dB.


@dataclass(frozen=True)
class Outcome:
    """How one model did on one clip.

    Attributes:
        errors: The mean squared error at each time.
        ssim: None for frames too small to have one.
        pictures: The frames to show, each ``(channel, y, x)``.
        baseline: What to state the gain over; None for a baseline itself.
    """

    name: str
    rate: float
    parameters: int
    errors: list[float]
    ssim: float | None
    pictures: list[Tensor]
    baseline: "Outcome | None"

    @property
    def psnr(self) -> float:
        """Over all pixels, with a peak of 1."""
        return _decibels(fmean(self.errors))

    @property
    def curve(self) -> list[float]:
        return [_decibels(error) for error in self.errors]

    @property
    def gain(self) -> float:
        return self.psnr - (self.baseline or self).psnr


@dataclass(frozen=True)
class ClipScores:
    """A clip's outcomes, and its `originals` at the times that are `shown`."""

    name: str
    shown: list[int]
    originals: list[Tensor]
    outcomes: list[Outcome]

    def rows(self) -> list[dict[str, Any]]:
        facts = ("rate", "parameters", "psnr", "gain", "ssim")
        return [
            {"file": self.name, "method": outcome.name}
            | {fact: getattr(outcome, fact) for fact in facts}
            | {"psnr_per_frame": outcome.curve}
            for outcome in self.outcomes
        ]


def score_table(clips: Sequence[ClipScores]) -> str:
    return text_table(_HEADER, _cells(clips))


def write_video_report(path: Path, clips: Sequence[ClipScores]) -> None:
    """The table, and for each clip its PSNR by frame and some frames side by side."""
    sections = [(clip.name, _curves(clip), _strips(clip)) for clip in clips]
    values = {"header": _HEADER, "rows": _cells(clips), "error_peak": _ERROR_PEAK}
    write_page(path, "sequences.html", sections=sections, **values)


def _cells(clips: Sequence[ClipScores]) -> list[list[str]]:
    return [
        [
            clip.name,
            outcome.name,
            f"{outcome.rate:.1%}",
            f"{outcome.psnr:.2f}",
            f"{outcome.gain:+.2f}" if outcome.baseline else "",
            "" if outcome.ssim is None else f"{outcome.ssim:.3f}",
            f"{outcome.parameters:,}",
        ]
        for clip in clips
        for outcome in clip.outcomes
    ]


def _curves(clip: ClipScores) -> str:
    figure = Figure(figsize=(8, 3))
    axes = figure.add_subplot(xlabel="Frame", ylabel="PSNR (dB)")
    lines = [axes.plot(outcome.curve, ".-", markersize=3, lw=1)[0] for outcome in clip.outcomes]
    legend = axes.legend(lines, [outcome.name for outcome in clip.outcomes])
    for label in legend.get_texts():
        label.set_parse_math(False)
    return figure_uri(figure)


def _strips(clip: ClipScores) -> list[tuple[int, list[tuple[str, str]]]]:
    """For each shown time, the captions and images: original, recoveries, then their errors."""
    strips = []
    for index, (time, original) in enumerate(zip(clip.shown, clip.originals, strict=True)):
        frames, errors = [("Original", _frame_uri(original))], []
        for outcome in clip.outcomes:
            image = outcome.pictures[index]
            frames.append((outcome.name, _frame_uri(image)))
            error = (image - original).abs().mean(0).numpy()
            errors.append((f"Error of {outcome.name}", picture_uri(error, _ERROR_PEAK, "magma")))
        strips.append((time, frames + errors))
    return strips


def _frame_uri(frame: Tensor) -> str:
    return rgb_uri(frame.movedim(0, -1)) if len(frame) > 1 else picture_uri(frame[0], 1)


def _decibels(error: float) -> float:
    return -10 * math.log10(max(error, _LEAST_ERROR))
