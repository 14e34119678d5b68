"""``unfoldr train``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from unfoldr.errors import UnfoldrError
from unfoldr.tasks.recipes import family_of, read_recipe
from unfoldr.training.loop import fit
from unfoldr.training.run import MODEL_FILE, History, Run


def train(
    recipe: str | Path,
    data: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
) -> History:
    """Train a built-in or TOML `recipe` on `data`, into the run folder `output`."""
    paths = [Path(path) for path in ([data] if isinstance(data, str | Path) else data)]
    for path in paths:
        if not path.exists():
            raise UnfoldrError(f"{path} does not exist.", "Check the path after --data.")
    folder = Path(output)
    if not resume and (Run(folder, {}).started or (folder / MODEL_FILE).exists()):
        raise UnfoldrError(
            f"{folder} already holds a run.", "Add --resume to go on with it, or choose a new one."
        )
    asked = read_recipe(recipe, overrides)
    torch.manual_seed(asked.train.seed)
    job = family_of(asked.family).prepare(asked, paths)
    run = Run(folder, job.recipe.model_dump(mode="json"))
    return fit(job.task, job.data, job.recipe.train, run)
