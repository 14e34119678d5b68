"""Measurement files: our own ``.npz``, and a bare ``.npy`` from the user's hardware.

The array is ``([sequence,] time, [row, column,] m)``. Frames of one block have no rows and columns.
Colour always has all six axes ``(sequence, time, 3, row, column, m)``, so the number of axes says
which form an array has.

The ``.npz`` holds it as ``measurements``, beside the frames' ``shape``; ``frame_rate`` and
``pixel_aspect``, each as two integers; ``frame_times``, if the rate varies, with each frame's start
in seconds and then the end; the ``model`` and the ``digest`` of its weights, which ``recover``
checks; and ``format_version``. Edge blocks repeat the last row and column.
"""

import math
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.errors import UnfoldrError, about, room_for
from unfoldr.io.arrays.mapped import Mapped
from unfoldr.io.reading import parsing
from unfoldr.io.sequences.playback import Playback
from unfoldr.io.sequences.signals import Layout, is_npy, open_real, read_span, write_pieces
from unfoldr.sequence.blocks import grid_of
from unfoldr.sequence.dictionaries import Block

FILE_VERSION = 2
"""Version 1 has no ``frame_times`` and no ``pixel_aspect``."""
_MEMBER = "measurements.npy"


@dataclass(frozen=True)
class Origin:
    """What a file records besides the measurements: the frames' form, and the model."""

    layout: Layout
    playback: Playback
    model: str
    digest: str


@dataclass(frozen=True)
class Measurements:
    """An array of measurements, with its `origin` if that is known."""

    array: NDArray[Any] | Mapped
    origin: Origin | None = None

    @property
    def playback(self) -> Playback:
        return self.origin.playback if self.origin else Playback()

    def layout(self, block: Block, measured: int) -> Layout:
        """The frames that these came from, if each `block` gave `measured` values."""
        shape = tuple(self.array.shape)
        if 2 <= len(shape) <= 6 and min(shape) > 0:
            layout = self.origin.layout if self.origin else _implied_layout(shape, block)
            expected = measured_shape(layout, block, measured)
            lone_block = (*expected[:-1], 1, 1, measured)
            if shape == expected or (shape == lone_block and not self.origin):
                return layout
        raise UnfoldrError(
            f"The measurements have shape {shape}, and the model takes {measured} for each block.",
            f"Give ([sequence,] time, [row, column,] {measured}), or the model that measured them.",
        )

    def pieces(self, layout: Layout, block: Block) -> Iterator[Tensor]:
        """Yield ``(sequence, time, channel, row, column, m)`` for each of the layout's spans."""
        frame = (layout.full[-1], *grid_of(layout.size, block), self.array.shape[-1])
        for sequences, times in layout.spans():
            values = read_span(self.array, (sequences, times), layout.batched or layout.colour)
            yield values.reshape(-1, times.stop - times.start, *frame)


def measured_shape(layout: Layout, block: Block, measured: int) -> tuple[int, ...]:
    """The shape in which the measurements of such frames are stored."""
    sequences, length = layout.full[:2]
    grid = grid_of(layout.size, block)
    if layout.colour:
        return (sequences, length, 3, *grid, measured)
    return (*[sequences] * layout.batched, length, *(grid if math.prod(grid) > 1 else ()), measured)


def write_measurements(
    path: Path, shape: tuple[int, ...], pieces: Iterable[Tensor], origin: Origin
) -> None:
    """Write an ordinary ``.npz`` file, without holding the measurements in memory."""
    facts = {
        "format_version": FILE_VERSION,
        "shape": origin.layout.shape,
        "frame_rate": origin.playback.rate.as_integer_ratio(),
        "frame_times": origin.playback.times,
        "pixel_aspect": origin.playback.aspect.as_integer_ratio(),
        "model": origin.model,
        "digest": origin.digest,
    }
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, value in facts.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, np.asarray(value))
        with archive.open(_MEMBER, "w", force_zip64=True) as member:
            write_pieces(member, shape, pieces)


@contextmanager
def open_measurements(path: Path) -> Iterator[Measurements]:
    """Open either kind of file. An archive's array is unpacked to disk, to be read in pieces."""
    if is_npy(path):
        with about(path):
            array = open_real(path)
        yield Measurements(array)
        return
    with tempfile.TemporaryDirectory() as folder:
        with room_for(f"the measurements to {Path(folder).parent}"), about(path), parsing():
            origin = _read_origin(path)
            with zipfile.ZipFile(path) as archive:
                array = open_real(Path(archive.extract(_MEMBER, folder)))
        yield Measurements(array, origin)


def _read_origin(path: Path) -> Origin:
    foreign = UnfoldrError(
        "It is not a file of measurements, or it is cut off.",
        "Give the .npz that `unfoldr measure` wrote, or a bare .npy with --model.",
    )
    if not zipfile.is_zipfile(path):
        raise foreign
    with np.load(path) as file:
        if "format_version" in file and (version := file["format_version"]) > FILE_VERSION:
            raise UnfoldrError(
                f"It has format version {version}, and this unfoldr reads up to {FILE_VERSION}.",
                "Upgrade unfoldr.",
            )
        if not {"measurements", "shape", "frame_rate", "model", "digest"} <= set(file):
            raise foreign
        layout = Layout(tuple(map(int, file["shape"])))
        rate = Fraction(*map(int, file["frame_rate"]))
        times = tuple(map(float, file.get("frame_times", ())))
        if times and len(times) != layout.full[1] + 1:
            raise foreign
        aspect = Fraction(*map(int, file.get("pixel_aspect", (1, 1))))
        return Origin(
            layout, Playback(rate, times, aspect), str(file["model"]), str(file["digest"])
        )


def _implied_layout(shape: tuple[int, ...], block: Block) -> Layout:
    if len(shape) < 4:
        return Layout((*shape[:-1], *block))
    size = (shape[-3] * block[0], shape[-2] * block[1])
    if len(shape) < 6:
        return Layout((*shape[:-3], *size))
    return Layout((*shape[shape[0] == 1 : 2], *size, 3))
