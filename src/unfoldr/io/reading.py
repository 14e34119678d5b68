"""What the readers of scans share."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError


@dataclass(frozen=True)
class Choices:
    """The user's answers to what a file may leave open.

    Attributes:
        axes: The names of an array's axes.
        variable: Which of a file's arrays, groups or measurements to read.
    """

    axes: str | Sequence[str] | None = None
    variable: str | None = None


@dataclass(frozen=True)
class Mapped:
    """An array that lies flat in a file. Each access maps it anew, so no page stays resident."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int = 0
    order: Literal["C", "F"] = "C"

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return np.array(self._map("r")[index])

    def __setitem__(self, index: Any, values: NDArray[Any]) -> None:
        self._map("r+")[index] = values

    def _map(self, mode: Literal["r", "r+"]) -> NDArray[Any]:
        return np.memmap(self.path, self.dtype, mode, self.offset, self.shape, self.order)


def check_length(path: Path, needed: int) -> None:
    """Refuse a file that is shorter than its header says."""
    if (size := path.stat().st_size) < needed:
        raise cut_off(f"it has {size:,} bytes and its header claims {needed:,}")


def cut_off(evidence: str) -> UnfoldrError:
    return UnfoldrError(f"The file is cut off: {evidence}.", "Copy or export it again.")


def choose(options: Sequence[str], choice: str | None, what: str) -> str:
    """The only option, or the one that the user named."""
    if choice in options or (choice is None and len(options) == 1):
        return choice or options[0]
    problem = f"several {what}" if choice is None else f"no {choice!r} among its {what}"
    raise UnfoldrError(
        f"The file has {problem}: {', '.join(map(repr, options))}.", "Choose one with --variable."
    )


@contextmanager
def parsing() -> Iterator[None]:
    """Blame the file for whatever a library raises on reading it: they have no common error."""
    try:
        yield
    except (UnfoldrError, PermissionError):
        raise
    except Exception as error:
        detail = " ".join(f"{type(error).__name__}: {error}".split())[:160]
        if "truncated" in detail:
            raise cut_off("it ends before its data do") from error
        raise UnfoldrError(
            f"The file is damaged or cut off ({detail}).", "Copy or export it again."
        ) from error
