"""Write pictures and k-space in the format that a file's suffix names."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from unfoldr.errors import UnfoldrError
from unfoldr.mri.export import Export
from unfoldr.mri.image import Image

# The module for each suffix. It has ``write_image(path, image)``, and may have
# ``write_kspace(path, export)``, and ``tidy(path, written)`` to clear an earlier output away.
_WRITERS = {
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".dcm": "dicom",
    ".png": "png",
    ".npy": "npy",
    ".cfl": "bart",
    ".h5": "fastmri",
}


def output_suffix(path: Path) -> str | None:
    return next((suffix for suffix in _WRITERS if path.name.lower().endswith(suffix)), None)


def image_writer(path: Path) -> Callable[[Path, Image], None]:
    writer: Callable[[Path, Image], None] = _module(path).write_image
    return writer


def kspace_writer(path: Path) -> Callable[[Path, Export], None]:
    writer: Callable[[Path, Export], None] | None = getattr(_module(path), "write_kspace", None)
    if writer is None:
        raise UnfoldrError(f"{path} cannot hold k-space.", "End its name in .npy, .cfl or .h5.")
    return writer


def tidy(path: Path, written: set[str]) -> None:
    """Remove what an earlier output to `path` had beyond the files now `written`."""
    if remove := getattr(_module(path), "tidy", None):
        remove(path, written)


def with_partners(path: Path) -> list[Path]:
    """The files that make up one input or output: BART's come in pairs."""
    if path.suffix.lower() in (".cfl", ".hdr", ""):
        return [path, *(path.with_suffix(suffix) for suffix in (".cfl", ".hdr") if path.name)]
    return [path]


def _module(path: Path) -> Any:
    if (suffix := output_suffix(path)) is None:
        raise UnfoldrError(
            f"The name {path} does not tell which format to write.",
            f"End it in one of {', '.join(_WRITERS)}.",
        )
    return import_module(f"unfoldr.io.{_WRITERS[suffix]}")
