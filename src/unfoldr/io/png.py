"""PNG, for a quick look: all of a scan's pictures side by side, on one grey scale."""

import math
from pathlib import Path

import numpy as np
import PIL.Image
from PIL.PngImagePlugin import PngInfo

from unfoldr.mri.image import Image

_WHITE = 0.999
"""The quantile of the magnitudes that is shown as white, so that a few bright pixels may clip."""


def write_image(path: Path, image: Image) -> None:
    pictures = list(image.in_plane_order())
    if image.header.geometry.placed:
        slices = image.slices()
        series = np.ndindex(slices[0].pixels.shape[:-2])
        pictures = [each.pixels[index] for index in series for each in slices]
    magnitudes = abs(image.pixels)
    white = float(np.quantile(magnitudes, _WHITE)) or float(magnitudes.max()) or 1.0
    height, width = np.max([picture.shape for picture in pictures], 0).tolist()
    across = math.ceil(math.sqrt(len(pictures)))
    sheet = PIL.Image.new("L", (across * width, math.ceil(len(pictures) / across) * height))
    for at, picture in enumerate(pictures):
        grey = np.rint(255 * np.minimum(abs(picture) / white, 1)).astype(np.uint8)
        sheet.paste(PIL.Image.fromarray(grey), (at % across * width, at // across * height))
    text = PngInfo()
    for key, value in image.record().items():
        text.add_text(key.capitalize(), value)
    sheet.save(path, "PNG", pnginfo=text)
