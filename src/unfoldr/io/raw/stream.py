"""Take ISMRMRD readouts one at a time, and give each slice or frame as soon as it is complete.

What is given is sorted by `assemble`, like a file, and so has the same samples.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.assembly import assemble
from unfoldr.io.raw.lines import NOISE_LINES, Lines, Role
from unfoldr.io.raw.mrd.header import Node, trajectory_of
from unfoldr.io.raw.mrd.lines import declared_bands, flag_mask, mrd_readouts, role_of
from unfoldr.io.reading import Choices
from unfoldr.mri.data.scan import MAX_PLANES, Scan

Readout = tuple[np.void, NDArray[np.complex64], NDArray[np.float32]]
"""ISMRMRD's acquisition header, its ``(coil, sample)`` data and its trajectory."""

_LAST_IN_IMAGE = flag_mask(8, 12, 14, 16, 25)  # Slice, phase, repetition, set and measurement.
_REPEATS = "set", "contrast", "average"
_STEPS = "kspace_encoding_step_2", "kspace_encoding_step_1"
_KEPT_BYTES = 2**28  # What has been given is kept this far, in case more lines come for it,
_KEPT_FRAMES = 32  # but of a real-time series only so many frames.
_BYTES_PER_READOUT = 1024  # Its header, and what Python needs to hold it.
_role_of = lru_cache(256)(role_of)


class Place(NamedTuple):
    """The counters of a slice at one moment. `time` is ISMRMRD's ``phase``."""

    repetition: int
    time: int
    slice: int


@dataclass(frozen=True)
class Part:
    """A complete slice or slab at one moment, with all its echoes and sets.

    Attributes:
        place: Its counters.
        again: Whether it replaces an earlier part, for which more lines came after all.
        series: What the frames of one series have in common.
        follows: Whether more frames of that series are to come; None if the header does not say.
        frames: How many the header declares for that series, and otherwise 1.
        gated: Whether the frames of that series are measured side by side, as over several beats.
        interleaved: Whether the header says that the frames calibrate each other.
        size: The bytes that its own readouts take.
        heads: The headers of its own image lines.
        xml: The stream's header.
        readouts: Its own, and those that calibrate or complete it.
        places: Those of the image lines among them.
        learnt: What the corrections have found in the stream's parts so far.
    """

    place: Place
    again: bool
    series: tuple[int, int]
    follows: bool | None
    frames: int
    gated: bool
    interleaved: bool
    size: int
    heads: NDArray[Any] = field(repr=False)
    xml: Node = field(repr=False)
    readouts: tuple[Readout, ...] = field(repr=False)
    places: frozenset[Place] = field(repr=False)
    learnt: dict[Any, Any] = field(repr=False, compare=False)

    @contextmanager
    def open(self) -> Iterator[Scan]:
        """Sort it. This is the slow step, and may run in any thread while the stream goes on."""
        with open_frames([self]) as (scan, _):
            yield scan


@contextmanager
def open_frames(parts: Sequence[Part]) -> Iterator[tuple[Scan, list[Place]]]:
    """Sort parts of one series together. Gives their scan, and the place of each of its frames."""
    readouts = list({id(each): each for part in parts for each in part.readouts}.values())
    counters = zip(Place._fields, zip(*(part.place for part in parts), strict=True), strict=True)
    only = {name: values[0] for name, values in counters if len(set(values)) == 1}
    places = {place for part in parts for place in part.places}

    def fetch(lines: Lines) -> Iterator[NDArray[np.complex64]]:
        return (readouts[address][1] for address in lines["address"].tolist())

    def points(lines: Lines) -> Iterator[NDArray[np.float32]]:
        return (readouts[address][2] for address in lines["address"].tolist())

    with ExitStack() as resources:
        heads = _table([each[0] for each in readouts])
        claims = mrd_readouts(parts[0].xml, heads, fetch, whole=False, points=points)
        scan = assemble(replace(claims, learnt=parts[0].learnt), resources, Choices(), only)
        yield scan, sorted(at for at in places if only.items() <= at._asdict().items())


