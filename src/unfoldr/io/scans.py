"""Find and open scans, whatever their format."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from unfoldr.arguments import checked
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.formats import FORMATS, format_named, function, suffixes_with
from unfoldr.io.kinds import record_of
from unfoldr.io.reading import Choices, check_choices
from unfoldr.io.targets import existing, samples_in
from unfoldr.io.trajectories import TrajectorySource, read_trajectory
from unfoldr.mri.data.scan import Scan

SCAN_SUFFIXES = tuple(suffix for suffix in suffixes_with("read") if suffix != ".npz")
"""Those that tell of a scan. A ``.npz`` may as well hold a video."""


def is_collection(path: Path) -> bool:
    """Whether it is a folder of scans. One of Bruker's is a folder itself."""
    return os.path.isdir(path) and not samples_in(path)  # noqa: PTH112  It may be closed.


def by_name(scan: Path) -> Path:
    """The path that names a scan. Bruker's files are all called alike, so it is their folder."""
    if format_named(scan).names and samples_in(scan.parent) == scan:
        scan = scan.parent
    return scan if scan.stem.strip(".") else Path(os.path.abspath(scan))  # noqa: PTH100


def image_suffix(scan: Path) -> str:
    """The format for the image of a scan whose own cannot be written: NIfTI, where that fits."""
    file = samples_in(scan) or scan
    if choose := format_named(file).image_suffix:
        with suppress(UnfoldrError, OSError):  # The scan's turn will report it.
            return str(function(choose)(file.parent))
    return ".nii.gz"


def find_scans(path: str | Path) -> list[Path]:
    """The scan itself, or the scans that lie directly in a folder, sorted by name.

    The images and maps that unfoldr wrote there are no scans, though they may share their format.
    Nor is k-space that ``recon`` completed, unless the folder has no other.
    """
    path = Path(path)
    if not is_collection(path):
        return [by_name(existing(path))]
    records = {file: record_of(file) for file in scan_files(path)}
    scans = [file for file, ours in records.items() if not ours or ours.get("kind") == "k-space"]
    if scans:
        return [file for file in scans if "model" not in records[file]] or scans
    raise UnfoldrError(
        f"{path} holds no scans.",
        f"Give a folder with files that end in {', '.join(SCAN_SUFFIXES)} or .npz, or with "
        "Bruker scans that still have their fid or rawdata.job0.",
    )


def scan_files(folder: Path) -> list[Path]:
    """The files of a folder that have the format of a scan, as maps and noise samples may too."""
    found = [file for file in folder.iterdir() if not file.name.startswith(".")]
    # Bruker numbers the folders of a study, with no leading zeros.
    return sorted(
        filter(_may_be_scan, found), key=lambda it: it.name.zfill(20 * it.name.isdecimal())
    )


@checked
@contextmanager
def open_scan(
    path: str | Path,
    axes: str | Sequence[str] | None = None,
    variable: str | None = None,
    *,
    trajectory: TrajectorySource | None = None,
    matrix: int | None = None,
) -> Iterator[Scan]:
    """Open a scan read-only, recognising its format by its content.

    Args:
        path: The file, or the folder of a Bruker scan.
        axes: The names of an array's axes, such as ``"kx,ky,coil"``, if not the format's usual.
        variable: Which array, group or measurement to read, if the file has several.
        trajectory: For radial or spiral samples, a file or an array; or the name of plain spokes.
        matrix: The image's side, on a trajectory.
    """
    path = existing(Path(path))
    choices = Choices(
        axes, variable, None if trajectory is None else read_trajectory(trajectory), matrix
    )
    with ExitStack() as resources:
        with about(path), np.errstate(all="ignore"):
            scan = _recognise(path, choices, resources)
        # Samples that are not finite get an error of their own, and need no warning.
        yield replace(scan, read=np.errstate(all="ignore")(scan.read))


def _may_be_scan(file: Path) -> bool:
    """A dangling link or a file that cannot be read counts, so that its failure is reported."""
    if file.exists() and not file.is_file():
        return bool(samples_in(file))
    if (format := format_named(file)).no_scan:
        with suppress(UnfoldrError, OSError), ExitStack() as resources:
            return not function(format.no_scan)(file, resources)
    return bool(format.read)


def _recognise(path: Path, choices: Choices, resources: ExitStack) -> Scan:
    with path.open("rb") as file:
        start = file.read(16)
    if not start:
        raise UnfoldrError("The file is empty.", "Copy or export it again.")
    readers = [format for format in FORMATS if format.read]
    named = format_named(path)
    for format in [named] if named.names else [each for each in readers if not each.names]:
        if start.startswith(format.magic or b""):
            scan: Scan | None = function(format.read)(path, choices, resources)
            if scan is not None:
                check_choices(scan, choices, format.one_scan)
                return scan
    *names, last = dict.fromkeys(format.name for format in readers)
    raise UnfoldrError(
        "The file holds no k-space in a known format.", f"Give a {', '.join(names)} or {last} file."
    )
