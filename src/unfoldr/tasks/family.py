"""What a family of models provides so that it can be trained, stored and loaded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from torch import nn

from unfoldr.training.settings import Section, TrainSettings
from unfoldr.training.task import Data, Task


class Recipe(Section):
    """The fields of every recipe. A family adds its own tables, such as ``[model]``."""

    family: str
    train: TrainSettings = TrainSettings()


R = TypeVar("R", bound=Recipe)


@dataclass(frozen=True)
class Job:
    """A training run, ready to start. Its recipe includes what only the data could tell."""

    recipe: Recipe
    task: Task
    data: Data


@dataclass(frozen=True)
class Family(Generic[R]):
    """Each family's module has one of these, named ``FAMILY``.

    Attributes:
        recipe: The schema of its recipes.
        build: Makes the untrained model from a stored recipe alone. It opens no file.
        prepare: Makes the job from a recipe and the user's ``--data`` paths.
    """

    recipe: type[R]
    build: Callable[[R], nn.Module]
    prepare: Callable[[R, Sequence[Path]], Job]
