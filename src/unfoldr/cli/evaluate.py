"""``unfoldr eval`` and ``unfoldr demo``."""

import json as json_format
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import unfoldr
from unfoldr import progress
from unfoldr.cli.options import Axes, DeviceName, Flag, MaskOptions, Output, Overwrite, Variable
from unfoldr.errors import UnfoldrError

Repeatable = Annotated[list[str] | None, Parameter(negative=())]


def eval_command(
    source: Path,
    /,
    *,
    method: Repeatable = None,
    model: Repeatable = None,
    sampling: MaskOptions | None = None,
    lesions: Flag = False,
    json: Flag = False,
    report: Path | None = None,
    axes: Axes = None,
    variable: Variable = None,
    device: DeviceName = None,
    overwrite: Overwrite = False,
) -> None:
    """Score methods and models on the same data.

    A fully sampled scan is undersampled and is its own reference. An undersampled scan is scored
    on measured samples that the methods do not get. A video is measured and recovered.

    Args:
        source: A scan, a video or an array of frames, or a folder of them.
        method: A method to score. Repeatable. Default: zero-filled, grappa and auto.
        model: A run folder, a model file or a shipped model's name. Repeatable.
        lesions: Also put small spots into the reference, and report how much of them is kept.
        json: Print one JSON object in place of the table.
        report: Write one HTML page with the scores, pictures and error maps.
    """
    evaluation = unfoldr.evaluate(
        source,
        method or (),
        model or (),
        mask=sampling and sampling.spec(),
        lesions=lesions,
        report=report,
        axes=axes,
        variable=variable,
        device=device,
        overwrite=overwrite,
    )
    found = evaluation.to_json()
    print(json_format.dumps(found) if json else evaluation.table())
    if failures := found.get("failures"):
        raise UnfoldrError(
            f"The scores leave out {', '.join(failures)}.", "The causes are printed above."
        )


def demo_command(*, output: Output = Path("demo"), overwrite: Overwrite = False) -> None:
    """Simulate a scan and a video, recover them, and print the scores.

    Args:
        output: The folder for the data, the pictures and the reports.
    """
    scan, video = unfoldr.demo(output, overwrite=overwrite)
    print(f"A simulated 8-coil head, from every 4th line and 24 centre lines:\n\n{scan.table()}\n")
    print(f"A made-up video, from a quarter as many measurements as pixels:\n\n{video.table()}\n")
    progress.note(f"Open {output / 'report.html'} and {output / 'video.html'}.")
