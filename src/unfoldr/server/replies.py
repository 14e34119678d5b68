"""Finished images as ISMRMRD's, with the counters and stamps of the client's readouts."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from unfoldr.io.images.mrd import COUNTER_NAMES, comment, mrd_images
from unfoldr.io.raw.stream import Part
from unfoldr.mri.data.image import Image
from unfoldr.server.imager import Finished
from unfoldr.server.scanner import ScannerImages, partition

_FROM_READOUT = (
    "measurement_uid",
    "position",
    "patient_table_position",
    "acquisition_time_stamp",
    "physiology_time_stamp",
    "user_int",
    "user_float",
)


class Replies:
    """Numbers the images of one scan. They are series 0, and their uncertainty series 1.

    Args:
        scanner: Whether they take the form that a scanner's console shows.
    """

    def __init__(self, scanner: bool) -> None:
        self._converted = ScannerImages() if scanner else lambda replies: replies
        self._counts = Counter[int]()

    def __call__(self, finished: Finished) -> Iterator[Any]:
        """Each ``ismrmrd.Image`` that is due."""
        images = filter(None, (finished.image, finished.image.uncertainty))
        for series, image in enumerate(images):
            for reply in self._converted(list(_stamped(image, finished, series))):
                self._counts[reply.image_series_index] += 1
                reply.image_index = self._counts[reply.image_series_index] % 2**16
                yield reply


def _stamped(image: Image, finished: Finished, series: int) -> Iterator[Any]:
    for position, reply in mrd_images(_with_own_settings(image)):
        if part := finished.parts[position.get("time", position.get("repetition", 0))]:
            _stamp(reply, part, image, position)
            reply.image_series_index = series
            yield reply


def _with_own_settings(image: Image) -> Image:
    """Without a list, such as of inversion times, that runs along frames that are not here."""
    sizes = {1, *map(image.sizes.get, image.series)}
    settings = image.header.sequence.items()
    own = {name: values for name, values in settings if name == "TE" or len(values) in sizes}
    return replace(image, header=replace(image.header, sequence=own))


def _stamp(reply: Any, part: Part, image: Image, position: Mapping[str, int]) -> None:
    heads = part.heads
    reply.repetition, reply.phase, reply.slice = part.place
    for axis in ("set", "echo"):
        name = COUNTER_NAMES[axis]
        counters = np.unique(part.heads["idx"][name])
        # Sets that a user counter tells apart have no counter of their own, and keep their index.
        if len(counters) == image.sizes.get(axis, 1):
            setattr(reply, name, counter := int(counters[position.get(axis, 0)]))
            own = heads[heads["idx"][name] == counter]
            heads = own if len(own) else heads
    bands, place = image.header.slice_counters, tuple(reply.position)
    for name in _FROM_READOUT:
        value = heads[name][len(heads) // 2].tolist()
        setattr(reply, name, tuple(value) if isinstance(value, list) else value)
    if bands:  # The readouts have one counter and one position for all of them.
        reply.slice, reply.position = bands[position["slice"]], place
    elif "slice" in image.axes:  # A stack of stars or spirals gives its partitions as slices.
        partition(reply, position["slice"], image.sizes["slice"], image.thickness)
    if part.again:
        comment(reply, "More lines came for this image, and it replaces the one sent before.")
