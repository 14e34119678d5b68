"""The training loop."""

import math
import time

import numpy as np
import torch
from torch.optim import Optimizer

from unfoldr import progress
from unfoldr.errors import UnfoldrError
from unfoldr.training.optimisers import make_optimisers
from unfoldr.training.run import History, Run
from unfoldr.training.settings import TrainSettings
from unfoldr.training.task import Batch, Data, Task

_SECONDS_BETWEEN_CHECKPOINTS = 60.0


def fit(task: Task, data: Data, settings: TrainSettings, run: Run) -> History:
    """Train `task`, from the run's checkpoint if it has one, and keep the best model.

    A step depends only on the weights, the seed and its number. So a run that was stopped at any
    moment repeats the steps since its checkpoint and ends with the weights of an unbroken run.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    task.to(device)
    optimisers = make_optimisers(task, settings)
    history = run.restore(task, optimisers) if run.started else History()
    saved = time.monotonic()
    for step in progress.track(range(len(history.losses), settings.steps), "Training"):
        began = time.monotonic()
        rng = np.random.default_rng([settings.seed, step])
        torch.manual_seed(int(rng.integers(2**63)))
        batch = tuple(tensor.to(device) for tensor in data.batch(step, rng))
        history.losses.append(_descend(task, batch, optimisers, settings, step))
        history.seconds += time.monotonic() - began
        done = step + 1
        due = done % settings.validate_every == 0 or done == settings.steps
        if due:
            loss = _finite(_validate(task, data, device), "validation loss", step)
            if all(loss < earlier for _, earlier in history.validations):
                run.save_model(task, done)
            history.validations.append((done, loss))
            recent = np.mean(history.losses[-settings.validate_every :])
            progress.note(f"Step {done}: loss {recent:.4g}, validation loss {loss:.4g}")
        if due or time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS:
            run.save_checkpoint(task, optimisers, history)
            saved = time.monotonic()
    return history


def _descend(
    task: Task, batch: Batch, optimisers: list[Optimizer], settings: TrainSettings, step: int
) -> float:
    task.train()
    task.zero_grad()
    loss = task(*batch)
    value = _finite(loss.item(), "loss", step)
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(task.parameters(), settings.clip or math.inf)
    _finite(norm.item(), "gradient", step)
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = settings.rate_at(step)
        optimiser.step()
    return value


@torch.no_grad()
def _validate(task: Task, data: Data, device: torch.device) -> float:
    task.eval()
    torch.manual_seed(0)
    losses = [task(*(tensor.to(device) for tensor in batch)).item() for batch in data.validation()]
    return sum(losses) / len(losses)


def _finite(value: float, name: str, step: int) -> float:
    if not math.isfinite(value):
        raise UnfoldrError(
            f"The {name} became {'NaN' if math.isnan(value) else 'infinite'} at step {step + 1}. "
            "Training stopped; the last good checkpoint and model are kept.",
            "Check the data, or train again with a lower rate, such as --set train.rate=1e-4.",
        )
    return value
