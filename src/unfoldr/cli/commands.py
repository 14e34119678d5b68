"""The commands. Each makes its record of options, which refuses a mistake, before its Python call.

That call is what imports torch.
"""

import json as json_format
import logging
import tomllib
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import unfoldr
from unfoldr import progress
from unfoldr.cli.options import Masks, Repeatable, command
from unfoldr.cli.own_code import resolve_method, unresolved
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.options import fits, learning, scans
from unfoldr.options.recon import ReconOptions


@command(learning.DemoOptions, positional=0)
def demo(**options: Any) -> None:
    output = Path(learning.DemoOptions(**options).output)
    scan, video = unfoldr.demo(**options)
    print(f"A simulated 8-coil head, from every 4th line and 24 centre lines:\n\n{scan.table()}\n")
    print(f"A made-up video, from a quarter as many measurements as pixels:\n\n{video.table()}\n")
    progress.note(
        f"In {output}, open report.html, radial.png, epi.png beside epi-uncorrected.png, "
        "maps/report.html and video.html."
    )


@command(scans.InfoOptions)
def info(
    json: Annotated[bool, Parameter(negative=(), help="Print one JSON object.")] = False,
    **options: Any,
) -> None:
    scans.InfoOptions(**options)
    found = unfoldr.info(**options)
    print(json_format.dumps(asdict(found)) if json else found)


@command(ReconOptions)
def recon(method: str | None = None, **options: Any) -> None:
    """A method of your own is given as module:function or file.py:function."""
    ReconOptions(method=method and unresolved(method), **options)
    resolved = method and resolve_method(method)
    unfoldr.reconstruct(method=resolved, **options)


@command(fits.FitOptions, positional=2)
def fit(source: list[Path], method: str | None = None, **options: Any) -> None:
    fits.FitOptions(source=source, method=method and unresolved(method), **options)
    unfoldr.fit(source=source, method=method and resolve_method(method), **options)


@command(scans.ServeOptions, positional=0, without=["background"])
def serve(**options: Any) -> None:
    stdio = scans.ServeOptions(**options).stdio
    log = logging.getLogger("unfoldr.server")
    # A pipe's one failure is the command's own, and is printed once.
    handler = logging.StreamHandler()
    handler.setLevel(logging.ERROR if stdio else logging.INFO)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    with ExitStack() as undo:
        undo.callback(log.setLevel, log.level)
        undo.callback(log.removeHandler, handler)
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        unfoldr.serve(**options)


@command(scans.UndersampleOptions, without=["mask"])
def undersample(masks: Masks = Masks(), **options: Any) -> None:  # noqa: B008
    options["mask"] = masks.one()
    scans.UndersampleOptions(**options)
    unfoldr.undersample(**options)


@command(learning.SimulateOptions, without=["mask"])
def simulate(
    images: list[Path],
    trajectory: Annotated[
        str | None,
        Parameter(help="Sample along radial180, radial360, golden or spiral, and not the grid."),
    ] = None,
    accel: Annotated[str, Parameter(help="The net rate of that trajectory.")] = "4",
    **options: Any,
) -> None:
    options |= {"images": images, "mask": MaskSpec(trajectory, accel) if trajectory else None}
    output = learning.SimulateOptions(**options).output
    progress.note(f"Wrote {len(unfoldr.simulate(**options))} simulated scans to {output}")


@command(learning.TrainOptions, without=["overrides", "backbone"])
def train(
    recipe: str,
    data: Annotated[list[Path], Parameter(consume_multiple=True)],
    steps: Annotated[int | None, Parameter(help="The number of training steps.")] = None,
    seed: Annotated[
        int | None, Parameter(help="The seed of the weights and of the order of the data.")
    ] = None,
    set: Annotated[
        Repeatable,
        Parameter(help="Override a field of the recipe, as in --set train.rate=3e-4. Repeatable."),
    ] = None,
    **options: Any,
) -> None:
    overrides = dict(map(_assignment, set or []))
    shortcuts = {"train.steps": steps, "train.seed": seed}
    overrides |= {key: value for key, value in shortcuts.items() if value is not None}
    learning.TrainOptions(recipe, data, overrides=overrides, **options)
    unfoldr.train(recipe, data, overrides=overrides, **options)


@command(scans.EvalOptions, without=["mask"])
def eval(
    methods: Annotated[Repeatable, Parameter(name="--method")] = None,
    models: Annotated[Repeatable, Parameter(name="--model")] = None,
    images: Repeatable = None,
    masks: Masks | None = None,
    json: Annotated[
        bool, Parameter(negative=(), help="Print one JSON object in place of the table.")
    ] = False,
    **options: Any,
) -> None:
    """Repeat --method, --model and --images NAME=DIR for each. A method of your own is given as
    module:function or file.py:function.
    """
    texts = list(dict.fromkeys(methods or ()))
    names = [text.rpartition(":")[2] for text in texts]
    shared = {text: names.count(name) > 1 for text, name in zip(texts, names, strict=True)}
    if (baseline := options.get("baseline")) in shared and not shared[baseline]:
        options["baseline"] = names[texts.index(baseline)]
    options |= {"models": models or (), "images": _folders(images or [])}
    options["mask"] = masks and masks.sweep()
    scans.EvalOptions(methods=[*map(unresolved, texts)], **options)
    resolved = [resolve_method(text, shared[text]) for text in texts]
    evaluation = unfoldr.evaluate(methods=resolved, **options)
    found = evaluation.to_json()
    print(json_format.dumps(found) if json else evaluation.table())
    if failures := found.get("failures"):
        raise UnfoldrError(
            f"Not everything could be scored on {', '.join(failures)}.",
            "The causes are printed above.",
        )


@command(scans.GeometryOptions, positional=2)
def geometry(
    plane: Annotated[int | None, Parameter(name="--slice")] = None, **options: Any
) -> None:
    output = scans.GeometryOptions(plane=plane, **options).output
    summary = unfoldr.inspect_geometry(plane=plane, **options)
    print(f"The frozen map is off by {summary['frozen_error']:.1e} of the output.")
    print(f"{summary['regions']} linear regions lie between the slice and its shift by a pixel.")
    print(f"The images and summary.json are in {output}")


@command(learning.MeasureOptions)
def measure(**options: Any) -> None:
    learning.MeasureOptions(**options)
    unfoldr.measure(**options)


@command(learning.RecoverOptions)
def recover(**options: Any) -> None:
    learning.RecoverOptions(**options)
    unfoldr.recover(**options)


COMMANDS = (
    *(demo, info, recon, fit, serve, undersample),
    *(simulate, train, eval, geometry, measure, recover),
)


def _folders(pairs: list[str]) -> dict[str, Path]:
    folders = {}
    for name, _, folder in (pair.partition("=") for pair in pairs):
        if not name or not folder or name in folders:
            raise UnfoldrError(
                f"--images takes NAME=DIR, each name once, and got {' '.join(pairs)}.",
                "Give a name for the table and the folder, as in --images bart=images.",
            )
        folders[name] = Path(folder).expanduser()
    return folders


def _assignment(text: str) -> tuple[str, Any]:
    """``key=value``, where a value that is not TOML is a string."""
    key, equals, value = text.partition("=")
    if not equals:
        raise UnfoldrError(f"--set {text} has no value.", "Write it like --set train.rate=3e-4.")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value
