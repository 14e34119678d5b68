"""ISMRMRD (MRD) images: for a stream, or in a file such as the streaming clients save."""

import io
import warnings
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from unfoldr.errors import UnfoldrError
from unfoldr.io.images.window import white_level
from unfoldr.io.raw.mrd.header import minimal_header
from unfoldr.mri.data.image import Image

COUNTER_NAMES = {
    "set": "set",
    "repetition": "repetition",
    "time": "phase",
    "echo": "contrast",
    "slice": "slice",
}
"""ISMRMRD's name for each axis that tells images apart."""

_SETTINGS = {"TR": "RepetitionTime", "TE": "EchoTime", "TI": "InversionTime"}
_COUNTS = 2**16


@cache
def ismrmrd_package() -> Any:
    """The ``ismrmrd`` package, whose import would switch on all of a program's warnings."""
    with warnings.catch_warnings():
        return import_module("ismrmrd")


def mrd_images(image: Image) -> Iterator[tuple[dict[str, int], Any]]:
    """An ``ismrmrd.Image`` of ``(1, z, y, x)`` for each slice or slab, after its position.

    The pixels keep their order and scale. The header has the directions of the acquisition, and
    the attributes those of the pixels. Directions that are not known are zero.
    """
    ismrmrd, geometry, names = ismrmrd_package(), image.header.geometry, (*image.series, "slice")
    pixels, white = image.arranged(*names, "z", "y", "x"), white_level(image.pixels)
    record = image.record()
    shared = {
        "DataRole": "Image",
        "ImageProcessingHistory": "UNFOLDR",
        "SeriesDescriptionAdditional": " ".join(
            filter(None, ["unfoldr", record.get("content"), record.get("method")])
        ),
        "Keep_image_geometry": "1",  # Or Siemens' FIRE would turn and flip the pixels itself.
        "WindowCenter": f"{white / 2:.9g}",
        "WindowWidth": f"{white:.9g}",
        **record,
    }
    for number, index in enumerate(np.ndindex(pixels.shape[:-3]), 1):
        position = dict(zip(names, index, strict=True))
        head, meta = ismrmrd.ImageHeader(version=1), ismrmrd.Meta(shared)
        head.image_index = number % _COUNTS
        head.image_type = (
            ismrmrd.IMTYPE_COMPLEX if np.iscomplexobj(pixels) else ismrmrd.IMTYPE_MAGNITUDE
        )
        for name, at in position.items():
            setattr(head, COUNTER_NAMES[name], at)
        head.field_of_view = tuple(np.multiply(geometry.spacing or 0.0, pixels.shape[:-4:-1]))
        if geometry.centres is not None and geometry.directions is not None:
            directions = geometry.directions[position["slice"]]
            head.position = tuple(geometry.centres[position["slice"]])
            gradients = directions * np.array(image.header.flips)[:, None] + 0.0
            head.read_dir, head.phase_dir, head.slice_dir = map(tuple, gradients)
            for name, direction in zip(("Row", "Column", "Slice"), directions, strict=True):
                meta[f"Image{name}Dir"] = [f"{cosine:.9f}" for cosine in direction]
        for name, attribute in _SETTINGS.items():
            if value := image.setting(name, position):
                meta[attribute] = f"{value:g}"
        data = np.ascontiguousarray(pixels[index][None])
        comment(made := ismrmrd.Image(head, meta=meta, data=data), *image.header.notes)
        yield position, made


def comment(image: Any, *notes: str) -> None:
    """Add `notes` to an ``ismrmrd.Image``. Consoles and DICOM show its ``ImageComments``."""
    for name in ("ImageComments", "notes") if notes else ():
        image.meta[name] = [*image.meta.get(name, []), *notes]


def check_mrd_images(image: Image) -> None:
    if max(image.pixels.shape) > _COUNTS:
        raise UnfoldrError(
            f"ISMRMRD counts at most {_COUNTS:,} images along an axis.", "Write a .npy file."
        )


def write_mrd_images(path: Path, image: Image) -> None:
    """All the images as ``dataset/image_0``, with a header that holds only their size."""
    plane = image.arranged(*image.series, "slice", "z", "y", "x").shape[-2:]
    xml = minimal_header(plane, plane, slice(0, plane[0]), image.header.geometry.spacing)
    file = io.BytesIO()  # HDF5 can crash after a write to a full disk.
    with closing(ismrmrd_package().Dataset(file)) as dataset:
        dataset.write_xml_header(xml)
        for _, each in mrd_images(image):
            dataset.append_image("image_0", each)
    with h5py.File(file, "r+") as root:
        root.attrs.update(image.record())
    path.write_bytes(file.getbuffer())
