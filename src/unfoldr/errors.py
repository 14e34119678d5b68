"""Errors meant for users."""

import errno
import os
import re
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
    detail = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")[:200]
    if isinstance(error, OSError):
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        told = (f"{cause or detail}.", "Check the path, its permissions and the free space.")
    elif isinstance(error, MemoryError) or re.search("out of memory|allocate memory", detail):
        told = ("The memory ran out.", "Free some, or use a machine or a device that has more.")
    else:
        told = (f"An unexpected error came ({detail}).", "Run it alone, and report the traceback.")
    explanation = UnfoldrError(*told)
    explanation.__cause__ = error
    return explanation


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Name the file or slice that any `UnfoldrError` from the block concerns."""
    try:
        yield
    except UnfoldrError as error:
        raise UnfoldrError(f"{subject}: {error.cause}", error.remedy) from error


@contextmanager
def room_for(subject: object) -> Iterator[None]:
    """Blame a full disk for what it caused in the block, whatever was blamed on the way up."""
    try:
        yield
    except Exception as error:
        link: BaseException | None = error
        while link and not (isinstance(link, OSError) and link.errno in _NO_ROOM):
            link = link.__cause__ or link.__context__
        if not isinstance(link, OSError) or link.errno is None:
            raise
        raise UnfoldrError(
            f"Cannot write {subject}: {os.strerror(link.errno)}.", _NO_ROOM[link.errno]
        ) from error
