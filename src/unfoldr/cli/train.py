"""``unfoldr train``."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import unfoldr
from unfoldr.cli.options import Flag, Output
from unfoldr.errors import UnfoldrError


def train_command(
    recipe: str,
    /,
    *,
    data: Annotated[list[Path], Parameter(consume_multiple=True, negative=())],
    output: Output,
    steps: int | None = None,
    seed: int | None = None,
    resume: Flag = False,
    devices: int = 1,
    workers: int = 0,
    tensorboard: Flag = False,
    overwrite: Flag = False,
    fields: Annotated[list[str] | None, Parameter(name="--set", negative=())] = None,
) -> None:
    """Train a model from a recipe.

    Args:
        recipe: A TOML file, or a built-in name such as image-iterative or l1l1-rnn.
        data: Files or folders to learn from.
        output: The run folder. Its model.safetensors is the model to use.
        steps: The number of training steps.
        seed: The seed of the weights and of the order of the data.
        resume: Go on from the run's last checkpoint, with the same data.
        devices: How many GPUs of this machine, or else processes, train together.
        workers: How many processes prepare batches for each device.
        tensorboard: Log the losses for TensorBoard too, in the run's folder.
        overwrite: Replace a run that is there, or other files of its names, but never an input.
        fields: Override any field of the recipe, as in --set train.rate=3e-4. Repeatable.
    """
    overrides = dict(map(_assignment, fields or []))
    shortcuts = {"train.steps": steps, "train.seed": seed}
    overrides |= {key: value for key, value in shortcuts.items() if value is not None}
    unfoldr.train(
        recipe,
        data,
        output,
        overrides=overrides,
        resume=resume,
        devices=devices,
        workers=workers,
        tensorboard=tensorboard,
        overwrite=overwrite,
    )


def _assignment(text: str) -> tuple[str, Any]:
    """``key=value``, where a value that is not TOML is a string."""
    key, equals, value = text.partition("=")
    if not equals:
        raise UnfoldrError(f"--set {text} has no value.", "Write it like --set train.rate=3e-4.")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value
