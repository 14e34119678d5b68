"""A run folder: the best model so far, the checkpoint to resume from, and the losses.

Its files are ``model.safetensors``, with the lowest validation loss so far,
``checkpoint.safetensors``, ``history.json`` and ``loss.png``. A run that an earlier release began
goes on with the recipe that it had then, and its best model is validated again, since simulated
scans may have changed.
"""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from unfoldr import __version__
from unfoldr.atomic import staged
from unfoldr.errors import UnfoldrError
from unfoldr.io.kinds import SOFTWARE
from unfoldr.models.recipes import parse_recipe
from unfoldr.models.store import FORMAT_VERSION, MODEL_FILE, read_facts, read_tensors, write_tensors
from unfoldr.training.task import Task

CHECKPOINT_FILE = "checkpoint.safetensors"
HISTORY_FILE = "history.json"
RUN_RECORD = {**SOFTWARE, "kind": "run"}
"""What the files beside the weights say of themselves."""


@dataclass
class History:
    """The loss of every step so far, each validation as (step, loss), and the time taken."""

    losses: list[float] = field(default_factory=list)
    validations: list[tuple[int, float]] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def best(self) -> tuple[int, float]:
        """The first validation with the lowest loss. Its step gave the run's model."""
        return min(self.validations, key=lambda pair: pair[1])


@dataclass(frozen=True)
class Run:
    """A folder, and the recipe that is stored in each of its files.

    A run resumes only with the recipe and the data that it began with.

    Attributes:
        adjusted: The dotted keys of the recipe that may have changed.
        data: A digest of the data.
        anew: Whether to start again, in place of the run that the folder may hold.
        release: The one that began the run, if it was an earlier one.
    """

    folder: Path
    recipe: dict[str, Any]
    adjusted: frozenset[str] = frozenset()
    data: str | None = None
    anew: bool = False
    release: str | None = None

    @property
    def started(self) -> bool:
        return (self.folder / CHECKPOINT_FILE).exists()

    def save_model(self, task: Task, step: int) -> None:
        facts = {"recipe": self.recipe, "step": step}
        write_tensors(self.folder / MODEL_FILE, "model", task.model.state_dict(), facts)

    def keep_if_best(self, task: Task, history: History) -> None:
        """Save the model if the latest step has the lowest validation loss so far."""
        if history.validations and history.best[0] == len(history.losses):
            self.save_model(task, len(history.losses))

    def save_checkpoint(self, task: Task, optimisers: list[Optimizer], history: History) -> None:
        tensors = {f"task/{name}": value for name, value in task.state_dict().items()}
        for number, optimiser in enumerate(optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{number}/{index}.{name}": value for name, value in state.items()}
        facts = {"recipe": self.recipe, "data": self.data, "history": asdict(history)}
        facts |= {"release": self.release or __version__}
        write_tensors(self.folder / CHECKPOINT_FILE, "checkpoint", tensors, facts)
        with staged(self.folder / HISTORY_FILE) as stage:
            record = {**RUN_RECORD, "format_version": FORMAT_VERSION}
            stage.write_text(json.dumps(record | asdict(history)))

    def history(self) -> History:
        """The losses up to the last checkpoint."""
        return _history(self._facts())

    def earlier_release(self) -> tuple[str, dict[str, Any]] | None:
        """The release that began the run and its recipe then, unless that is this release."""
        facts = self._facts()
        release = facts.get("release", "0.3.0 or earlier")
        return None if release == __version__ else (release, facts["recipe"])

    def check_data(self) -> None:
        """Refuse to go on from a checkpoint that was trained on other data."""
        began = self._facts().get("data")
        if began not in (None, self.data):  # Runs of release 0.2.0 have no record of it.
            raise UnfoldrError(
                f"{self.folder} was started on other data, or on its files in another order.",
                "Resume with the same --data, which may have moved, or train into a new folder.",
            )

    def _facts(self) -> dict[str, Any]:
        return read_facts(self.folder / CHECKPOINT_FILE, "checkpoint")

    def restore(self, task: Task, optimisers: list[Optimizer]) -> History:
        """Load the checkpoint into `task` and `optimisers`."""
        tensors, facts = read_tensors(self.folder / CHECKPOINT_FILE, "checkpoint")
        # Parsing gives the fields of an earlier release their present names.
        began = parse_recipe(facts["recipe"]).model_dump(mode="json", exclude_unset=True)
        differences = _differences(began, self.recipe)
        if changes := [change for key, change in differences.items() if key not in self.adjusted]:
            raise UnfoldrError(
                f"{self.folder} was started with other settings: {'; '.join(changes[:3])}.",
                "Resume with the same recipe and options, or train into a new folder.",
            )
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            owner, name = key.split("/", 1)
            parts[owner][name] = value
        task.load_state_dict(parts["task"])
        for number, optimiser in enumerate(optimisers):
            state: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, value in parts[str(number)].items():
                index, name = key.split(".", 1)
                state[int(index)][name] = value
            optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(state)})
        return _history(facts)


def _history(facts: dict[str, Any]) -> History:
    history = History(**facts["history"])
    history.validations = [(step, loss) for step, loss in history.validations]
    return history


def _differences(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """The stored fields whose values changed. Fields added by a later release do not count."""
    changes: dict[str, str] = {}
    for key, value in old.items():
        if isinstance(value, dict) and isinstance(new.get(key), dict):
            changes |= _differences(value, new[key], f"{prefix}{key}.")
        elif value != new.get(key):
            changes[prefix + key] = f"{prefix}{key} was {value}, not {new.get(key)}"
    return changes
