"""``unfoldr train``."""

from collections.abc import Sequence
from contextlib import ExitStack
from contextvars import Context
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from unfoldr import progress
from unfoldr.core.launchers import local_rank, slurm_step, under_torchrun
from unfoldr.errors import UnfoldrError
from unfoldr.io.digest import content_digest
from unfoldr.io.targets import Target, check_targets, with_partners
from unfoldr.models.family import Recipe
from unfoldr.models.loading import swap_backbone
from unfoldr.models.recipes import parse_recipe, read_recipe
from unfoldr.models.store import MODEL_FILE
from unfoldr.options.groups import listed
from unfoldr.options.learning import TrainOptions
from unfoldr.options.record import takes
from unfoldr.report.curves import draw_losses
from unfoldr.tasks.job import Job, data_files, make_job
from unfoldr.training.group import ProcessGroup, launch, membership, slurm_membership
from unfoldr.training.loop import Watcher, fit
from unfoldr.training.run import CHECKPOINT_FILE, HISTORY_FILE, RUN_RECORD, History, Run
from unfoldr.training.scalars import TensorBoard

CURVE_FILE = "loss.png"

_ADJUSTABLE = frozenset({"train.steps", "train.minutes", "train.rate"})


@takes(TrainOptions)
def train(options: TrainOptions) -> History:
    """Gives the losses."""
    recipe, overrides, paths = options.recipe, options.overrides, [*map(Path, listed(options.data))]
    resume, overwrite = options.resume, options.overwrite
    # How often it validates changes no step.
    adjusted = _ADJUSTABLE.intersection(overrides or {}) | {"train.validate_every"}
    run = Run(Path(options.output), {}, adjusted, anew=overwrite and not resume)
    asked = read_recipe(recipe, overrides)
    if resume and run.started and (earlier := run.earlier_release()):
        # The built-in recipes and the shipped weights may have changed since.
        progress.note(f"The run goes on with the recipe that it had in unfoldr {earlier[0]}.")
        asked, run = parse_recipe(earlier[1], overrides), replace(run, release=earlier[0])
    files = data_files(asked, paths)
    models = [*_model_files(asked, "start"), *_model_files(asked, "network")]
    _check_folder(run, [recipe, *files, *models], resume, overwrite)
    pairs = (sorted(set(filter(Path.is_file, with_partners(file)))) for file in files)
    run = replace(run, data=content_digest([file for pair in pairs for file in pair]))
    if resume and run.started:
        run.check_data()
    order = _Order(asked, paths, run, options, progress.is_shown())
    try:
        return _start(order, options.devices)
    except KeyboardInterrupt:
        if run.started:
            progress.note("Add --resume to go on from the last checkpoint.")
        raise


def _start(order: "_Order", devices: int) -> History:
    torchrun = under_torchrun()
    step = None if torchrun or torch.distributed.is_initialized() else slurm_step()
    if torchrun or step:
        if devices != 1:
            launcher = "srun" if step else "torchrun"
            raise UnfoldrError(f"{launcher} has started the processes.", "Leave out --devices.")
        with slurm_membership(step, order.run.folder) if step else membership(local_rank()):
            return order.join()
    if devices == 1:
        return order.train()
    launch(order.join, devices)
    return order.run.history()


def _model_files(recipe: Recipe, field: str) -> list[Path]:
    """Where the trained model that a `field` of the recipe names may lie, if it names one."""
    name = getattr(recipe, field, None)
    return [Path(name), Path(name, MODEL_FILE)] if name else []


def _check_folder(run: Run, inputs: Sequence[object], resume: bool, overwrite: bool) -> None:
    """Refuse now what would otherwise fail, or replace a file, at the first checkpoint."""
    if not overwrite and not run.started and (run.folder / MODEL_FILE).exists():
        raise UnfoldrError(
            f"{run.folder} already holds a model, with no checkpoint to resume from.",
            "Choose a new folder, or add --overwrite to replace it.",
        )
    if not overwrite and run.started and not resume:
        raise UnfoldrError(
            f"{run.folder} already holds a run.",
            "Add --resume to go on with it or --overwrite to replace it, or choose a new folder.",
        )
    names = MODEL_FILE, CHECKPOINT_FILE, HISTORY_FILE, CURVE_FILE
    targets = [Target(run.folder / name, RUN_RECORD["kind"]) for name in names]
    check_targets(targets, inputs, overwrite or run.started)  # A run that goes on owns its files.


def _verdict(history: History, use: str) -> str:
    """What the run has gained, and what to do with it."""
    (step, loss), start = history.best, dict(history.validations).get(0)
    if step == 0:
        closest = min((later for _, later in history.validations[1:]), default=loss)
        return (
            f"Nothing was gained: the validation loss was {loss:.5g} at the start, and at best "
            f"{closest:.5g} later. The run's model has the starting weights.\n"
            "Try a lower train.rate, more steps or more data."
        )
    if start is None:
        outcome = f"The lowest validation loss was {loss:.5g}, at step {step}"
    else:
        outcome = (
            f"The validation loss fell from {start:.5g} to {loss:.5g} at step {step}, "
            f"a gain of {start - loss:.2g}"
        )
    return f"Done. {outcome}. Use the model with {use}"


@dataclass(frozen=True)
class _Order:
    """All that a training process needs to know."""

    recipe: Recipe
    paths: list[Path]
    run: Run
    options: TrainOptions
    shown: bool

    def join(self) -> History:
        """Train as one of a process group, in which only rank 0 shows progress."""
        if self.shown and ProcessGroup.current().rank == 0:
            with progress.shown():
                return self.train()
        return Context().run(self.train)

    def _job(self) -> Job:
        """An earlier release's run has its weights, and the model of its start may be gone."""
        if not self.run.release or not _model_files(self.recipe, "start"):
            return make_job(self.recipe, self.paths)
        job = make_job(self.recipe.model_copy(update={"start": None}), self.paths)
        return replace(job, recipe=self.recipe)

    def train(self) -> History:
        folder = self.run.folder
        with ExitStack() as logs:
            watchers: list[Watcher] = [partial(draw_losses, folder / CURVE_FILE)]
            if self.options.tensorboard:
                watchers.append(logs.enter_context(TensorBoard(folder / "tensorboard")))
            torch.manual_seed(self.recipe.train.seed)
            job = self._job()
            swap_backbone(job.task.model, self.options.backbone)
            run = replace(self.run, recipe=job.recipe.model_dump(mode="json"))
            trained = bool(_model_files(job.recipe, "start"))
            history = fit(
                job.task, job.data, job.recipe.train, run, self.options.workers, watchers, trained
            )
        use = "load_model and your backbone" if self.options.backbone else f"--model {folder}"
        progress.note(_verdict(history, use))
        return history
