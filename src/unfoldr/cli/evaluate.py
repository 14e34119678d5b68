"""``unfoldr eval`` and ``unfoldr demo``."""

import json as json_format
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import unfoldr
from unfoldr import progress
from unfoldr.cli.options import (
    Axes,
    DeviceName,
    Flag,
    FrameShots,
    MaskOptions,
    MatrixSide,
    Output,
    Overwrite,
    TrajectoryName,
    Variable,
)
from unfoldr.cli.own_code import resolve_method
from unfoldr.errors import UnfoldrError

Repeatable = Annotated[list[str] | None, Parameter(negative=())]


@Parameter(name="*", group="Mask")
@dataclass(frozen=True)
class SweepOptions:
    """How to undersample, at one rate or several.

    Args:
        mask: line, grid, random, equispaced (fastMRI's two) or poisson; for a time series also
            interleaved or kt-random; the trajectories radial180, radial360, golden or spiral; or a
            file of ones and zeros. Repeatable. Default: line, or grid for a rate like 3x3.
        accel: The stride of a line, grid or interleaved mask (4, 3x3), or the others' net rate.
            Repeat it for a sweep. Default: 4.
        acs: The width of the fully sampled centre. Default: 24; for fastMRI's masks its share of
            the lines; 4 for interleaved and kt-random.
        shift: The lines by which an interleaved mask moves in each frame. Default: 3 for a stride
            of 8, and likewise for others.
        seed: With the file's name, fixes the random masks.
    """

    mask: Repeatable = None
    accel: Repeatable = None
    acs: int | None = None
    shift: int | None = None
    seed: int = 0

    def masks(self) -> list[Any]:
        """The files, and each kind of mask at each rate."""
        files = [name for name in self.mask or () if Path(name).suffix]
        kinds: list[Any] = (
            [name for name in self.mask if name not in files] if self.mask else [None]
        )
        if not kinds and (self.accel, self.acs, self.shift) != (None, None, None):
            raise UnfoldrError(
                f"The mask {files[0]} has a rate and a centre of its own.",
                "Leave out --accel, --acs and --shift.",
            )
        return files + [
            MaskOptions(kind, rate, self.acs, self.shift, self.seed).spec()
            for kind in kinds
            for rate in self.accel or [MaskOptions.accel]
        ]


def eval_command(
    source: Path,
    /,
    *,
    method: Repeatable = None,
    model: Repeatable = None,
    images: Repeatable = None,
    sampling: SweepOptions | None = None,
    baseline: str | None = None,
    subject: str | None = None,
    fit_scale: Flag = False,
    lesions: Flag = False,
    json: Flag = False,
    csv: Path | None = None,
    report: Path | None = None,
    axes: Axes = None,
    variable: Variable = None,
    trajectory: TrajectoryName = None,
    matrix: MatrixSide = None,
    frame_shots: FrameShots = None,
    device: DeviceName = None,
    overwrite: Overwrite = False,
) -> None:
    """Score methods, models and saved pictures on the same data.

    A fully sampled scan is undersampled and is its own reference. An undersampled scan is scored
    on measured samples that the methods do not get. A video is measured and recovered.

    Args:
        source: A scan, a video or an array of frames, or a folder of them.
        method: A method to score: its name, or your own as module:function or file.py:function.
            Repeatable. Default: zero-filled, grappa and auto.
        model: A run folder, a model file or a shipped model's name. Repeatable.
        images: NAME=DIR, a folder of pictures that another program made, named like the scans.
            {accel} in DIR stands for each rate. Repeatable.
        baseline: What the others are compared with, scan by scan. Default: the first method.
        subject: A regular expression for the part of a file's name that tells whose scan it is.
        fit_scale: Scale each method's picture of a scan to the reference, by least squares.
        lesions: Also put small spots into the reference, and report how much of them is kept.
        json: Print one JSON object in place of the table.
        csv: Write a table with a row for each file, method and mask.
        report: Write one HTML page with the scores, plots, pictures and error maps.
    """
    texts = list(dict.fromkeys(method or ()))
    names = [text.rpartition(":")[2] for text in texts]
    shared = {text: names.count(name) > 1 for text, name in zip(texts, names, strict=True)}
    if baseline in shared and not shared[baseline]:
        baseline = names[texts.index(baseline)]
    evaluation = unfoldr.evaluate(
        source,
        [resolve_method(text, shared[text]) for text in texts],
        model or (),
        images=_folders(images or []),
        mask=sampling and sampling.masks(),
        baseline=baseline,
        subject=subject,
        fit_scale=fit_scale,
        csv=csv,
        lesions=lesions,
        report=report,
        axes=axes,
        variable=variable,
        trajectory=trajectory,
        matrix=matrix,
        frame_shots=frame_shots,
        device=device,
        overwrite=overwrite,
    )
    found = evaluation.to_json()
    print(json_format.dumps(found) if json else evaluation.table())
    if failures := found.get("failures"):
        raise UnfoldrError(
            f"Not everything could be scored on {', '.join(failures)}.",
            "The causes are printed above.",
        )


def _folders(pairs: list[str]) -> dict[str, Path]:
    folders = {}
    for name, _, folder in (pair.partition("=") for pair in pairs):
        if not name or not folder or name in folders:
            raise UnfoldrError(
                f"--images takes NAME=DIR, each name once, and got {' '.join(pairs)}.",
                "Give a name for the table and the folder, as in --images bart=pictures.",
            )
        folders[name] = Path(folder).expanduser()
    return folders


def demo_command(*, output: Output = Path("demo"), overwrite: Overwrite = False) -> None:
    """Simulate a scan and a video, recover them, and print the scores.

    Args:
        output: The folder for the data, the pictures and the reports.
    """
    scan, video = unfoldr.demo(output, overwrite=overwrite)
    print(f"A simulated 8-coil head, from every 4th line and 24 centre lines:\n\n{scan.table()}\n")
    print(f"A made-up video, from a quarter as many measurements as pixels:\n\n{video.table()}\n")
    progress.note(
        f"Open {output / 'report.html'}, {output / 'radial.png'} and {output / 'video.html'}."
    )
