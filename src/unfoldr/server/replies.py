"""Finished pictures as ISMRMRD images with the counters and stamps of the client's readouts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from unfoldr.io.images.mrd import COUNTER_NAMES, mrd_images
from unfoldr.io.raw.stream import Part
from unfoldr.mri.data.image import Image
from unfoldr.server.imager import Finished

_FROM_READOUT = (
    "measurement_uid",
    "position",
    "patient_table_position",
    "acquisition_time_stamp",
    "physiology_time_stamp",
    "user_int",
    "user_float",
)


def replies(finished: Finished) -> Iterator[Any]:
    """Each ``ismrmrd.Image`` that is due. Pictures are series 0, and their uncertainty series 1."""
    for series, image in enumerate(filter(None, (finished.image, finished.image.uncertainty))):
        for position, reply in mrd_images(_with_own_settings(image)):
            if part := finished.parts[position.get("time", position.get("repetition", 0))]:
                _stamp(reply, part, image, position)
                reply.image_series_index = series
                yield reply


def _with_own_settings(image: Image) -> Image:
    """Without a list, such as of inversion times, that runs along frames that are not here."""
    sizes = {1, *(image.pixels.shape[image.axes.index(axis)] for axis in image.series)}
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
        if len(counters) == (image.pixels.shape[image.axes.index(axis)] if axis in position else 1):
            setattr(reply, name, counter := int(counters[position.get(axis, 0)]))
            own = heads[heads["idx"][name] == counter]
            heads = own if len(own) else heads
    for name in _FROM_READOUT:
        value = heads[name][len(heads) // 2].tolist()
        setattr(reply, name, tuple(value) if isinstance(value, list) else value)
    if "slice" in image.axes:  # A stack of stars or spirals gives its partitions as slices.
        depth, at = image.pixels.shape[image.axes.index("slice")], position["slice"]
        reply.slice = part.place.slice * depth + at
        shift = (at - depth // 2) * image.thickness * np.array(reply.slice_dir)
        reply.position = tuple(shift + reply.position)
    notes = [*image.header.notes]
    if part.again:
        notes.append("More lines came for this image, and it replaces the one sent before.")
    if notes:
        reply.meta["notes"] = notes
