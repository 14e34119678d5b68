"""The training loop."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from unfoldr import progress
from unfoldr.atomic import uninterrupted
from unfoldr.core.memory import keep_freed_memory
from unfoldr.errors import UnfoldrError
from unfoldr.models.settings import TrainSettings
from unfoldr.models.store import MODEL_FILE, read_tensors
from unfoldr.training.batches import batches
from unfoldr.training.group import ProcessGroup
from unfoldr.training.optimisers import make_optimisers
from unfoldr.training.run import History, Run
from unfoldr.training.task import Batch, Data, Task

Watcher = Callable[[History], None]
"""Called by rank 0 after each checkpoint."""

_LEAST_SECONDS_BETWEEN_CHECKPOINTS = 5.0
_SHARE_OF_TIME_FOR_CHECKPOINTS = 0.02


def fit(
    task: Task,
    data: Data,
    settings: TrainSettings,
    run: Run,
    workers: int = 0,
    watchers: Sequence[Watcher] = (),
    trained: bool = False,
) -> History:
    """Train `task`, from the run's checkpoint if it has one, and keep the best model.

    A step depends only on the weights, the seed and its number. So a run that was stopped at any
    moment repeats the steps since its checkpoint and ends with the weights of an unbroken run.
    If the task's model is `trained` already, it is validated as step 0 and competes for best.
    """
    keep_freed_memory()
    group = ProcessGroup.current()
    task.to(group.device)
    optimisers = make_optimisers(task, settings)
    resumed = run.started and not run.anew
    history = run.restore(task, optimisers) if resumed else History()
    steps = range(len(history.losses), settings.steps)
    if not steps and not history.validations:
        raise UnfoldrError(
            f"{run.folder} has taken {steps.start} steps, and has no model yet.",
            "Resume it with more steps than that.",
        )
    if group.total(float(resumed)) not in (0, group.size):
        raise UnfoldrError(
            f"Only some processes see the checkpoint in {run.folder}.",
            "Keep the run on a file system that all nodes share.",
        )
    if group.rank == 0:
        run.keep_if_best(task, history)  # A kill may have come between checkpoint and model.
    shared = group.wrap(task, task.sparse)
    source = batches(data, settings.seed, steps, group, workers)
    next_checkpoint = time.monotonic() + _LEAST_SECONDS_BETWEEN_CHECKPOINTS
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        if resumed and run.release and history.validations:
            _rescore(task, data, group, run, history)
        if trained and not resumed:
            loss = _validate(task, data, group)
            _check_finite({"validation loss": loss}, 0, run)
            history.validations.append((0, loss))
            progress.note(f"Step 0: validation loss {loss:.4g}")
            if group.rank == 0:
                next_checkpoint = _save(run, task, optimisers, history, watchers)
        # Where minutes end the run, its steps tell nothing of the time that is left.
        for step in progress.track(iter(steps) if settings.minutes else steps, "Training"):
            if settings.time_spent(history.seconds) >= 1:
                break
            began, done = time.monotonic(), step + 1
            loss = group.total(_differentiate(shared, next(source), settings, step)) / group.size
            norm = nn.utils.clip_grad_norm_(task.parameters(), settings.clip or math.inf)
            _check_finite({"loss": loss, "gradient": norm.item()}, done, run)
            _update(optimisers, settings.rate_at(step, history.seconds))
            history.losses.append(loss)
            history.seconds += group.total(time.monotonic() - began) / group.size
            last = done == settings.steps or settings.time_spent(history.seconds) >= 1
            due = done % settings.validate_every == 0 or last
            if due:
                loss = _validate(task, data, group)
                _check_finite({"validation loss": loss}, done, run)
                history.validations.append((done, loss))
                recent = np.mean(history.losses[-settings.validate_every :])
                spent = f", {history.seconds / 60:.0f} minutes" if settings.minutes else ""
                progress.note(f"Step {done}{spent}: loss {recent:.4g}, validation loss {loss:.4g}")
            if group.rank == 0 and (due or time.monotonic() > next_checkpoint):
                next_checkpoint = _save(run, task, optimisers, history, watchers)
    return history


def _rescore(task: Task, data: Data, group: ProcessGroup, run: Run, history: History) -> None:
    """Move an earlier release's validation losses so that its best model has today's.

    Simulated scans change between releases, and later steps must still compete with that model.
    """
    if group.total(float((run.folder / MODEL_FILE).exists())) < group.size:
        return
    latest = copy.deepcopy(task.state_dict())
    task.model.load_state_dict(read_tensors(run.folder / MODEL_FILE, "model")[0])
    shift = _validate(task, data, group) - history.best[1]
    task.load_state_dict(latest)
    history.validations = [(step, loss + shift) for step, loss in history.validations]


def _save(
    run: Run, task: Task, optimisers: list[Optimizer], history: History, watchers: Sequence[Watcher]
) -> float:
    """Write a checkpoint, and return when the next is due: later, the longer this one took."""
    began = time.monotonic()
    with uninterrupted():
        run.save_checkpoint(task, optimisers, history)
        run.keep_if_best(task, history)
        for watch in watchers:
            watch(history)
    pause = (time.monotonic() - began) / _SHARE_OF_TIME_FOR_CHECKPOINTS
    return time.monotonic() + max(pause, _LEAST_SECONDS_BETWEEN_CHECKPOINTS)


def _differentiate(task: nn.Module, batch: Batch, settings: TrainSettings, step: int) -> float:
    """Leave the gradient of the batch's loss in the parameters, and return that loss."""
    task.train()
    if step >= settings.batch_norm_until * settings.steps:
        for module in task.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
    task.zero_grad()
    with torch.autocast(batch[0].device.type, torch.bfloat16, settings.precision == "bfloat16"):
        loss = task(*batch)
    loss.backward()
    return loss.item()


def _update(optimisers: list[Optimizer], rate: float) -> None:
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = rate
        optimiser.step()


@torch.no_grad()
def _validate(task: Task, data: Data, group: ProcessGroup) -> float:
    group.share_buffers(task)
    task.eval()
    torch.manual_seed(0)
    share = islice(data.validation(), group.rank, None, group.size)
    losses = [task(*(tensor.to(group.device) for tensor in batch)).item() for batch in share]
    return group.total(sum(losses)) / group.total(len(losses))


def _check_finite(values: dict[str, float], step: int, run: Run) -> None:
    for name, value in values.items():
        if not math.isfinite(value):
            kept = f"; the last good checkpoint is kept in {run.folder}" if run.started else ""
            raise UnfoldrError(
                f"The {name} became {'NaN' if math.isnan(value) else 'infinite'} at step {step}, "
                f"so training stopped{kept}.",
                "Check the data, or go on at a lower rate: --resume --set train.rate=1e-4.",
            )
