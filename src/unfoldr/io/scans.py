"""Find and open scans, whatever their format."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from unfoldr.arguments import checked
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.kinds import kind_of
from unfoldr.io.reading import Choices, check_choices
from unfoldr.io.targets import existing
from unfoldr.io.trajectories import TrajectorySource, read_trajectory
from unfoldr.mri.data.scan import Scan

_HDF5 = b"\x89HDF"
# The reader, the bytes that its files start with, and their usual suffixes. A reader takes
# ``(path, choices, resources)``, and gives a Scan, or None for a file of another format.
_READERS = (
    ("arrays.npy:read_npy", b"\x93NUMPY", ".npy"),
    ("arrays.matlab:read_matlab", b"MATLAB", ".mat"),
    ("arrays.shots_file:read_shots", _HDF5, ""),
    ("arrays.fastmri:read_fastmri", _HDF5, ".h5 .hdf5"),
    ("raw.mrd:read_mrd", _HDF5, ".mrd"),
    ("images.mrd:refuse_mrd_images", _HDF5, ""),
    ("arrays.plain_hdf5:read_hdf5", _HDF5, ""),
    ("arrays.npz:read_npz", b"PK", ""),
    ("arrays.bart:read_bart", b"", ".cfl"),
    ("raw.twix:read_twix", b"", ".dat .twix"),
    ("raw.philips:read_philips", b"", ".list"),
)
SCAN_SUFFIXES = tuple(suffix for *_, suffixes in _READERS for suffix in suffixes.split())
# Suffixes that other outputs share, and the function that tells them.
_SHARED = {
    ".npz": "arrays.npz:npz_is_no_scan",
    ".h5": "arrays.plain_hdf5:hdf5_is_no_scan",
    ".mrd": "images.mrd:mrd_is_no_scan",
}


def find_scans(path: str | Path) -> list[Path]:
    """The file itself, or the scans that lie directly in a folder, sorted by name.

    The images and maps that unfoldr wrote there are no scans, though they may share their format.
    """
    path = Path(path)
    if not path.is_dir():
        return [existing(path)]
    if scans := [file for file in scan_files(path) if not _is_own_result(file)]:
        return scans
    raise UnfoldrError(
        f"{path} holds no scans.",
        f"Give a folder with files that end in {', '.join(SCAN_SUFFIXES)} or .npz.",
    )


def scan_files(folder: Path) -> list[Path]:
    """The files of a folder that have the format of a scan, as maps and noise samples may too."""
    files = (file for file in folder.iterdir() if file.is_file() or not file.exists())
    return sorted(file for file in files if not file.name.startswith(".") and _may_be_scan(file))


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
        path: The file.
        axes: The names of an array's axes, such as ``"kx,ky,coil"``, if not the format's usual.
        variable: Which array, group or measurement to read, if the file has several.
        trajectory: For radial or spiral samples, a file or an array; or the name of plain spokes.
        matrix: The picture's side, on a trajectory.
    """
    path = existing(Path(path))
    choices = Choices(
        axes, variable, None if trajectory is None else read_trajectory(trajectory), matrix
    )
    with ExitStack() as resources:
        with about(path), np.errstate(all="ignore"):
            scan = _recognise(path, choices, resources)
            check_choices(scan, choices)
        # Samples that are not finite get an error of their own, and need no warning.
        yield replace(scan, read=np.errstate(all="ignore")(scan.read))


def _is_own_result(file: Path) -> bool:
    return file.suffix.lower() not in _SHARED and kind_of(file) not in (None, "k-space")


def _may_be_scan(file: Path) -> bool:
    """A dangling link or a file that cannot be read counts, so that its failure is reported."""
    suffix = file.suffix.lower()
    if suffix in _SHARED:
        with suppress(UnfoldrError, OSError):
            return not resolve_name(f"unfoldr.io.{_SHARED[suffix]}")(file)
    return suffix in (*SCAN_SUFFIXES, *_SHARED)


def _recognise(path: Path, choices: Choices, resources: ExitStack) -> Scan:
    with path.open("rb") as file:
        start = file.read(16)
    if not start:
        raise UnfoldrError("The file is empty.", "Copy or export it again.")
    for reader, magic, _ in _READERS:
        if start.startswith(magic):
            scan: Scan | None = resolve_name(f"unfoldr.io.{reader}")(path, choices, resources)
            if scan is not None:
                return scan
    raise UnfoldrError(
        "The file holds no k-space in a known format.",
        "Give a Siemens twix, Philips, ISMRMRD, fastMRI, MATLAB, BART, NumPy or HDF5 file.",
    )
