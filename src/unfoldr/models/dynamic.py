"""The recipe of the networks for time series."""

from typing import TYPE_CHECKING

from pydantic import Field

from unfoldr.models.auto import PracticeSettings
from unfoldr.models.family import Family, Recipe
from unfoldr.models.settings import Section

if TYPE_CHECKING:
    from unfoldr.dynamic.network import Causal, Offline


class DynamicShape(Section):
    causal: bool = False
    """Whether it uses only the past, as a stream must."""
    layers: int = Field(6, ge=2, le=64)
    steps: int = Field(7, ge=1, le=100)
    """Steps of conjugate gradients in a layer. Offline, inference takes twice as many."""
    width: int = Field(32, ge=4, le=1024)
    """The guide's channels."""


class DynamicRecipe(Recipe):
    start: str | None = None
    """A model to start from, such as the shipped ``cine``."""
    model: DynamicShape = DynamicShape()
    data: PracticeSettings = PracticeSettings(pixels=36000)


def build_dynamic(recipe: DynamicRecipe) -> "Offline | Causal":
    from unfoldr.dynamic.network import Causal, Offline

    shape = recipe.model
    return (Causal if shape.causal else Offline)(shape.layers, shape.steps, shape.width)


DYNAMIC = Family(
    DynamicRecipe, build_dynamic, "tasks.dynamic:dynamic_job", "pipeline.catalogue:series_method"
)
