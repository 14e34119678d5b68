"""A scanner's raw file as a table of readouts, and which of them make the image."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntFlag
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.arrays import SERIES_AXES
from unfoldr.mri.data.header import Header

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
        ("reversed", "?"),
        ("dwell", "f4"),
        ("clock", "f8"),  # Milliseconds since any fixed moment, or 0 if unknown.
        ("trigger", "f4"),  # Milliseconds since the heartbeat, or 0.
        ("offset", "f8", 3),  # The picture's centre along x, y and z, in encoded fields of view.
        ("position", "f4", 3),
        ("directions", "f4", (3, 3)),
    ]
)
Lines = NDArray[Any]
"""A table of `LINE` records."""

Fetch = Callable[[Lines], Iterable[NDArray[np.complex64]]]
"""Reads the ``(coil, sample)`` arrays of some lines, in their order."""

Points = Callable[[Lines], Iterable[NDArray[np.float32]]]

MAX_LINES = 2**24
NOISE_LINES = 256


class Role(IntFlag):
    """What a line is for. Navigators, feedback and the like have no role."""

    IMAGE = 1
    REFERENCE = 2
    NOISE = 4


@dataclass(frozen=True)
class Encoding:
    """What a header says of one axis of k-space.

    Attributes:
        encoded: The size of the encoded matrix.
        shown: The size of the picture.
        encoded_fov: The encoded field of view in millimetres, or 0 if unknown.
        shown_fov: The picture's field of view, or 0 if unknown.
        centre: The counter of the line through k = 0.
        limits: The first and last counter that the scan set out to measure, if known.
        length: The length of the transform, if it is known and the fields of view are not.
    """

    encoded: int
    shown: int
    encoded_fov: float = 0.0
    shown_fov: float = 0.0
    centre: int = 0
    limits: tuple[int, int] | None = None
    length: int = 0

    @property
    def grid(self) -> int:
        """The size of k-space whose transform has the picture's pixel size."""
        if not self.has_fov:
            return self.length or max(self.encoded, self.shown)
        return round(self.shown * self.encoded_fov / self.shown_fov)

    @property
    def kept(self) -> int:
        """How many pixels of that transform are shown."""
        return min(self.shown, self.grid)

    @property
    def has_fov(self) -> bool:
        return all(1e-3 < fov < 1e5 for fov in (self.encoded_fov, self.shown_fov))

    @property
    def pixel(self) -> float:
        """The size of a pixel in millimetres, or 0 if unknown."""
        return self.encoded_fov / max(self.grid, 1) if self.has_fov else 0.0

    def index(self, counters: Any) -> Any:
        """Where lines with these counters lie in the encoded matrix."""
        return counters - self.centre + self.encoded // 2

    def holds(self, counters: Any) -> NDArray[np.bool_]:
        return np.asarray((self.index(counters) >= 0) & (self.index(counters) < self.encoded))


Encodings = tuple[Encoding, Encoding, Encoding]
"""Along the readout, the phase and the partitions."""


@dataclass(frozen=True)
class Readouts:
    """What the reader of any raw format gives: the file's claims, before they are weighed.

    Attributes:
        lines: The table of readouts, in the order of acquisition.
        fetch: Reads their samples.
        encodings: The matrix that the header claims.
        header: The rest of what it says.
        trusted: False if the header is known not to come from the sequence, as with Pulseq.
        last_line: If the scan has no end mark, the ky counter that it must have reached.
        curved: The name of the trajectory that the header declares, unless that is Cartesian.
        points: Reads the ``(sample, dimension)`` trajectories of some lines, if they have any.
    """

    lines: Lines
    fetch: Fetch
    encodings: Encodings
    header: Header
    trusted: bool = True
    last_line: int = 0
    curved: str = ""
    points: Points | None = None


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


def grouped(lines: Lines, *fields: str) -> dict[tuple[int, ...], NDArray[np.intp]]:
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
    return np.unique(np.stack(counters), axis=1, return_inverse=True)[1].ravel()


def joined(lines: Lines, fetch: Fetch, lengths: NDArray[Any]) -> tuple[Lines, Fetch] | None:
    """The readouts of these `lengths` that a scanner has split into `lines`, if they add up."""
    ends, wanted = (np.cumsum(each, dtype=np.int64) for each in (lines["samples"], lengths))
    if ends[-1] != wanted[-1] or not np.isin(wanted, ends).all():
        return None
    if len(lines) == len(lengths):
        return lines, fetch
    segments = np.split(lines, np.searchsorted(ends, wanted[:-1]) + 1)
    whole = np.concatenate([each[:1] for each in segments])
    whole["samples"], whole["discard"][:, 1] = lengths, [own["discard"][-1, 1] for own in segments]
    parts = dict(zip(whole["address"].tolist(), segments, strict=True))

    def fetch_whole(lines: Lines) -> Iterator[NDArray[np.complex64]]:
        for at, address in enumerate(lines["address"].tolist()):
            yield np.concatenate(list(fetch(parts.get(address, lines[at : at + 1]))), 1)

    return whole, fetch_whole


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


def noise_covariance(lines: Lines, fetch: Fetch, dwell: float) -> Tensor | None:
    """``E[n nᴴ]`` of one sample that took `dwell`, or None if the noise lines cannot tell it.

    Noise power goes as 1 / dwell. Only the central half of each line's spectrum is used: the
    receiver's filter rolls off outside it, and the object lies inside.
    """
    lines = lines[:NOISE_LINES]
    spectra = []
    for line, samples in zip(lines, fetch(lines), strict=True):
        before, after = line["discard"]
        if not np.isfinite(kept := samples[:, before : -after or None].astype(complex)).all():
            return None
        band = abs(np.fft.fftfreq(kept.shape[1])) <= 0.25
        timed = 0 < dwell < np.inf and 0 < line["dwell"] < np.inf
        scale = (float(line["dwell"]) / dwell) ** 0.5 if timed else 1.0
        spectra.append(np.fft.fft(kept, norm="ortho")[:, band] * scale)
    if not spectra or (noise := np.concatenate(spectra, 1)).shape[1] < 2 * len(noise):
        return None
    covariance = torch.from_numpy(noise @ noise.conj().T / noise.shape[1]).to(torch.complex64)
    usable = covariance.isfinite().all() and not torch.linalg.cholesky_ex(covariance).info
    return covariance if usable else None
