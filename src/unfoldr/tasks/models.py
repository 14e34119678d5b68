"""Loading trained models."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from unfoldr.errors import UnfoldrError, about
from unfoldr.tasks.family import Recipe
from unfoldr.tasks.recipes import family_of, parse_recipe
from unfoldr.training.run import MODEL_FILE
from unfoldr.training.store import read_tensors

SHIPPED = Path(__file__).parents[1] / "weights"


@dataclass(frozen=True)
class Model:
    """A trained network in evaluation mode, with its recipe and a digest of its weights."""

    network: nn.Module
    recipe: Recipe
    name: str
    digest: str
    path: Path


def copy_weights(start: Model, network: nn.Module) -> None:
    """Give `network` the weights of a model to go on from."""
    try:
        network.load_state_dict(start.network.state_dict())
    except RuntimeError as error:
        raise UnfoldrError(
            f"{start.name}, a model of the family {start.recipe.family}, does not fit.",
            "Start from a model with the same [model] table as the recipe.",
        ) from error


def load_model(source: str | Path) -> Model:
    """Load a ``.safetensors`` file, a run folder's best model, or a shipped model by name."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.safetensors"))}
    path = shipped.get(str(source), Path(source))
    if path.is_dir():
        path = path / MODEL_FILE
    if not path.is_file():
        raise UnfoldrError(
            f"There is no model at {path}.",
            f"Give a run folder, a .safetensors file or one of: {', '.join(shipped)}.",
        )
    tensors, facts = read_tensors(path, "model")
    with about(path), torch.random.fork_rng(devices=[]):
        recipe = parse_recipe(facts.get("recipe", {}))
        network = family_of(recipe.family).build(recipe)
        try:
            network.load_state_dict(tensors)
        except RuntimeError as error:
            raise UnfoldrError(
                "The weights do not fit the recipe stored with them.", "Copy or train it again."
            ) from error
    digest = hashlib.sha256()
    for key in sorted(tensors):
        digest.update(key.encode() + tensors[key].numpy().tobytes())
    name = path.absolute().parent.name if path.name == MODEL_FILE else path.stem
    return Model(network.eval(), recipe, name, digest.hexdigest()[:16], path)
