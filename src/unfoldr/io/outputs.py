"""Write pictures and k-space in the format that a file's suffix names."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from unfoldr.errors import UnfoldrError

if TYPE_CHECKING:
    from unfoldr.mri.data.export import Export
    from unfoldr.mri.data.image import Image


class _Format(NamedTuple):
    """A module, and the names of its functions. It is imported only when it is needed.

    Attributes:
        image, kspace: Take a path, and an `Image` or an `Export`.
        check: Refuses an image by its shape and geometry.
    """

    module: str
    image: str
    kspace: str | None = None
    check: str | None = None

    def function(self, name: str) -> Callable[..., None]:
        found: Callable[..., None] = resolve_name(f"unfoldr.io.{self.module}:{name}")
        return found


_WRITERS = {
    **dict.fromkeys(
        (".nii.gz", ".nii"), _Format("images.nifti", "write_nifti", check="check_nifti")
    ),
    ".dcm": _Format("images.dicom", "write_dicom"),
    ".mrd": _Format("images.mrd", "write_mrd_images", check="check_mrd_images"),
    ".png": _Format("images.png", "write_png"),
    **dict.fromkeys((".gif", ".mp4"), _Format("images.movie", "write_movie")),
    ".npy": _Format("arrays.npy", "write_npy_image", "write_npy_kspace"),
    ".cfl": _Format("arrays.bart", "write_bart_image", "write_bart_kspace"),
    ".h5": _Format("arrays.fastmri_output", "write_fastmri_image", "write_fastmri_kspace"),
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
    if (format := _format(path)).check:
        format.function(format.check)(blank)
    return format.function(format.image)


def kspace_writer(path: Path) -> Callable[[Path, Export], None]:
    check_name(path, "k-space")
    return _format(path).function(str(_format(path).kspace))


def check_name(path: Path, kind: str) -> None:
    """Refuse a name whose format cannot hold this `kind`: ``image``, ``k-space`` or ``maps``."""
    if kind == "maps" and output_suffix(path) not in (".npy", ".cfl"):
        raise UnfoldrError(f"{path} cannot hold maps.", "End its name in .npy or .cfl.")
    if _format(path).kspace is None and kind == "k-space":
        raise UnfoldrError(f"{path} cannot hold k-space.", "End its name in .npy, .cfl or .h5.")


def dotted(format: str) -> str:
    """A format's name as a suffix."""
    suffix = f".{format.lower().lstrip('.')}"
    if output_suffix(Path(f"name{suffix}")) != suffix:
        raise UnfoldrError(
            f"There is no format {format!r}.", "Give a suffix, such as nii.gz or npy."
        )
    return suffix


def _format(path: Path) -> _Format:
    if (suffix := output_suffix(path)) is None:
        raise UnfoldrError(
            f"The name {path} does not tell which format to write.",
            f"End it in one of {', '.join(_WRITERS)}.",
        )
    return _WRITERS[suffix]
