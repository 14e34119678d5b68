"""Write images, k-space and maps in the format that a file's suffix names."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from unfoldr.errors import UnfoldrError
from unfoldr.io.formats import format_named, function, suffixes_with

if TYPE_CHECKING:
    from unfoldr.mri.data.export import Export
    from unfoldr.mri.data.image import Image

_WRITER_OF = {"image": "image", "k-space": "kspace", "maps": "maps"}
SUFFIX_OF = {"table": ".csv", "plot": ".png"}
"""The kinds of output that have one format."""


def output_suffix(path: Path) -> str | None:
    format = format_named(path)
    return format.suffix_of(path) if format.image else None


def own_suffix(scan: Path) -> str | None:
    """The suffix of a scan's format, if its outputs take that by default."""
    suffix = output_suffix(scan)
    if suffix == ".h5":  # Raw ISMRMRD only shares the suffix.
        return suffix if function("arrays.fastmri:holds_kspace")(scan) else None
    return suffix if suffix in (".npy", ".cfl") else None


def image_writer(path: Path, blank: Image) -> Callable[[Path, Image], None]:
    """The writer for `path`, if it can hold an image with the shape and geometry of `blank`."""
    write = writer(path, "image", blank.pixels.size)
    if check := format_named(path).check:
        function(check)(blank)
    return write


def kspace_writer(path: Path) -> Callable[[Path, Export], None]:
    """The writer for `path`. It refuses too large a scan before it asks for the first plane."""
    check_name(path, "k-space")
    return lambda to, export: writer(path, "k-space", math.prod(export.sizes.values()))(to, export)


def writer(path: Path, kind: str, values: int) -> Callable[..., None]:
    """The writer for `path`, if its format can hold that many `values` of this `kind`."""
    check_name(path, kind)
    if values > (format := format_named(path)).most_values:
        raise UnfoldrError(
            f"{path.name} would hold {values:,} values, and {format.name}'s format takes "
            f"{format.most_values:,}.",
            "End its name in .npy or .cfl.",
        )
    return function(getattr(format, _WRITER_OF[kind]))


def check_name(path: Path, kind: str) -> None:
    """Refuse a name whose format cannot hold this `kind`, such as ``image`` or ``k-space``."""
    if kind in SUFFIX_OF:
        if path.suffix.lower() != SUFFIX_OF[kind]:
            raise UnfoldrError(f"{path} cannot hold a {kind}.", f"End it in {SUFFIX_OF[kind]}.")
    elif (suffix := output_suffix(path)) not in (fitting := suffixes_with(_WRITER_OF[kind])):
        raise UnfoldrError(
            f"{path} cannot hold {kind}."
            if suffix or kind == "maps"
            else f"The name {path} does not tell which format to write.",
            f"End its name in one of {', '.join(fitting)}.",
        )


def dotted(format: str) -> str:
    """A format's name as a suffix."""
    suffix = f".{format.lower().lstrip('.')}"
    if output_suffix(Path(f"name{suffix}")) != suffix:
        raise UnfoldrError(
            f"There is no format {format!r}.", "Give a suffix, such as nii.gz or npy."
        )
    return suffix
