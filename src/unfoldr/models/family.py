"""What a family of models provides so that it can be stored and loaded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import nn

from unfoldr.models.settings import Section, TrainSettings


class Recipe(Section):
    """The fields of every recipe. A family adds its own tables, such as ``[model]``."""

    family: str
    train: TrainSettings = TrainSettings()


R = TypeVar("R", bound=Recipe)


@dataclass(frozen=True)
class Family(Generic[R]):
    """A kind of model.

    Attributes:
        recipe: The schema of its recipes.
        build: Makes the untrained model from a stored recipe alone. It opens no file.
    """

    recipe: type[R]
    build: Callable[[R], nn.Module]
