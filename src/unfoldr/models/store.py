"""Tensors with a JSON description, in a safetensors file. Loading one runs no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from unfoldr.atomic import staged
from unfoldr.errors import UnfoldrError

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
"""A run's best model."""


def write_tensors(
    path: Path, kind: str, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]
) -> None:
    """Write a file of this `kind`, atomically."""
    # Cloning unpacks the shared storage of recurrent layers, which safetensors refuses.
    plain = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    header = json.dumps({"kind": kind, "format_version": FORMAT_VERSION, **facts})
    with staged(path) as stage:
        stage.write_bytes(save(plain, {"unfoldr": header}))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read what `write_tensors` wrote."""
    facts = read_facts(path, kind)
    return load_file(path), facts


def read_facts(path: Path, kind: str) -> dict[str, Any]:
    """The description alone."""
    try:
        with safe_open(path, "pt") as file:
            facts: dict[str, Any] = json.loads((file.metadata() or {})["unfoldr"])
            found, newer = facts["kind"], facts["format_version"] > FORMAT_VERSION
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UnfoldrError(
            f"{path} is not an unfoldr {kind}, or it is damaged.",
            f"Give a {kind}.safetensors that `unfoldr train` wrote.",
        ) from error
    if newer:
        raise UnfoldrError(
            f"{path} has format version {facts['format_version']}, "
            f"and this unfoldr reads up to {FORMAT_VERSION}.",
            "Upgrade unfoldr.",
        )
    if found != kind:
        raise UnfoldrError(f"{path} holds a {found}, not a {kind}.", f"Give {kind}.safetensors.")
    return facts
