"""Outputs that appear whole or not at all. `io.targets` decides what they may replace."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from unfoldr.errors import UnfoldrError, room_for


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to write in place of `target`, and move the result there on success.

    The path has the target's name, in a hidden folder. Files written beside it, such as a header
    or the rest of a series, are moved too. On failure nothing is left, not even a new folder.
    """
    if target.is_dir():
        raise UnfoldrError(f"{target} is a folder.", "Give the name of a file to write.")
    with room_for(target), staged_folder(target.parent) as folder:
        yield folder / target.name


@contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder whose files move into the folder `target` on success."""
    with staged_folders([target]) as stages:
        yield stages[target]


@contextmanager
def staged_folders(targets: Iterable[Path]) -> Iterator[dict[Path, Path]]:
    """`staged_folder` for each of `targets`. No file moves until all are safely on the disk."""
    with ExitStack() as stack:
        stages = {target: _hidden_folder(target, stack) for target in dict.fromkeys(targets)}
        yield stages
        moves = {
            file: target / file.relative_to(stage)
            for target, stage in stages.items()
            for file in sorted(stage.rglob("*"))
            if file.is_file()
        }
        for file in moves:
            with file.open("r+b") as written:
                os.fsync(written)  # A network's disk may say only now that it is full.
        for folder in {destination.parent for destination in moves.values()}:
            folder.mkdir(parents=True, exist_ok=True)
        try:
            _move(moves)
        except KeyboardInterrupt:
            _move(moves)  # Half of a new series beside half of the old is worse than either.
            raise


def _hidden_folder(target: Path, stack: ExitStack) -> Path:
    nearest = next(folder for folder in (target, *target.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise UnfoldrError(f"{nearest} is a file, not a folder.", "Choose another output.")
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".unfoldr-", dir=nearest)))


def _move(moves: dict[Path, Path]) -> None:
    for file in filter(Path.exists, moves):
        file.replace(moves[file])
