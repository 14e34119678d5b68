"""From a recipe and the user's data to a training run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from unfoldr.io.pictures import find_pictures
from unfoldr.models.family import Recipe
from unfoldr.tasks.data.sequences import find_material
from unfoldr.tasks.data.slices import scan_files
from unfoldr.training.task import Data, Task

_JOBS = {
    "default": "auto:auto_job",
    "denoiser": "denoiser:denoiser_job",
    "dynamic": "dynamic:dynamic_job",
    "merger": "merger:merger_job",
    "mri": "mri:mri_job",
    "sequence": "sequence:sequence_job",
}


@dataclass(frozen=True)
class Job:
    """A training run, ready to start. Its recipe includes what only the data could tell."""

    recipe: Recipe
    task: Task
    data: Data


def make_job(recipe: Recipe, paths: Sequence[Path]) -> Job:
    """The job of the recipe's family, on the user's ``--data`` paths."""
    job: Job = resolve_name(f"unfoldr.tasks.{_JOBS[recipe.family]}")(recipe, paths)
    return job


def data_files(recipe: Recipe, paths: Sequence[Path]) -> list[Path]:
    """The files in `paths` that the recipe learns from, in the order that decides the split."""
    data = recipe.model_dump().get("data", {})
    if recipe.family == "sequence":
        digits, clips = find_material(paths)
        return digits + clips
    if recipe.family in ("denoiser", "merger") or data.get("source") == "pictures":
        return [f for f in find_pictures(paths) if not any(w in str(f) for w in data["exclude"])]
    named = [Path(name)] if (name := data.get("trajectory")) else []
    return scan_files(paths, name) + [file for file in named if file.is_file()]
