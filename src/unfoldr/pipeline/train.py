"""``unfoldr train``."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from contextvars import Context
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from unfoldr import progress
from unfoldr.atomic import staged_folder
from unfoldr.errors import UnfoldrError
from unfoldr.models.family import Recipe
from unfoldr.models.loading import Backbone, swap_backbone
from unfoldr.models.recipes import read_recipe
from unfoldr.models.store import MODEL_FILE
from unfoldr.report.curves import draw_losses
from unfoldr.tasks.job import make_job
from unfoldr.training.group import ProcessGroup, launch, membership, under_torchrun
from unfoldr.training.loop import Watcher, fit
from unfoldr.training.run import History, Run
from unfoldr.training.scalars import TensorBoard

CURVE_FILE = "loss.png"

_ADJUSTABLE = frozenset({"train.steps", "train.rate"})
_MOST_WORKERS = 256


def train(
    recipe: str | Path,
    data: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
    devices: int = 1,
    workers: int = 0,
    tensorboard: bool = False,
    backbone: Backbone | None = None,
) -> History:
    """Train a built-in or TOML `recipe` on `data`, into the run folder `output`.

    Args:
        overrides: Fields of the recipe by their dotted keys, such as ``{"train.steps": 100}``.
        resume: Go on from the last checkpoint. Only the steps and the rate may be overridden anew.
        devices: How many processes to start on this machine. Under torchrun, leave it at 1.
        workers: How many processes prepare batches for each device.
        tensorboard: Log the losses in the run's ``tensorboard`` folder too.
        backbone: Makes your own network from its number of channels, in place of the U-Net.
    """
    paths = [Path(path) for path in ([data] if isinstance(data, str | Path) else data)]
    for path in paths:
        if not path.exists():
            raise UnfoldrError(f"{path} does not exist.", "Check the path after --data.")
    if not 0 <= workers <= _MOST_WORKERS:
        raise UnfoldrError(f"There cannot be {workers} workers.", f"Give 0 to {_MOST_WORKERS}.")
    run = Run(Path(output), {}, _ADJUSTABLE.intersection(overrides or {}))
    _check_folder(run, resume)
    order = _Order(
        read_recipe(recipe, overrides),
        paths,
        run,
        workers,
        tensorboard,
        progress.is_shown(),
        backbone,
    )
    try:
        return _start(order, devices)
    except KeyboardInterrupt:
        if run.started:
            progress.note("Add --resume to go on from the last checkpoint.")
        raise


def _start(order: "_Order", devices: int) -> History:
    if under_torchrun():
        if devices != 1:
            raise UnfoldrError("torchrun has started the processes.", "Leave out --devices.")
        with membership(int(os.environ["LOCAL_RANK"])):
            return order.join()
    if devices == 1:
        return order.carry_out()
    launch(order.join, devices)
    return order.run.history()


def _check_folder(run: Run, resume: bool) -> None:
    """Refuse now what would otherwise fail, or overwrite a model, at the first checkpoint."""
    with staged_folder(run.folder):
        pass
    if not run.started and (run.folder / MODEL_FILE).exists():
        raise UnfoldrError(
            f"{run.folder} already holds a model, with no checkpoint to resume from.",
            "Choose a new folder.",
        )
    if run.started and not resume:
        raise UnfoldrError(
            f"{run.folder} already holds a run.",
            "Add --resume to go on with it, or choose a new folder.",
        )


@dataclass(frozen=True)
class _Order:
    """All that a training process needs to know."""

    recipe: Recipe
    paths: list[Path]
    run: Run
    workers: int
    tensorboard: bool
    shown: bool
    backbone: Backbone | None

    def join(self) -> History:
        """Carry it out as one of a process group, in which only rank 0 shows progress."""
        if self.shown and ProcessGroup.current().rank == 0:
            with progress.shown():
                return self.carry_out()
        return Context().run(self.carry_out)

    def carry_out(self) -> History:
        folder = self.run.folder
        with ExitStack() as logs:
            watchers: list[Watcher] = [partial(draw_losses, folder / CURVE_FILE)]
            if self.tensorboard:
                watchers.append(logs.enter_context(TensorBoard(folder / "tensorboard")))
            torch.manual_seed(self.recipe.train.seed)
            job = make_job(self.recipe, self.paths)
            swap_backbone(job.task.model, self.backbone)
            run = replace(self.run, recipe=job.recipe.model_dump(mode="json"))
            history = fit(job.task, job.data, job.recipe.train, run, self.workers, watchers)
        use = "load_model and your backbone" if self.backbone else f"--model {folder}"
        progress.note(f"Done. Use the model with {use}")
        return history
