"""Errors meant for users."""

from collections.abc import Iterator
from contextlib import contextmanager


class UnfoldrError(Exception):
    """A mistake that the user can put right: what is wrong, and what to do about it."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}"


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Name the file or slice that any `UnfoldrError` from the block concerns."""
    try:
        yield
    except UnfoldrError as error:
        raise UnfoldrError(f"{subject}: {error.cause}", error.remedy) from error
