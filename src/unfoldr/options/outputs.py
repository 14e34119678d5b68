"""Whether a name can take an output: a file for one scan, and a folder for many."""

import os
from pathlib import Path

from unfoldr.atomic import check_writable
from unfoldr.errors import UnfoldrError
from unfoldr.io.images.bids import is_bids_name
from unfoldr.io.outputs import check_name, dotted, output_suffix
from unfoldr.io.scans import is_collection
from unfoldr.io.targets import Target, check_targets
from unfoldr.options.groups import (
    Name,
)


def is_folder(name: object) -> bool:
    return isinstance(name, Name) and os.path.isdir(name)  # noqa: PTH112


def holds_many(source: object) -> bool:
    return isinstance(source, Name) and is_collection(Path(source))


def check_output(
    source: object, output: Path, kind: str, format: str | None, overwrite: bool
) -> None:
    """Refuse a file's name, or for many scans a folder's, that cannot take this `kind`."""
    if holds_many(source) and output_suffix(output) and not is_folder(output):
        raise UnfoldrError(
            f"{source} is a folder of scans, and {output} names one file.",
            "Give a folder to write into, and choose the files' format with --format.",
        )
    into_folder = holds_many(source) or is_folder(output)
    check_writable(output if into_folder else output.parent)
    if not into_folder and format and dotted(format) != output_suffix(output):
        raise UnfoldrError(
            f"--format {format} is for folders, and the suffix of {output} picks its format.",
            f"Leave out --format, or end the name in {dotted(format)}.",
        )
    if format or not into_folder:
        check_name(output / f"scan{dotted(format)}" if format and into_folder else output, kind)
    # Which files a BIDS name stands for depends on the scan.
    if not into_folder and not is_bids_name(output):
        check_targets([Target(output, kind)], [source], overwrite)