def _table(heads: Sequence[np.void]) -> NDArray[Any]:
    """``np.array`` would compare the types of all the records, field by field."""
    return np.frombuffer(bytearray().join(head.tobytes() for head in heads), heads[0].dtype)


@dataclass
class _Held:
    """What has come for one place."""

    readouts: list[Readout] = field(default_factory=list)
    imaging: list[np.void] = field(default_factory=list)
    counters: set[tuple[int, ...]] = field(default_factory=set)
    size: int = 0
    due: bool = False  # It has image lines that have not been given yet.
    given: bool = False

    @property
    def waiting(self) -> bool:
        """Whether it is still needed. One that holds only navigators and the like never is."""
        useful = (_role_of(int(each[0]["flags"])) & Role.SORTED for each in self.readouts)
        return self.due or (not self.given and any(useful))

    def add(self, readout: Readout) -> int:
        self.readouts.append(readout)
        self.size += (size := readout[1].nbytes + readout[2].nbytes + _BYTES_PER_READOUT)
        return size


class ReadoutStream:
    """Gathers readouts into parts.

    A part is complete when it has every line that the header's limits name, when a line of its
    last echo, set and average is flagged as the last, or when its lines have crossed k-space and
    its slice's next repetition starts. Counters beyond the header's limits widen those. A part
    that still waits for a separate reference scan is given when the stream closes.

    Args:
        xml: The ISMRMRD header.
        most_bytes: How much may wait in incomplete parts.
    """

    def __init__(self, xml: str | bytes, most_bytes: int = 2**32) -> None:
        try:
            self._xml = Node.of(xml)
            encoding = self._xml.all("encoding")[0]
            self._limits = {
                name: [
                    encoding.integer(f"encodingLimits/{name}/{end}") or 0
                    for end in ("minimum", "maximum")
                ]
                for name in (*_REPEATS, *_STEPS)
            }
            if not encoding.all("encodingLimits/contrast"):
                echoes = len(self._xml.numbers("sequenceParameters/TE"))
                self._limits["contrast"][1] = max(echoes - 1, 0)
            self._multiband = declared_bands(self._xml, encoding) > 1
            rows = encoding.integer("reconSpace/matrixSize/y")
            self._last_frame = {
                name: encoding.integer(f"encodingLimits/{name}/maximum")
                for name in ("phase", "repetition")
            }
        except (SyntaxError, LookupError, ValueError, OverflowError) as error:
            raise UnfoldrError(
                "The ISMRMRD header is damaged: it is no XML, or has no readable encoding.",
                "Send the header that the scanner's converter wrote.",
            ) from error
        self._curved = bool(trajectory_of(encoding))
        # A trajectory's limits may be those of the image, and not count the shots.
        self._counted = not self._curved or self._limits[_STEPS[1]][1] + 1 != rows
        mode = encoding.text("parallelImaging/calibrationMode").lower()
        self._embedded, self._separate = mode == "embedded", mode in ("separate", "external")
        self._interleaved = mode == "interleaved"
        self._phased = bool(self._last_frame["phase"])  # Or else the frames are the repetitions.
        self._latest: dict[tuple[int, int], int] = {}  # The highest frame of each series so far.
        self._gated: set[tuple[int, int]] = set()
        self._most_bytes = most_bytes
        self._noise, self._single_band = _Held(), _Held()  # All parts get these.
        self._held: dict[Place, _Held] = {}
        self._calibrating: dict[int, Place] = {}  # Each slice's first place with a reference.
        self._dropped: set[Place] = set()
        self._learnt: dict[Any, Any] = {}
        self._size = 0
        self._tidy_at = min(_KEPT_BYTES, most_bytes)

    def push(
        self, head: np.void, samples: NDArray[Any], trajectory: NDArray[Any] | None = None
    ) -> list[Part]:
        """Take one readout, and return the parts that it completes.

        Args:
            head: A record of ISMRMRD's acquisition header, as in a file or a message.
            samples: Complex ``(coil, sample)``.
            trajectory: ISMRMRD's ``(sample, dimension)`` points, for a radial or spiral scan.
        """
        shape = int(head["active_channels"]), int(head["number_of_samples"])
        if samples.shape != shape:
            raise UnfoldrError(
                f"A readout has the shape {samples.shape}, and its header claims {shape}.",
                "Send (channel, sample) data of the size that the header gives.",
            )
        points = np.array(np.empty((shape[1], 0)) if trajectory is None else trajectory, np.float32)
        if points.shape[:-1] != shape[1:]:
            raise UnfoldrError(
                f"A readout of {shape[1]} samples has a trajectory of the shape {points.shape}.",
                "Give its points as (sample, dimension).",
            )
        flags, counters = int(head["flags"]), head["idx"]
        role, readout = _role_of(flags), (head.copy(), np.array(samples, np.complex64), points)
        if Role.NOISE in role:
            if len(self._noise.readouts) < NOISE_LINES:
                self._grow(self._noise.add(readout))
            return []
        calibrates = role in (Role.REFERENCE, Role.REFERENCE_PHASE_CORRECTION)
        if self._multiband and (calibrates or counters["user"][0] == 1):
            self._grow(self._single_band.add(readout))
            return []
        place = Place(*(int(counters[name]) for name in ("repetition", "phase", "slice")))
        imaging = Role.IMAGE in role or (Role.REFERENCE in role and self._embedded)
        if imaging and place in self._dropped:
            raise UnfoldrError(
                f"More lines came for slice {place.slice} of repetition {place.repetition}, long "
                "after it was complete.",
                "Give all averages, echoes and sets in the header's encodingLimits.",
            )
        held = self._held.setdefault(place, _Held())
        if len(self._held) + len(self._dropped) > MAX_PLANES:
            raise UnfoldrError(f"The scan has over {MAX_PLANES:,} images.", "Split it.")
        if Role.REFERENCE in role and place.slice not in self._calibrating:
            self._calibrating[place.slice] = place
            for at, other in () if imaging or self._interleaved else self._held.items():
                # What was given with gaps had no reference, and is given again with it.
                other.due |= at.slice == place.slice and other.given and not self._is_full(other)
        held.due |= imaging
        self._grow(held.add(readout))
        if not imaging:
            return []
        held.imaging.append(readout[0])
        self._phased |= place.time > 0
        if self._frame(place) < self._latest.get(series := self._series(place), 0):
            self._gated.add(series)
        else:
            self._latest[series] = self._frame(place)
        first = not held.counters
        kz, ky = (int(counters[f"kspace_encode_step_{step}"]) for step in (2, 1))
        held.counters.add(own := (*(int(counters[name]) for name in _REPEATS), kz, ky))
        last = True
        for limits, counter in zip(self._limits.values(), own[:-1], strict=False):
            limits[1] = max(limits[1], counter)
            last &= counter == limits[1]
        uncalibrated = self._separate and place.slice not in self._calibrating
        if head["encoding_space_ref"] or (
            not self._single_band.size if self._multiband else uncalibrated
        ):
            return []

        # Once lines have come after all, neither the flags nor the limits tell the end.
        ends = bool(flags & _LAST_IN_IMAGE) and last and not held.given
        full = self._is_full(held) and not held.given
        moves_on = first and not self._limits["average"][1] and series not in self._gated
        if not (ends or full or moves_on):
            return []
        parts = self._give(
            [
                at
                for at, other in self._held.items()
                if at.slice == place.slice and other.due
                if (full and at == place)
                or (ends and at <= place)
                or (moves_on and at.repetition < place.repetition and self._crosses(other))
            ]
        )
        if parts and series not in self._gated:
            self._forget_before(place)
        return parts

    def close(self) -> list[Part]:
        """The parts that are left when the scan has ended."""
        return self._give(list(self._held))

    def _is_full(self, held: _Held) -> bool:
        lines = math.prod(last + 1 - first for first, last in self._limits.values())
        return self._counted and self._limits[_STEPS[1]][1] > 0 and len(held.counters) == lines

    def _crosses(self, held: _Held) -> bool:
        """Whether its lines may be all of an image, and not the first of an inner loop's."""
        if self._curved:
            return len({own[-1] for own in held.counters}) > 1
        for name, counters in zip(_STEPS, np.array(list(held.counters)).T[-2:], strict=True):
            (first, last), lines = self._limits[name], np.unique(counters)
            reach = lines[-1] + 2 * np.diff(lines).max(initial=1)
            if reach < last or 2 * lines[0] > first + last > 0:
                return False
        return len(lines) > 1

    def _forget_before(self, place: Place) -> None:
        """Forget the older frames of its slice, unless only a later reference could unfold them."""
        own = self._held[place].counters
        calibrated = self._multiband or place.slice in self._calibrating
        has_acs = calibrated or any((*c[:-1], c[-1] + 1) in own for c in own)
        frames = [at for at, held in self._held.items() if at.slice == place.slice and held.given]
        for at in frames[:-_KEPT_FRAMES]:
            if has_acs or self._held[at].counters != own:
                self._forget(at)

    def _forget(self, place: Place) -> None:
        held = self._held[place]
        if not held.waiting and place != self._calibrating.get(place.slice):
            self._size -= self._held.pop(place).size
            self._dropped.update([place] if held.given else [])

    def _grow(self, size: int) -> None:
        """Forget the oldest of what has been given, and refuse to hold more than the limit."""
        self._size += size
        if self._size > self._tidy_at:
            for place in list(self._held):
                self._forget(place)
                if self._size <= min(_KEPT_BYTES, self._most_bytes) // 2:
                    break
            self._tidy_at = min(max(_KEPT_BYTES, self._size + _KEPT_BYTES // 8), self._most_bytes)
        if self._size > self._most_bytes:
            raise UnfoldrError(
                f"The incomplete images take more than the limit of {self._most_bytes:,} bytes.",
                "Flag the last line of each slice, or reconstruct the scan from a file.",
            )

    def _series(self, place: Place) -> tuple[int, int]:
        return place.slice, place.repetition if self._phased else 0

    def _frame(self, place: Place) -> int:
        return place.time if self._phased else place.repetition

    def _last(self) -> int | None:
        return self._last_frame["phase" if self._phased else "repetition"]

    def _follows(self, place: Place) -> bool | None:
        """Short heartbeats may leave a gated series without its last frames."""
        series = self._series(place)
        if any(held.due and self._series(at) == series for at, held in self._held.items()):
            return True
        if series in self._gated:
            return False
        frame, last = self._frame(place), self._last()
        return None if last is None or frame > last else frame < last

    def _neighbours(self, place: Place) -> list[Place]:
        """The frames that can complete an incomplete one."""
        own = self._held[place].counters
        frames = {
            at: held.counters
            for at, held in self._held.items()
            if (at.repetition, at.slice) == (place.repetition, place.slice)
        }
        short = any(own < other or len(own) < 0.75 * len(other) for other in frames.values())
        return list(frames) if short else []

    def _give(self, places: list[Place]) -> list[Part]:
        parts = []
        for place in sorted(place for place in places if self._held[place].due):
            held, series = self._held[place], self._series(place)
            again, held.due, held.given = held.given, False, True
            others = {*self._neighbours(place), self._calibrating.get(place.slice, place)} - {place}
            sources = {at: self._held[at] for at in (*sorted(others), place)}
            shared = self._noise, self._single_band
            readouts = [each for at in (*shared, *sources.values()) for each in at.readouts]
            parts.append(
                Part(
                    place=place,
                    again=again,
                    series=series,
                    follows=self._follows(place),
                    frames=1 + (self._last() or 0),
                    gated=series in self._gated,
                    interleaved=self._interleaved,
                    size=held.size,
                    heads=_table(held.imaging),
                    xml=self._xml,
                    readouts=tuple(readouts),
                    places=frozenset(at for at, source in sources.items() if source.imaging),
                    learnt=self._learnt,
                )
            )
        return parts
