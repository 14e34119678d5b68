"""Find and open scans, whatever their format."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from unfoldr.errors import UnfoldrError, about
from unfoldr.io.reading import Choices, parsing
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.scan import Position, Scan

_HDF5 = b"\x89HDF"
# The module, the bytes that its files start with, and their usual suffixes. The module has
# ``read(path, choices, resources)``, which gives a Scan, or None for a file of another format.
_READERS = (
    ("arrays.npy", b"\x93NUMPY", ".npy"),
    ("arrays.matlab", b"MATLAB", ".mat"),
    ("arrays.fastmri", _HDF5, ".h5 .hdf5"),
    ("raw.mrd", _HDF5, ".mrd"),
    ("arrays.bart", b"", ".cfl"),
    ("raw.twix", b"", ".dat .twix"),
)
SCAN_SUFFIXES = tuple(suffix for *_, suffixes in _READERS for suffix in suffixes.split())


def find_scans(path: str | Path) -> list[Path]:
    """The file itself, or the scans that lie directly in a folder, sorted by name."""
    path = Path(path)
    if not path.is_dir():
        return [_existing(path)]
    files = [file for file in path.iterdir() if file.is_file() and not file.name.startswith(".")]
    if scans := sorted(file for file in files if file.suffix.lower() in SCAN_SUFFIXES):
        return scans
    raise UnfoldrError(
        f"{path} holds no scans.",
        f"Give a folder with files that end in {', '.join(SCAN_SUFFIXES)}.",
    )


@contextmanager
def open_scan(
    path: str | Path, axes: str | Sequence[str] | None = None, variable: str | None = None
) -> Iterator[Scan]:
    """Open a scan read-only, recognising its format by its content.

    Args:
        path: The file.
        axes: The names of an array's axes, such as ``"kx,ky,coil"``, if not the format's usual.
        variable: Which array, group or measurement to read, if the file has several.
    """
    path = _existing(Path(path))
    with ExitStack() as resources:
        with about(path), parsing():
            scan = _recognise(path, Choices(axes, variable), resources)

        def read(position: Position) -> KSpace:
            with parsing():
                return scan.read(position)

        yield replace(scan, read=read)


def _existing(path: Path) -> Path:
    """BART's users name a pair of files by its stem."""
    for candidate in (path, Path(f"{path}.cfl")):
        if candidate.is_file():
            return candidate
    problem = "is not a file" if path.exists() else "does not exist"
    raise UnfoldrError(f"{path} {problem}.", "Give the path of a scan.")


def _recognise(path: Path, choices: Choices, resources: ExitStack) -> Scan:
    with path.open("rb") as file:
        start = file.read(16)
    if not start:
        raise UnfoldrError("The file is empty.", "Copy or export it again.")
    for module, magic, _ in _READERS:
        if start.startswith(magic):
            scan: Scan | None = import_module(f"unfoldr.io.{module}").read(path, choices, resources)
            if scan is not None:
                return scan
    raise UnfoldrError(
        "The file holds no k-space in a known format.",
        "Give a Siemens twix, ISMRMRD, fastMRI, MATLAB, BART or NumPy file of raw data.",
    )
