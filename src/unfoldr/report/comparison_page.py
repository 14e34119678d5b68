"""The page of a comparison, with enlargements and error maps as in the MRI paper's figures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unfoldr.report.comparison import COLUMNS, Cells, Evaluation, Result
from unfoldr.report.exhibits import ERROR_COLOURS, ERROR_GAIN, Exhibit
from unfoldr.report.figures import exhibit_figure, rate_figure
from unfoldr.report.page import picture_uri, vector_uri, write_page


def write_report(path: Path, evaluation: Evaluation, exhibits: Sequence[Exhibit]) -> None:
    results, ramp = evaluation.results, np.linspace(0, 1, 256)[None]
    files = len({result.file for result in results})
    plot = rate_figure(evaluation.summary())
    write_page(
        path,
        "comparison.html",
        evaluation=evaluation,
        files=files,
        plot=plot and {"svg": vector_uri(plot, "svg"), "pdf": vector_uri(plot, "pdf")},
        bars={"grey": picture_uri(ramp, 1), "error": picture_uri(ramp, 1, ERROR_COLOURS)},
        gain=ERROR_GAIN,
        sections=[_section(exhibit, results) for exhibit in exhibits],
        details=_details(results) if files > 1 else None,
    )


def _details(results: Sequence[Result]) -> Cells:
    names = [name for name in COLUMNS if any(getattr(r, name) is not None for r in results)]
    rows = [
        [r.file, r.method + " (failed)" * bool(r.failure), r.mask, f"{r.acceleration:.2f}×"]
        + ["" if (v := getattr(r, n)) is None else format(v, COLUMNS[n].format) for n in names]
        for r in results
    ]
    return ["File", "Method", "Mask", "Net rate", *(COLUMNS[name].title for name in names)], rows


def _caption(result: Result) -> str:
    if result.psnr is None:
        return f"held-out NMSE {result.held_out_nmse:.4f}"
    return f"{result.psnr:.2f} dB / {result.ssim:.4f}"


def _section(exhibit: Exhibit, results: Sequence[Result]) -> dict[str, Any]:
    own = [r for r in results if (r.file, r.mask) == (exhibit.file, exhibit.mask)]
    captions = {result.method: _caption(result) for result in own if not result.failure}
    truth, white, moving = exhibit.reference, exhibit.white, len(exhibit.guide) > 1
    rows, columns = enlarged = exhibit.enlarged
    column = (columns.start + columns.stop) // 2
    panels = []
    shown = [] if truth is None else [("Reference", truth)]
    for name, image in [*shown, *exhibit.pictures.items()]:
        error = None if truth is None or image is truth else (image - truth).abs()
        panels.append(
            {
                "name": name,
                "caption": "fully sampled" if image is truth else captions[name],
                "picture": picture_uri(image, white),
                "zoom": picture_uri(image[:, rows, columns], white),
                "profile": moving and picture_uri(image[:, rows, column].T, white),
                "error": error is not None
                and picture_uri(error, white / ERROR_GAIN, ERROR_COLOURS),
            }
        )
    box = [
        100 * value / size
        for part, size in zip(enlarged, exhibit.guide.shape[1:], strict=True)
        for value in (part.start, part.stop - part.start)
    ]
    return {
        "exhibit": exhibit,
        "panels": panels,
        "box": box,
        "white": white,
        "acceleration": own[0].acceleration,
        "frames": len(exhibit.guide),
        "pdf": vector_uri(exhibit_figure(exhibit, captions), "pdf"),
    }
