"""PNG, for a quick look: all of a scan's images side by side, on one grey scale."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL.PngImagePlugin import PngInfo

from unfoldr.io.images.window import white_level
from unfoldr.mri.data.image import Image

Grey = NDArray[np.uint8]


def write_png(path: Path, image: Image) -> None:
    text = PngInfo()
    for key, value in image.record().items():
        text.add_text(key.capitalize(), value)
    PIL.Image.fromarray(tiled(list(grey_sheets(image)))).save(path, "PNG", pnginfo=text)


def grey_sheets(image: Image) -> Iterator[Grey]:
    """All the images, upright if their place is known. The slices run fastest."""
    images = list(image.in_plane_order())
    if image.header.geometry.placed:
        slices = image.slices()
        series = np.ndindex(slices[0].pixels.shape[:-2])
        images = [each.pixels[index] for index in series for each in slices]
    white = white_level(image.pixels)
    for picture in images:
        yield np.rint(255 * np.minimum(abs(picture) / white, 1)).astype(np.uint8)


def tiled(images: Sequence[Grey]) -> Grey:
    height, width = np.max([image.shape for image in images], 0).tolist()
    across = math.ceil(math.sqrt(len(images)))
    sheet = np.zeros((math.ceil(len(images) / across) * height, across * width), np.uint8)
    for at, image in enumerate(images):
        corner = sheet[at // across * height :, at % across * width :]
        corner[: image.shape[0], : image.shape[1]] = image
    return sheet
