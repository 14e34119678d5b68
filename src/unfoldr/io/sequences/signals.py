"""Sequences of frames in 0..1, from video files and ``.npy`` arrays, read and written in pieces."""

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.arrays import as_numpy
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.arrays.mapped import Mapped, write_npy_header
from unfoldr.io.arrays.npy import append_record
from unfoldr.io.kinds import SOFTWARE
from unfoldr.io.reading import parsing
from unfoldr.io.sequences import video
from unfoldr.io.sequences.playback import Playback

MOST_FRAME_PIXELS = 2**26
"""Of one frame: twice those of 8K video."""

_PIXELS_PER_PIECE = 2**19
_ROUNDING = 1e-4  # How far past 0..1 a resized or filtered array may stray.


@dataclass(frozen=True)
class Layout:
    """The shape of an array of frames: ``([sequence,] time, y, x[, 3])``."""

    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        if len(self.shape) - self.colour not in (3, 4) or min(self.shape) < 1:
            raise UnfoldrError(
                f"The shape is {self.shape}.",
                "Give frames as (time, y, x) or (sequence, time, y, x), with a last 3 for colour.",
            )
        height, width = self.size
        if width <= 4 < height // 2:
            raise UnfoldrError(
                f"The shape is {self.shape}, which would be frames only {width} wide.",
                "Put time before y and x, and drop a last axis of channels unless it is RGB.",
            )
        if height * width > MOST_FRAME_PIXELS:
            raise UnfoldrError(
                f"The frames are {self.size}.", f"Reduce them to {MOST_FRAME_PIXELS:,} pixels."
            )

    @property
    def colour(self) -> bool:
        return len(self.shape) > 3 and self.shape[-1] == 3

    @property
    def batched(self) -> bool:
        return len(self.shape) - self.colour == 4

    @property
    def full(self) -> tuple[int, ...]:
        """``(sequence, time, y, x, channel)``."""
        return (1,) * (not self.batched) + self.shape + (1,) * (not self.colour)

    @property
    def size(self) -> tuple[int, ...]:
        return self.full[2:4]

    def spans(self) -> list[tuple[slice, slice]]:
        """The sequences and times of each piece, in the order of a file.

        A piece is several whole sequences, or a stretch of one.
        """
        sequences, length, *frame = self.full
        fit = max(1, _PIXELS_PER_PIECE // max(math.prod(frame), 256))
        together = max(1, fit // length)
        return [
            (slice(s, min(s + together, sequences)), slice(t, min(t + fit, length)))
            for s in range(0, sequences, together)
            for t in range(0, length, fit)
        ]


@dataclass(frozen=True)
class Signals:
    """Frames that can be read many times over.

    Attributes:
        pieces: Yields ``(sequence, time, channel, y, x)`` for each of the layout's spans.
    """

    layout: Layout
    playback: Playback
    pieces: Callable[[], Iterator[Tensor]]


def open_signals(source: str | Path | NDArray[Any] | Tensor) -> Signals:
    """Open a video, a ``.npy`` file or an array."""
    if not isinstance(source, str | Path):
        return _array_signals(as_array(source))
    path = Path(source)
    stored = is_npy(path)
    with about(path):
        if stored:
            return _array_signals(open_real(path))
        facts = video.survey(path)
        layout = Layout(facts.shape)

    def pieces() -> Iterator[Tensor]:
        frames = video.read_frames(path, colour=layout.colour)
        for _, times in layout.spans():
            stack = np.stack(list(itertools.islice(frames, times.stop - times.start)))
            yield _piece(stack / np.float32(255), layout)

    return Signals(layout, facts.playback, pieces)


def write_signals(path: Path, signals: Signals) -> None:
    """Write a ``.npy`` array or a video, by the suffix."""
    layout, suffix = signals.layout, path.suffix.lower()
    if suffix != ".npy" and layout.full[0] > 1:
        raise UnfoldrError(
            f"There are {layout.full[0]} sequences, and a video holds one.", "Write a .npy file."
        )
    pieces = (piece.movedim(2, -1) for piece in signals.pieces())
    if suffix == ".npy":
        with path.open("wb") as file:
            write_pieces(file, layout.shape, pieces)
        axes = ["sequence"] * layout.batched + ["time", "y", "x"] + ["colour"] * layout.colour
        append_record(path, SOFTWARE, axes)
    else:
        levels = (piece[0].squeeze(-1).mul(255).round().byte().numpy() for piece in pieces)
        frames = itertools.chain.from_iterable(levels)
        video.write_video(path, frames, signals.playback, json.dumps(SOFTWARE))


def gather(signals: Signals) -> Tensor:
    """All the frames in memory, in the layout's shape."""
    flat = [piece.movedim(2, -1).flatten() for piece in signals.pieces()]
    return torch.cat(flat).reshape(signals.layout.shape)


def write_pieces(file: IO[bytes], shape: tuple[int, ...], pieces: Iterable[Tensor]) -> None:
    """Write a float32 ``.npy`` array from its consecutive pieces."""
    write_npy_header(file, shape, "<f4")
    for piece in pieces:
        file.write(piece.numpy().astype("<f4", copy=False).tobytes())


def is_npy(path: Path) -> bool:
    """Whether the file is a NumPy array, by its name or its first bytes."""
    if not path.is_file():
        raise UnfoldrError(f"There is no file {path}.", "Check the path.")
    with path.open("rb") as file:
        return path.suffix.lower() == ".npy" or file.read(6) == np.lib.format.MAGIC_PREFIX


def open_real(path: Path) -> Mapped:
    """A ``.npy`` array of real numbers, which is read only where it is indexed."""
    with parsing():
        array = np.lib.format.open_memmap(path, "r")
        _check_real(array.dtype)
    return Mapped(path, array.shape, array.dtype, array.offset, "F" if np.isfortran(array) else "C")


def as_array(values: NDArray[Any] | Tensor) -> NDArray[Any]:
    """A caller's array or tensor of real numbers, for reading."""
    _check_real((array := as_numpy(values)).dtype)
    return array


def read_span(array: NDArray[Any] | Mapped, span: tuple[slice, slice], batched: bool) -> Tensor:
    """One of a layout's spans as float32, which must be finite."""
    with np.errstate(over="ignore"):
        values = torch.from_numpy(array[span[not batched :]].astype(np.float32))
    if not values.isfinite().all():
        kind = "NaN" if values.isnan().any() else "infinite values"
        raise UnfoldrError(f"The array holds {kind}.", "Replace or remove those values.")
    return values


def _check_real(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "buif":
        raise UnfoldrError(
            f"The array holds {dtype}, not real numbers.",
            "Give a real array. Complex k-space is for `unfoldr recon`.",
        )


def _array_signals(array: NDArray[Any] | Mapped) -> Signals:
    layout = Layout(tuple(array.shape))
    low, high = math.inf, -math.inf
    for span in layout.spans():
        values = read_span(array, span, layout.batched)
        low, high = min(low, float(values.min())), max(high, float(values.max()))
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise UnfoldrError(
            f"The values range from {low:.4g} to {high:.4g}, outside 0..1.",
            "Scale them into 0..1: divide 8-bit values by 255.",
        )

    def pieces() -> Iterator[Tensor]:
        for span in layout.spans():
            yield _piece(read_span(array, span, layout.batched), layout)

    return Signals(layout, Playback(), pieces)


def _piece(values: NDArray[Any] | Tensor, layout: Layout) -> Tensor:
    values = torch.as_tensor(values)
    values = values if layout.batched else values[None]
    return values.movedim(-1, 2) if layout.colour else values[:, :, None]
