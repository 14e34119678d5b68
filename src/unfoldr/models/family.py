"""What a family of models provides so that it can be trained, stored and used."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from unfoldr.models.settings import Section, TrainSettings

if TYPE_CHECKING:
    from torch import nn


class Recipe(Section):
    """The fields of every recipe. A family adds its own tables, such as ``[model]``."""

    family: str
    train: TrainSettings = TrainSettings()


R = TypeVar("R", bound=Recipe)


@dataclass(frozen=True)
class Family(Generic[R]):
    """A kind of model. Its functions are named as for `imported`, and load when they are used.

    Attributes:
        recipe: The schema of its recipes.
        build: Makes the untrained model from a stored recipe alone. It opens no file, and
            it alone imports torch, so that a recipe is checked without.
        job: Names the function from a recipe and the data's paths to a training `Job`.
        method: Names the function from a `Model`, and whether its uncertainty is wanted, to a
            `Method`. With None, its models do not reconstruct scans.
        material: What it learns from, unless the recipe's ``data.source`` says.
    """

    recipe: type[R]
    build: Callable[[R], "nn.Module"]
    job: str
    method: str | None = None
    material: Literal["scans", "pictures", "clips"] = "scans"


def imported(place: str) -> Any:
    """What is at ``module:name`` in this package."""
    return resolve_name(f"unfoldr.{place}")
