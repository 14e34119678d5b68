"""Write pictures and k-space in the format that a file's suffix names."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.export import Export
from unfoldr.mri.data.image import Image

# The module for each suffix has ``write_image(path, image)``. It may have ``write_kspace(path,
# export)``, ``check(image)`` to refuse a geometry, and ``tidy(path, written)`` for a series.
_WRITERS = {
    ".nii.gz": "images.nifti",
    ".nii": "images.nifti",
    ".dcm": "images.dicom",
    ".mrd": "images.mrd",
    ".png": "images.png",
    ".gif": "images.movie",
    ".mp4": "images.movie",
    ".npy": "arrays.npy",
    ".cfl": "arrays.bart",
    ".h5": "arrays.fastmri_output",
}


def output_suffix(path: Path) -> str | None:
    return next((suffix for suffix in _WRITERS if path.name.lower().endswith(suffix)), None)


def own_suffix(scan: Path) -> str | None:
    """The suffix of a scan's own format, if that can be written. Raw ISMRMRD only shares one."""
    suffix = output_suffix(scan)
    if suffix == ".h5":
        from unfoldr.io.arrays.fastmri import holds_kspace

        return suffix if holds_kspace(scan) else None
    return None if suffix == ".mrd" else suffix


def image_writer(path: Path, blank: Image) -> Callable[[Path, Image], None]:
    """The writer for `path`, if it can hold an image with the shape and geometry of `blank`."""
    module = _module(path)
    if hasattr(module, "check"):
        module.check(blank)
    writer: Callable[[Path, Image], None] = module.write_image
    return writer


def kspace_writer(path: Path) -> Callable[[Path, Export], None]:
    writer: Callable[[Path, Export], None] | None = getattr(_module(path), "write_kspace", None)
    if writer is None:
        raise UnfoldrError(f"{path} cannot hold k-space.", "End its name in .npy, .cfl or .h5.")
    return writer


def tidy(path: Path, written: set[str]) -> None:
    """Remove what an earlier output to `path` had beyond the files now `written`."""
    if remove := output_suffix(path) and getattr(_module(path), "tidy", None):
        remove(path, written)


def _module(path: Path) -> Any:
    if (suffix := output_suffix(path)) is None:
        raise UnfoldrError(
            f"The name {path} does not tell which format to write.",
            f"End it in one of {', '.join(_WRITERS)}.",
        )
    return import_module(f"unfoldr.io.{_WRITERS[suffix]}")
