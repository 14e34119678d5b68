"""What the readers of scans share."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from unfoldr.errors import UnfoldrError, in_a_line
from unfoldr.mri.data.scan import Scan

if TYPE_CHECKING:
    from unfoldr.mri.noncartesian.units import GivenTrajectory


@dataclass(frozen=True)
class Choices:
    """The user's answers to what a file may leave open.

    Attributes:
        axes: The names of an array's axes.
        variable: Which of a file's arrays, groups or measurements to read.
        trajectory: Where the samples lie: a `GivenTrajectory`, or the name of plain spokes.
        matrix: The image's side, on a trajectory.
    """

    axes: str | Sequence[str] | None = None
    variable: str | None = None
    trajectory: "GivenTrajectory | str | None" = None
    matrix: int | None = None


def check_choices(scan: Scan, choices: Choices, one_scan: bool = True) -> None:
    """Refuse a variable, a trajectory or a matrix that the reader had no use for."""
    if choices.variable is not None and one_scan:
        raise UnfoldrError(
            f"It holds one scan, and no variable such as {choices.variable!r}.",
            "Leave out --variable.",
        )
    ignored = choices.trajectory is not None and scan.header.format == "philips"
    if not scan.shots and (ignored or choices.matrix is not None):
        raise UnfoldrError(
            "The scan is read as Cartesian, so it takes no trajectory or matrix.",
            "--matrix needs a trajectory, and that needs an array, a twix or an ISMRMRD file.",
        )


def check_length(path: Path, needed: int) -> None:
    """Refuse a file that is shorter than its header says."""
    if (size := path.stat().st_size) < needed:
        raise cut_off(f"it has {size:,} bytes and its header claims {needed:,}")


def partner(path: Path, suffix: str, remedy: str) -> Path:
    """The file of a pair that has this `suffix`, in either case."""
    for candidate in map(path.with_suffix, (suffix, suffix.upper())):
        if candidate.is_file():
            return candidate
    raise UnfoldrError(f"{path.with_suffix(suffix).name} is missing.", remedy)


def cut_off(evidence: str) -> UnfoldrError:
    return UnfoldrError(f"The file is cut off: {evidence}.", "Copy or export it again.")


def damaged(evidence: str) -> UnfoldrError:
    return UnfoldrError(f"The file is damaged or cut off: {evidence}.", "Copy or export it again.")


def pick_variable(options: Sequence[str], choice: str | None, what: str) -> str:
    """The only option, or the one that the user named."""
    if choice in options or (choice is None and len(options) == 1):
        return choice or options[0]
    problem = f"several {what}" if choice is None else f"no {choice!r} among its {what}"
    raise UnfoldrError(
        f"The file has {problem}: {', '.join(map(repr, options))}.", "Choose one with --variable."
    )


@contextmanager
def parsing() -> Iterator[None]:
    """Blame the file for whatever a library raises on reading it: they have no common error.

    Only the library's call belongs in the block, or a fault of ours would pass for damage. What the
    system refuses, such as memory or permission, is not the file's fault either.
    """
    try:
        yield
    except (UnfoldrError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOMEM:
            raise MemoryError from error
        # A damaged offset gives an invalid seek.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        if "truncated" in (detail := in_a_line(error, 160)):
            raise cut_off("it ends before its data do") from error
        raise damaged(detail.rstrip(".")) from error
