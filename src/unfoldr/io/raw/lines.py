"""A scanner's raw file as a table of readouts, and which of them make the image."""

from collections.abc import Callable, Iterable, Iterator
from enum import IntFlag
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.arrays import SERIES_AXES

COUNTERS = (*SERIES_AXES, "slice")
LINE = np.dtype(
    [
        ("address", "i8"),  # Where the reader finds the samples.
        ("role", "u1"),
        *((counter, "i4") for counter in (*COUNTERS, "average", "ky", "kz")),
        ("user", "i4", 5),  # The sequence's own counters.
        ("ky_centre", "i4"),  # The counters at k = 0, if the line gives them, or else 0.
        ("kz_centre", "i4"),
        ("coils", "i4"),
        ("samples", "i4"),
        ("centre", "i4"),  # The sample at kx = 0, or 0 if the line does not say.
        ("discard", "i4", 2),  # How many samples to leave out at the start and at the end.
        ("reversed", "?"),  # Its samples are stored from +kx to -kx.
        ("turned", "?"),  # It was acquired that way, and its samples now run forwards.
        ("dwell", "f4"),
        ("clock", "f8"),  # Milliseconds since any fixed moment, or 0 if unknown.
        ("trigger", "f4"),  # Milliseconds since the heartbeat, or 0.
        ("offset", "f8", 3),  # The image's centre along x, y and z, in encoded fields of view.
        ("tuned", "f4"),  # Millimetres off centre along -x that the receiver's frequency follows.
        ("diffusion", "f4", 4),  # The b-value in s/mm², and its direction in the patient's LPS.
        ("position", "f4", 3),
        ("directions", "f4", (3, 3)),  # Of the gradients: readout, phase and slice.
    ]
)
Samples = NDArray[np.complex64]
Key = tuple[int, ...]
"""The `COUNTERS` of one image."""

Lines = NDArray[Any]
"""A table of `LINE` records."""

Fetch = Callable[[Lines], Iterable[Samples]]
"""Reads the ``(coil, sample)`` arrays of some lines, in their order."""

Points = Callable[[Lines], Iterable[NDArray[np.float32]]]

MAX_LINES = 2**24
NOISE_LINES = 256
PROBED_IMAGES = 4
PROBED_LINES = 16
PLAIN = 4
"""A peak stands this far above its surroundings, which noise does not."""


class Role(IntFlag):
    """What a line is for. Only a correction reads those that are not `SORTED`."""

    IMAGE = 1
    REFERENCE = 2
    NOISE = 4
    NAVIGATOR = 8  # Feedback and phase stabilisation too.
    PHASE_CORRECTION = 16
    REFERENCE_PHASE_CORRECTION = 32
    ENCODED = IMAGE | REFERENCE
    POLARITY = PHASE_CORRECTION | REFERENCE_PHASE_CORRECTION
    SORTED = ENCODED | NOISE


def unsupported(kind: str) -> UnfoldrError:
    return UnfoldrError(
        f"This is {kind} data, which cannot be reconstructed here.",
        "Give a Cartesian, radial or spiral imaging scan, or use a tool made for this kind.",
    )


def having(lines: Lines, role: Role) -> NDArray[np.bool_]:
    return np.asarray(lines["role"] & role.value != 0)


def image_lines(lines: Lines) -> Lines:
    """The lines of the image. A body coil's are told by having another number of channels."""
    image = lines[having(lines, Role.IMAGE)]
    if not len(image):
        raise UnfoldrError(
            "The file has no image lines, only noise, calibration or navigator data.",
            "Give the file of the imaging scan.",
        )
    return np.asarray(image[image["coils"] == commonest(image["coils"])])


def commonest(values: NDArray[Any]) -> int:
    """The most frequent value, and the largest of those that tie."""
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts == counts.max()][-1])


def grouped(lines: Lines, *fields: str) -> dict[Key, NDArray[np.intp]]:
    """The indices of the lines that share each combination of counters, in ascending order."""
    keys = np.stack([lines[field] for field in fields], 1)
    order = np.lexsort(keys.T[::-1])
    starts = np.flatnonzero(np.diff(keys[order], axis=0).any(1)) + 1
    return {tuple(keys[run[0]].tolist()): run for run in np.split(order, starts) if len(run)}


def ranks(lines: Lines, *fields: str) -> NDArray[np.intp]:
    """Each line's place in the order of acquisition, among those with the same `fields`."""
    places = np.zeros(len(lines), np.intp)
    for members in grouped(lines, *fields).values():
        places[members] = np.arange(len(members))
    return places


def numbered(*counters: NDArray[Any]) -> NDArray[np.intp]:
    """One counter from 0 for the combinations of several. The first runs slowest."""
    order, numbers = np.lexsort(counters[::-1]), np.zeros(len(counters[0]), np.intp)
    numbers[order[1:]] = np.cumsum(np.diff(np.stack(counters)[:, order]).any(0))
    return numbers


def count_distinct(lines: Lines, *more: NDArray[Any]) -> int:
    """How many distinct lines of k-space they measure, each average being another."""
    names = *COUNTERS, "average", "ky", "kz"
    return int(numbered(*(lines[name] for name in names), *more).max()) + 1


def some_images(lines: Lines, count: int) -> list[Lines]:
    """The lines of at most `count` images, spread evenly over slices, echoes and frames."""
    images = list(grouped(lines, *COUNTERS).values())
    spread = np.unique(((np.arange(count) + 0.5) * len(images) / count).astype(int))
    return [lines[images[at]] for at in spread]


def kept_samples(lines: Lines, fetch: Fetch) -> Iterator[NDArray[np.complex128]]:
    """The samples to judge lines by: zero where they are to be discarded, or are not finite."""
    for (before, after), samples in zip(lines["discard"], fetch(lines), strict=True):
        kept = np.where(np.isfinite(samples), samples, 0).astype(np.complex128)
        kept[:, :before] = kept[:, kept.shape[1] - after :] = 0
        yield kept


def zigzags(image: Lines) -> bool:
    """Whether the lines of each echo run both ways, as EPI's do."""
    return all(np.ptp(image["reversed"][at].view("u1")) for at in grouped(image, "echo").values())
