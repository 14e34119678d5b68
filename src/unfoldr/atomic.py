"""Outputs that appear whole or not at all."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from unfoldr.errors import UnfoldrError


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to write in place of `target`, and move the result there on success.

    The path has the target's name, in a hidden folder. Files written beside it, such as a header
    or the rest of a series, are moved too. On failure nothing is left, not even a new folder.
    """
    if target.is_dir():
        raise UnfoldrError(f"{target} is a folder.", "Give the name of a file to write.")
    with staged_folder(target.parent) as folder:
        yield folder / target.name


@contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder whose files move into the folder `target` on success."""
    nearest = next(folder for folder in (target, *target.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise UnfoldrError(f"{nearest} is a file, not a folder.", "Choose another output.")
    with tempfile.TemporaryDirectory(prefix=".unfoldr-", dir=nearest) as name:
        stage = Path(name)
        yield stage
        for file in sorted(path for path in stage.rglob("*") if path.is_file()):
            destination = target / file.relative_to(stage)
            destination.parent.mkdir(parents=True, exist_ok=True)
            file.replace(destination)


def protect_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse to go on if an output is one of the inputs, under any name."""
    existing = [output for output in outputs if output.exists()]
    for source in inputs:
        for output in existing:
            if source.exists() and output.samefile(source):
                raise UnfoldrError(f"{output} is also an input.", "Choose another output name.")
