"""From a recipe and the user's data to a training run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unfoldr.io.pictures import find_images
from unfoldr.models.family import Recipe, imported
from unfoldr.models.recipes import family_of
from unfoldr.tasks.data.sequences import find_material
from unfoldr.tasks.data.slices import scan_files
from unfoldr.training.task import Data, Task


@dataclass(frozen=True)
class Job:
    """A training run, ready to start. Its recipe includes what only the data could tell."""

    recipe: Recipe
    task: Task
    data: Data


def make_job(recipe: Recipe, paths: Sequence[Path]) -> Job:
    """The job of the recipe's family, on the user's ``--data`` paths."""
    job: Job = imported(family_of(recipe.family).job)(recipe, paths)
    return job


def data_files(recipe: Recipe, paths: Sequence[Path]) -> list[Path]:
    """The files in `paths` that the recipe learns from, in the order that decides the split."""
    data = recipe.model_dump().get("data", {})
    material = data.get("source", family_of(recipe.family).material)
    if material == "clips":
        digits, clips = find_material(paths)
        return digits + clips
    if material == "pictures":
        return [f for f in find_images(paths) if not any(w in str(f) for w in data["exclude"])]
    named = [Path(name)] if (name := data.get("trajectory")) else []
    return scan_files(paths, name) + [file for file in named if file.is_file()]
