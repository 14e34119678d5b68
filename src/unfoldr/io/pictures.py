"""Magnitude images to simulate scans from: NIfTI volumes, image files and cine series."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError, about
from unfoldr.io.reading import parsing

MOST_PICTURE_PIXELS = 2**30


def _nifti(path: Path) -> NDArray[Any]:
    import nibabel

    volume: Any = nibabel.load(path)
    _check_size(volume.shape)
    values = np.asanyarray(volume.dataobj)
    if values.ndim < 3:
        return values
    # Slices are stacked along the thickest voxels, or else across a thin slab, or the third axis.
    zooms, sides = volume.header.get_zooms(), values.shape[:3]
    across = max(
        range(3), key=lambda at: (round(float(zooms[at]), 2), 4 * sides[at] < max(sides), at)
    )
    values = np.moveaxis(values.reshape(*values.shape[:3], -1), (3, across), (0, 1))
    return values.reshape(-1, *values.shape[2:])


def _image(path: Path) -> NDArray[Any]:
    from PIL import Image, ImageOps, ImageSequence

    with Image.open(path) as image:
        pages = map(ImageOps.exif_transpose, ImageSequence.Iterator(image))
        return np.stack([np.asarray(page.convert("F")) for page in pages])


def _series(path: Path) -> NDArray[Any]:
    with np.load(path) as archive:
        if "frames" not in archive:
            raise UnfoldrError(
                f"It holds {', '.join(archive)}, and no array named frames.",
                "Save the images with np.savez(file, frames=...).",
            )
        return archive["frames"]


_READERS: dict[str, Callable[[Path], NDArray[Any]]] = {
    **dict.fromkeys((".nii.gz", ".nii"), _nifti),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"), _image),
    ".npz": _series,
    ".npy": partial(np.load, mmap_mode="r"),
}


def image_suffix(path: Path) -> str | None:
    """The ending that marks `path` as an image file, in lower case, if it has one."""
    return next((suffix for suffix in _READERS if path.name.lower().endswith(suffix)), None)


def find_images(paths: Iterable[Path]) -> list[Path]:
    """The given files, and the image files anywhere below the given folders, once each."""
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UnfoldrError(f"{path} does not exist.", "Check the path.")
        below = (file for file in sorted(path.rglob("[!.]*")) if _is_material(file))
        found += filter(image_suffix, below) if path.is_dir() else [path]
    return list({file.resolve(): file for file in found}.values())


def _is_material(file: Path) -> bool:
    """A run may lie among its own data, and its loss curve is nothing to learn from."""
    curve = file.name == "loss.png" and file.with_name("checkpoint.safetensors").exists()
    return file.is_file() and not curve


def read_images(path: Path) -> NDArray[np.float32]:
    """The file's images as magnitudes ``(picture, y, x)``."""
    with about(path):
        suffix = image_suffix(path)
        if suffix is None:
            raise UnfoldrError("It is not an image file.", f"Give one of {', '.join(_READERS)}.")
        with parsing():
            values = _READERS[suffix](path)
        _check_size(values.shape)
        shaped = values.ndim in (2, 3) and min(values.shape[-2:]) >= 8
        if not shaped or values.dtype.kind not in "buifc":
            raise UnfoldrError(
                f"It holds {values.dtype} of shape {values.shape}.",
                "Give grey images of 8×8 or more, as (y, x) or (image, y, x).",
            )
        images = np.abs(values.astype(np.result_type(values.dtype, np.float32)))
        if not np.isfinite(images).all():
            raise UnfoldrError("It holds NaN or infinite values.", "Replace them with zeros.")
        return np.ascontiguousarray(images.reshape(-1, *images.shape[-2:]), np.float32)


def _check_size(shape: tuple[int, ...]) -> None:
    if not 0 < math.prod(shape) <= MOST_PICTURE_PIXELS:
        raise UnfoldrError(
            f"Its shape is {shape}, and the limit is 1 to {MOST_PICTURE_PIXELS:,} pixels.",
            "Split it, or export it again.",
        )
