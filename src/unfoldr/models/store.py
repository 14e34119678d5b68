"""Tensors with a JSON description, in a safetensors file. Loading one runs no code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from unfoldr.arguments import Tensor
from unfoldr.atomic import staged
from unfoldr.errors import UnfoldrError

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
"""A run's best model."""


def write_tensors(
    path: Path, kind: str, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]
) -> None:
    """Write a file of this `kind`, atomically."""
    from safetensors.torch import save

    # Cloning unpacks the shared storage of recurrent layers, which safetensors refuses.
    plain = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    header = json.dumps({"kind": kind, "format_version": FORMAT_VERSION, **facts})
    with staged(path) as stage:
        stage.write_bytes(save(plain, {"unfoldr": header}))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read what `write_tensors` wrote."""
    with _opened(path, kind) as (file, facts):
        return {name: file.get_tensor(name) for name in file.keys()}, facts  # noqa: SIM118


def read_facts(path: Path, kind: str) -> dict[str, Any]:
    """The description alone."""
    with _opened(path, kind) as (_, facts):
        return facts


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        with safe_open(path, "pt") as file:
            facts = json.loads((file.metadata() or {})["unfoldr"])
            _check(path, kind, facts["kind"], facts["format_version"])
            yield file, facts
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UnfoldrError(
            f"{path} is not an unfoldr {kind}, or it is damaged.",
            f"Give a {kind}.safetensors that `unfoldr train` wrote.",
        ) from error


def _check(path: Path, kind: str, found: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise UnfoldrError(
            f"{path} has format version {version}, and this unfoldr reads up to {FORMAT_VERSION}.",
            "Upgrade unfoldr.",
        )
    if found != kind:
        raise UnfoldrError(f"{path} holds a {found}, not a {kind}.", f"Give {kind}.safetensors.")
