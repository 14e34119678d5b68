"""Progress of long work, on stderr. It is silent unless the caller asks with `shown`."""

import time
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich import progress
from rich.console import Console

T = TypeVar("T")

_SECONDS_BETWEEN_LOG_LINES = 15.0
_SECONDS_BEFORE_BAR = 2.0
_stepping = ContextVar("stepping", default=False)
_console: ContextVar[Console | None] = ContextVar("console", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Show progress and notes inside the block."""
    token = _console.set(Console(stderr=True, markup=False, emoji=False, highlight=False))
    try:
        yield
    finally:
        _console.reset(token)


def is_shown() -> bool:
    """Whether the caller asked for progress."""
    return _console.get() is not None


def note(text: str) -> None:
    """Tell the user something in passing."""
    if console := _console.get():
        console.print(text, soft_wrap=True)


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yield `items` under a bar with the time left; in a log file, under an occasional line."""
    console = _console.get()
    if total is None and isinstance(items, Sized):
        total = len(items)
    if console is None or total == 1:
        yield from items
    elif console.is_terminal:
        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
        )
        with progress.Progress(
            *columns, console=console, transient=True, redirect_stdout=False
        ) as bar:
            yield from bar.track(items, total=total, description=label)
    else:
        start = last = time.monotonic()
        for done, item in enumerate(items, 1):
            yield item
            if (now := time.monotonic()) - last > _SECONDS_BETWEEN_LOG_LINES:
                last = now
                left = f"/{total}, {(now - start) * (total / done - 1):.0f} s left" if total else ""
                note(f"{label}: {done}{left}")


def steps(items: Sequence[T], label: str) -> Iterator[T]:
    """`track` for a solver's loop, once it has proved long. Loops within it stay silent."""
    if _stepping.get() or not is_shown():
        yield from items
        return
    due = time.monotonic() + _SECONDS_BEFORE_BAR
    _stepping.set(True)
    try:
        for done, item in enumerate(items):
            if time.monotonic() > due:
                yield from track(items[done:], label)
                return
            yield item
    finally:
        _stepping.set(False)
