"""Errors meant for users."""

import errno
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

_NO_ROOM = {
    errno.ENOSPC: "Free some space there and in the folder for temporary files (TMPDIR).",
    errno.EDQUOT: "Free some space, or ask for a larger quota.",
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or write to another disk.",
}


class UnfoldrError(Exception):
    """A mistake that the user can put right: what is wrong, and what to do about it."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}"


def explained(error: Exception) -> UnfoldrError:
    """Any failure as a cause and a remedy, for where a traceback would end other work."""
    if isinstance(error, UnfoldrError):
        return error
    if isinstance(error, OSError):
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        told = (
            f"{cause or in_a_line(error)}.",
            "Check the path, its permissions and the free space.",
        )
    elif _lacks_memory(error):
        told = (
            "There is not enough memory for it.",
            "Close other programs, or run it where there is more memory.",
        )
    else:
        cause = f"An unexpected error came ({in_a_line(error)})."
        told = cause, "Give recon this scan alone, to see where."
    explanation = UnfoldrError(*told)
    explanation.__cause__ = error
    return explanation


def in_a_line(error: BaseException, most: int = 200) -> str:
    """Its type and its message."""
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")[:most]


def without_locals(error: Exception) -> Exception:
    """An error to keep for later. Its traceback would otherwise hold a whole scan in memory."""
    for link in _chain(error):
        traceback.clear_frames(link.__traceback__)
    return error


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Name the file or slice, if any, that an `UnfoldrError` or a lack of memory concerns."""
    try:
        yield
    except Exception as error:
        if subject is None or not (isinstance(error, UnfoldrError) or _lacks_memory(error)):
            raise
        told = explained(error)
        raise UnfoldrError(f"{subject}: {told.cause}", told.remedy) from error


@contextmanager
def room_for(subject: object) -> Iterator[None]:
    """Blame a full disk for what it caused in the block, whatever was blamed on the way up."""
    try:
        yield
    except Exception as error:
        numbers = (link.errno for link in _chain(error) if isinstance(link, OSError))
        if (number := next(filter(_NO_ROOM.__contains__, numbers), None)) is None:
            raise
        raise UnfoldrError(
            f"Cannot write {subject}: {os.strerror(number)}.", _NO_ROOM[number]
        ) from error


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _lacks_memory(error: Exception) -> bool:
    """torch tells it only in words."""
    by_torch = isinstance(error, RuntimeError) and re.search(
        "CPUAllocator|out of memory", str(error)
    )
    return isinstance(error, MemoryError) or bool(by_torch)
