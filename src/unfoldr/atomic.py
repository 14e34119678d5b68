"""Outputs that appear whole or not at all. `io.targets` decides what they may replace."""

import os
import signal
import tempfile
import threading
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
            for file in stage.rglob("*")
            if file.is_file()
        }
        for file in moves:
            with file.open("r+b") as written:
                os.fsync(written)  # A network's disk may say only now that it is full.
        for folder in {destination.parent for destination in moves.values()}:
            folder.mkdir(parents=True, exist_ok=True)
        with uninterrupted():  # Half of a new series beside half of the old is worse than either.
            for file, destination in moves.items():
                file.replace(destination)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Let Ctrl-C and SIGTERM wait until the block is done. They only ever reach the main thread."""
    waiting: list[int] = []
    main = threading.current_thread() is threading.main_thread()
    stops = (signal.SIGINT, signal.SIGTERM) if main else ()
    numbers = [n for n in stops if signal.getsignal(n) is not None]  # None: not Python's own.
    before = {n: signal.signal(n, lambda number, _: waiting.append(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if waiting:
            signal.raise_signal(waiting[0])


def check_writable(folder: Path) -> None:
    """Refuse a folder that cannot be made, or written into. Only trying it can tell."""
    with ExitStack() as stack:
        _hidden_folder(Path(os.path.realpath(folder)), stack)


def _hidden_folder(target: Path, stack: ExitStack) -> Path:
    try:
        with room_for(target):
            nearest = next(filter(os.path.lexists, (target, *target.absolute().parents)))
            if nearest.is_file():
                raise UnfoldrError(f"{nearest} is a file, not a folder.", "Choose another output.")
            hidden = tempfile.TemporaryDirectory(prefix=".unfoldr-", dir=nearest)
    except OSError as error:
        raise UnfoldrError(
            f"Cannot write into the folder {target}: {error.strerror}.",
            "Choose a folder that you may write to, or change this one's permissions.",
        ) from error
    return Path(stack.enter_context(hidden))
