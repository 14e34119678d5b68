"""The scores of MRI methods side by side: as data, as a table, and as a page with pictures."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor

from unfoldr.core.filters import box_mean
from unfoldr.report.page import picture_uri, write_page
from unfoldr.report.tables import text_table

ERROR_GAIN = 10

_COLUMNS = {
    "psnr": ("PSNR (dB)", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "nmse": ("NMSE", ".5f"),
    "lesion_contrast": ("Lesion contrast kept", ".0%"),
    "held_out_nmse": ("Held-out NMSE", ".4f"),
    "seconds": ("Seconds per slice", ".2f"),
}


@dataclass(frozen=True)
class Result:
    """One method on one file. Scores that do not apply are None."""

    file: str
    method: str
    acceleration: float
    seconds: float
    psnr: float | None = None
    ssim: float | None = None
    nmse: float | None = None
    lesion_contrast: float | None = None
    held_out_nmse: float | None = None


@dataclass(frozen=True)
class Exhibit:
    """One slice ``(time, y, x)`` as each method sees it, and as it is if that is known."""

    file: str
    place: str
    simulated: bool
    reference: Tensor | None
    pictures: dict[str, Tensor]


@dataclass(frozen=True)
class Evaluation:
    """What `unfoldr.evaluate` found."""

    mask: str
    results: list[Result]
    failures: dict[str, str] = field(default_factory=dict)
    """The message of each file in a folder that could not be scored."""

    def means(self) -> dict[str, dict[str, float]]:
        """Each method's scores, averaged over the files that have them."""
        scores: dict[str, dict[str, list[float]]] = {}
        for result in self.results:
            for name in _COLUMNS:
                if (value := getattr(result, name)) is not None:
                    scores.setdefault(result.method, {}).setdefault(name, []).append(value)
        return {
            method: {name: fmean(values) for name, values in own.items()}
            for method, own in scores.items()
        }

    def to_json(self) -> dict[str, Any]:
        """Plain data. JSON has no infinity, so the PSNR of an exact picture is null."""
        return {
            "mask": self.mask,
            "mean": {method: _finite(scores) for method, scores in self.means().items()},
            "results": [_finite(asdict(result)) for result in self.results],
            "failures": self.failures,
        }

    def table(self) -> str:
        return text_table(*_cells(self.means()))


def write_report(path: Path, evaluation: Evaluation, exhibits: list[Exhibit]) -> None:
    """The page, with enlargements and error maps as in figures 7 and 8 of the MRI paper."""
    results = evaluation.results
    files = dict.fromkeys(result.file for result in results)
    by_file = {file: {r.method: asdict(r) for r in results if r.file == file} for file in files}
    each = {f"{result.file}: {result.method}": asdict(result) for result in results}
    write_page(
        path,
        "comparison.html",
        evaluation=evaluation,
        summary=_cells(evaluation.means()),
        details=_cells(each, "File and method") if len(files) > 1 else None,
        files=len(files),
        gain=ERROR_GAIN,
        sections=[_section(exhibit, by_file[exhibit.file]) for exhibit in exhibits],
    )


def _finite(values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in values.items()
        if value is not None
    }


def _cells(
    scores: dict[str, dict[str, Any]], first: str = "Method"
) -> tuple[list[str], list[list[str]]]:
    names = [n for n in _COLUMNS if any(own.get(n) is not None for own in scores.values())]
    rows = [
        [label, *("" if own.get(n) is None else format(own[n], _COLUMNS[n][1]) for n in names)]
        for label, own in scores.items()
    ]
    return [first, *(_COLUMNS[name][0] for name in names)], rows


def _section(exhibit: Exhibit, scores: dict[str, dict[str, Any]]) -> dict[str, Any]:
    truth = exhibit.reference
    model = list(exhibit.pictures.values())[-1] if truth is None else truth
    white = float(np.percentile(model, 99.5))
    moving = len(model) > 1
    rows, columns = zoom = _busiest(model.var(0) if moving else _edges(model[0]), moving)
    column = (columns.start + columns.stop) // 2
    panels = []
    shown = [] if truth is None else [("Reference", truth)]
    for name, picture in [*shown, *exhibit.pictures.items()]:
        error = None if truth is None or picture is truth else (picture - truth).abs()
        panels.append(
            {
                "name": name,
                "scores": None if picture is truth else scores[name],
                "picture": picture_uri(picture, white),
                "zoom": picture_uri(picture[:, rows, columns], white),
                "profile": moving and picture_uri(picture[:, rows, column].T, white),
                "error": error is not None and picture_uri(error, white / ERROR_GAIN, "inferno"),
            }
        )
    box = [
        100 * value / size
        for part, size in zip(zoom, model.shape[1:], strict=True)
        for value in (part.start, part.stop - part.start)
    ]
    rate = next(iter(scores.values()))["acceleration"]
    return {
        "exhibit": exhibit,
        "panels": panels,
        "box": box,
        "acceleration": rate,
        "frames": len(model),
    }


def _edges(picture: Tensor) -> Tensor:
    return (picture.diff(dim=0)[:, 1:].abs() + picture.diff(dim=1)[1:].abs()).sqrt()


def _busiest(interest: Tensor, anywhere: bool) -> tuple[slice, slice]:
    """The square of the greatest `interest`, near the middle of the picture or `anywhere`."""
    side = min(interest.shape) // (6 if anywhere else 8) * 2 + 1
    top, left = (side // 2 if anywhere else size * 3 // 8 for size in interest.shape)
    middle = box_mean(interest, side)[top : -top or None, left : -left or None]
    row, column = divmod(int(middle.argmax()), middle.shape[1])
    row, column = top + row - side // 2, left + column - side // 2
    return slice(row, row + side), slice(column, column + side)
