"""Loading trained models. Finding one needs neither torch nor pydantic."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from unfoldr.arguments import checked
from unfoldr.errors import UnfoldrError, about
from unfoldr.models.store import MODEL_FILE, read_tensors

if TYPE_CHECKING:
    from torch import nn

    from unfoldr.models.family import Recipe

R = TypeVar("R", bound="Recipe")

SHIPPED = Path(__file__).parents[1] / "weights"


@dataclass(frozen=True)
class Model:
    """A trained network in evaluation mode, with its recipe and a digest of its weights."""

    network: "nn.Module"
    recipe: "Recipe"
    name: str
    digest: str
    path: Path


ModelSource = str | Path | Model
BackboneMaker = Callable[[int], "nn.Module"]
"""Makes a module that maps ``(batch, channels, y, x)`` to the same shape, from the channels."""


def shaped_like(start: Model, recipe: R) -> R:
    """`recipe`, with the fields of ``[model]`` that it leaves out taken from its `start`."""
    own, theirs = (getattr(each, "model", None) for each in (recipe, start.recipe))
    if theirs is None or not isinstance(own, type(theirs)):
        return recipe
    unset = {name: value for name, value in theirs if name not in own.model_fields_set}
    return recipe.model_copy(update={"model": own.model_copy(update=unset)})


def copy_weights(start: Model, network: "nn.Module") -> None:
    """Give `network` the weights of a model to go on from."""
    try:
        network.load_state_dict(start.network.state_dict())
    except RuntimeError as error:
        raise UnfoldrError(
            f"{start.name}, a model of the family {start.recipe.family}, does not fit.",
            "Start from a model with the same [model] table as the recipe.",
        ) from error


def swap_backbone(network: "nn.Module", backbone: BackboneMaker | None) -> None:
    """Put the user's own network, if there is one, in the place of a scheme's U-Net."""
    if backbone is None:
        return
    from unfoldr.mri.network.model import Network

    if not isinstance(network, Network):
        raise UnfoldrError(
            "Only the MRI paper's schemes take a backbone.", "Use a recipe such as image-iterative."
        )
    network.scheme.backbone = backbone(2 * network.components)


def shipped(name: str) -> Path:
    """The file of a shipped model. Its name alone would give way to a user's run of that name."""
    return SHIPPED / f"{name}.safetensors"


def model_file(source: str | Path) -> Path:
    """The file of a run folder's best model or of a shipped model's name, or a file as it is."""
    names, path = sorted(path.stem for path in SHIPPED.glob("*.safetensors")), Path(source)
    if str(source) in names and not (path / MODEL_FILE).is_file():
        path = shipped(str(source))
    if path.is_dir():
        path = path / MODEL_FILE
    if not path.is_file():
        raise UnfoldrError(
            f"There is no model at {path}.",
            f"Give a run folder, a .safetensors file or one of: {', '.join(names)}.",
        )
    return path


def as_model(model: ModelSource) -> Model:
    return model if isinstance(model, Model) else load_model(model)


@checked
def load_model(source: str | Path, backbone: BackboneMaker | None = None) -> Model:
    """Load a ``.safetensors`` file, a run folder's best model, or a shipped model by name.

    A file holds no code, so a model that was trained with a `backbone` needs it again.
    """
    import torch

    from unfoldr.models.recipes import family_of, parse_recipe

    path = model_file(source)
    tensors, facts = read_tensors(path, "model")
    with about(path), torch.random.fork_rng(devices=[]):
        recipe = parse_recipe(facts.get("recipe", {}))
        network = family_of(recipe.family).build(recipe)
        swap_backbone(network, backbone)
        try:
            network.load_state_dict(tensors)
        except RuntimeError as error:
            raise UnfoldrError(
                "The weights do not fit the recipe stored with them.",
                "Copy it again; or if it has a backbone of your own, give that to load_model.",
            ) from error
    digest = hashlib.sha256()
    for key in sorted(tensors):
        weights = tensors[key].float() if tensors[key].dtype == torch.half else tensors[key]
        digest.update(key.encode() + weights.numpy().tobytes())
    name = path.absolute().parent.name if path.name == MODEL_FILE else path.stem
    return Model(network.eval(), recipe, name, digest.hexdigest()[:16], path)
