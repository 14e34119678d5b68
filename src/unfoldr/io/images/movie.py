"""GIF and MP4, for a quick look: a series plays with its slices side by side, on one grey scale."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np

from unfoldr.io.images.png import grey_sheets, tiled
from unfoldr.io.sequences.video import write_video
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.scan import time_axis

_RATE = Fraction(20)


def write_movie(path: Path, image: Image) -> None:
    """The film runs along time or the repetitions. With neither, it runs through the images."""
    images = list(grey_sheets(image))
    places = np.arange(len(images))
    sizes = {name: image.sizes[name] for name in image.series}
    if axis := time_axis(sizes):
        places = np.moveaxis(places.reshape(*sizes.values(), -1), list(sizes).index(axis), 0)
    frames = (tiled([images[at] for at in np.ravel(now)]) for now in places)
    if path.suffix.lower() == ".mp4":  # Players differ on odd sizes.
        frames = (np.pad(frame, [(0, side % 2) for side in frame.shape]) for frame in frames)
    write_video(path, frames, _RATE, json.dumps(image.record()))
