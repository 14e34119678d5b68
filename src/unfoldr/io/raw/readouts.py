"""What the reader of any raw format gives, and what each correction takes and gives."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.raw.lines import Fetch, Lines, Points, Role, Samples, having
from unfoldr.io.reading import Choices
from unfoldr.mri.data.header import Header

_BATCH = 2**16
"""So many samples are changed at once: enough to hide Python's cost, and few enough for a cache."""


@dataclass(frozen=True)
class Encoding:
    """What a header says of one axis of k-space.

    Attributes:
        encoded: The size of the encoded matrix.
        shown: The size of the image.
        encoded_fov: The encoded field of view in millimetres, or 0 if unknown.
        shown_fov: The image's field of view, or 0 if unknown.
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
        """The size of k-space whose transform has the image's pixel size."""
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
class EchoTrain:
    """What a reader knows of an EPI scan, beyond each line's polarity.

    Attributes:
        kx: Where a forward line's samples lie, in the order of time, in steps of the encoded
            matrix from k = 0. None if they lie on its grid, and empty if the file fails to say.
        kx_reversed: Likewise for a reversed line, if that is not ``-kx``.
        spacing: The milliseconds from one echo to the next, or 0 if unknown.
        reference_step: The step between the samples of a gradient-echo reference.
        diffusion: Whether it is diffusion-weighted, even if its lines hold no b-values.
    """

    kx: NDArray[np.float64] | None = None
    kx_reversed: NDArray[np.float64] | None = None
    spacing: float = 0.0
    reference_step: float = 1.0
    diffusion: bool = False


@dataclass(frozen=True)
class Readouts:
    """A scan as a table of readouts, whose samples are read only when they are asked for.

    Attributes:
        lines: The table, in the order of acquisition. Navigators and the like stay in it.
        fetch: Reads the samples of any of its rows.
        encodings: The matrix that the header claims.
        header: The rest of what it says.
        trusted: False if the header is known not to come from the sequence, as with Pulseq.
        last_line: If the scan has no end mark, the ky counter that it must have reached.
        curved: The name of the trajectory that the header declares, unless that is Cartesian.
        points: Reads the ``(sample, dimension)`` trajectories of some lines, if they have any.
        chopped: The counters, of ``ky`` and ``kz``, whose odd lines are negated.
        choices: The user's trajectory and matrix.
        paired: Whether a Pulseq sequence has given the counters and the encodings.
        epi: The echo train, if the scan is echo-planar.
        whole: False for a part of a stream.
        learnt: What corrections have found of each slice. The parts of a stream share it.
        bands: How many slices each image line holds. The references hold one.
    """

    lines: Lines
    fetch: Fetch
    encodings: Encodings
    header: Header
    trusted: bool = True
    last_line: int = 0
    curved: str = ""
    points: Points | None = None
    chopped: tuple[str, ...] = ()
    choices: Choices = field(default_factory=Choices)
    paired: bool = False
    epi: EchoTrain | None = None
    whole: bool = True
    learnt: dict[Any, Any] = field(default_factory=dict)
    bands: int = 1

    @property
    def cartesian(self) -> bool:
        return not self.curved and self.choices.trajectory is None

    @cached_property
    def coils(self) -> int:
        return int(self.lines["coils"][having(self.lines, Role.IMAGE).argmax()])

    def of_role(self, role: Role) -> Lines:
        return np.asarray(self.lines[having(self.lines, role)])

    def noted(self, *notes: str) -> Self:
        """With more for the user to know about how the file was read."""
        return replace(self, header=replace(self.header, notes=(*self.header.notes, *notes)))

    def mapped(self, change: Callable[[Lines, Samples], Samples], which: NDArray[np.bool_]) -> Self:
        """With the samples of some lines changed, whenever they are read.

        Args:
            change: Takes some rows of this table, of one length, and their samples
                ``(line, coil, sample)``. It gives new samples, of any length.
            which: The rows that it is for.

        Returns:
            Readouts with a table of their own, in which the caller edits what no longer holds,
            such as ``samples``, ``centre`` or a counter. Rows may also be dropped or copied.
        """
        before, after, points = self.lines, self.lines.copy(), self.points
        after["address"] = np.arange(len(after))

        def fetch(lines: Lines) -> Iterator[Samples]:
            stored = zip(lines["address"], self.fetch(before.take(lines["address"])), strict=True)
            for (chosen, shape), run in groupby(stored, lambda it: (which[it[0]], it[1].shape)):
                while batch := list(islice(run, 1 + _BATCH // (math.prod(shape) or 1))):
                    rows, samples = zip(*batch, strict=True)
                    changed = change(before.take(rows), np.array(samples)) if chosen else samples
                    yield from (each.astype(np.complex64, copy=False) for each in changed)

        moved = points and (lambda lines: points(before.take(lines["address"])))
        return replace(self, lines=after, fetch=fetch, points=moved)
