"""From the complete parts of one connection to images, through the stages of ``recon``.

The plan says when a frame is reconstructed, and how. Here the frames wait, and states are kept.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import cycle

from torch import Tensor

from unfoldr.errors import UnfoldrError, about
from unfoldr.io.raw.stream import Part, Place, open_frames
from unfoldr.mri.corrections.channels import ChannelFaults
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.kspace import KSpace, Reconstruction, Reconstructor, zero_filled
from unfoldr.mri.data.layout import middle_series
from unfoldr.mri.data.scan import Scan
from unfoldr.options.recon import Preparation
from unfoldr.pipeline.blocks import series_of
from unfoldr.pipeline.method import Method
from unfoldr.pipeline.plan import WINDOW, Joining, Runs, StreamPlan, Turn, awaits_reference
from unfoldr.pipeline.stages.combine import Combiner, scans_phase_reference
from unfoldr.pipeline.stages.finish import Finish
from unfoldr.pipeline.stages.prepare import prepared
from unfoldr.pipeline.stages.repair import Repairs

_PLANES_PER_RUN = 3
_PLANES_PER_STATE = 12  # The state of a causal method takes less room than so many planes.


@dataclass(frozen=True)
class Finished:
    """An image, and for each of its frames the part that it answers, or None if it is not due."""

    image: Image
    parts: Sequence[Part | None]


Step = Callable[[], list[Finished]]
"""Work that succeeds or fails on its own."""


@dataclass
class _Series:
    """What is kept of the frames of one slice.

    Attributes:
        waiting: Those that have no image yet.
        past: The latest that have one, as far as the plan may need them.
        live: The method that takes the next frame, with a state for each echo and set.
        layout: The axes, coils and matrix that those states are for.
    """

    plan: StreamPlan
    waiting: dict[Place, Part] = field(default_factory=dict)
    past: list[Part] = field(default_factory=list)
    live: Method | None = None
    layout: object = None
    state_bytes: int = 0

    @property
    def size(self) -> int:
        return sum(part.size for part in (*self.past, *self.waiting.values())) + self.state_bytes

    def frames(self) -> list[Part]:
        return list(({part.place: part for part in self.past} | self.waiting).values())

    def answered(self, part: Part) -> None:
        self.waiting.pop(part.place, None)
        self.past = [*self.past, part][::-1][: self.plan.needed][::-1]


class Imager:
    """Reconstructs the parts of one scan, in the order in which they are complete.

    Args:
        phase: Whether the images are complex.
        room: The bytes that its `size` may reach.
        check: Called after each plane. It raises if the images are no longer wanted.
    """

    def __init__(
        self, method: Method, finish: Finish, phase: bool, room: int, check: Callable[[], None]
    ) -> None:
        self._method, self._finishing, self._phase, self._check = method, finish, phase, check
        self._room = room
        self._series: dict[tuple[int, int], _Series] = {}
        self._references: dict[int, Tensor] = {}  # By the number of coils, like the next.
        self._channels: dict[int, ChannelFaults] = {}
        self._seen: dict[int, dict[tuple[int, ...], Tensor]] = {}  # The coils of each slice.
        self._runs: dict[int, Runs] = {}  # And its calibrations.

    @property
    def size(self) -> int:
        """The bytes that are kept for frames still to come."""
        seen = sum(each.nbytes for planes in self._seen.values() for each in planes.values())
        firsts = (run.first for runs in self._runs.values() for run in runs.known.values())
        seen += _PLANES_PER_RUN * sum(first.samples.nbytes for first in firsts)
        return seen + sum(series.size for series in self._series.values())

    def take(self, part: Part) -> Iterator[Step]:
        """The work that `part` brings. Each step must have run before the next is drawn."""
        series = self._series.setdefault(part.series, _Series(StreamPlan(self._method)))
        if held := series.waiting.get(part.place):
            part = replace(part, again=held.again)
        series.waiting[part.place] = part
        if not part.gated:
            yield partial(self._frame, series, part)
        if series.live and not part.gated:
            yield from (partial(self._follow, series, each) for each in [*series.waiting.values()])
        if part.follows is False:
            yield partial(self._whole, series, patient=True)
            if not series.waiting:
                del self._series[part.series]
                if part.place.time == 0:
                    self._seen.pop(part.place.slice, None)
                    self._runs.pop(part.place.slice, None)

    def close(self) -> Iterator[Step]:
        """The work for the series that are still waiting."""
        while self._series:
            yield partial(self._whole, self._series.pop(next(iter(self._series))))

    def _frame(self, series: _Series, part: Part) -> list[Finished]:
        """Ask the plan. A frame that fails here leaves its series."""
        del series.waiting[part.place]
        with _opened([part]) as (scan, _):
            turn = series.plan.turn(scan, part.interleaved, part.follows)
            if turn is Turn.LIVE and series.live and not series.plan.review_due:
                made = [self._next(series, scan, part)]
            elif turn is Turn.ALONE and all(place > part.place for place in series.waiting):
                made = [self._finish(scan, self._method, [part])]
            else:
                made = []
        series.waiting[part.place] = part
        if made:
            series.answered(part)
        elif turn is Turn.ALONE:
            return self._whole(series)
        elif turn is Turn.LIVE and (series.live or self._method.joins or part.follows is not False):
            self._start(series)
        return made

    def _start(self, series: _Series) -> None:
        """Plan on the latest frames, and make new states unless the old ones still serve."""
        with _opened(series.frames()[-WINDOW:]) as (scan, _):
            method = self._method.planned(scan, live=True)
            old = series.live and series.live.joining
            same = method.joining in (old, Joining.NOTHING)
            if old and same and method.joining is not Joining.CALIBRATION:
                return
            blocked = series_of(Repairs(scan).scan)
            states = [self._state(method, each if old else each[::-1]) for each in blocked]
            series.layout = _layout(scan)
            plane = 8 * scan.coils * scan.shape[0] * scan.shape[1]
            series.state_bytes = _PLANES_PER_STATE * len(states) * plane
        turns = cycle(states)

        def solve(block: Sequence[KSpace]) -> Iterator[Reconstruction]:
            for plane, state in zip(block, turns, strict=False):
                yield state(plane) if plane.samples.any() else zero_filled(plane)

        series.live = replace(method, solve=solve, joins=None, stacks=False, thread_safe=False)

    def _state(self, method: Method, frames: Sequence[KSpace]) -> Reconstructor:
        """A method that was asked for by name has no past. One that the plan chose is given it."""
        past = [f.to(method.device or f.mask.device) for f in frames if f.samples.any()]
        if method.causal and (past or method.joining in (Joining.NOTHING, Joining.NEIGHBOURS)):
            return method.causal([] if self._method.joins else past)
        return self._method.alone

    def _follow(self, series: _Series, part: Part) -> list[Finished]:
        series.answered(part)
        with _opened([part]) as (scan, _):
            return [self._next(series, scan, part)]

    def _next(self, series: _Series, scan: Scan, part: Part) -> Finished:
        if not series.live or _layout(scan) != series.layout:
            raise UnfoldrError(
                "The frame has other echoes, sets, coils or sizes than the rest of its series.",
                "Give all echoes and sets in the header's encodingLimits.",
            )
        return self._finish(scan, series.live, [part])

    def _whole(self, series: _Series, patient: bool = False) -> list[Finished]:
        """What `recon` makes of the waiting frames; if `patient`, only if they can be unfolded."""
        frames, due, series.waiting = series.frames(), series.waiting, {}
        if not due:
            return []
        with _opened(frames) as (scan, places):
            if patient and awaits_reference(self._method, middle_series(scan)):
                series.waiting = due
                return []
            series.answered(frames[-1])
            method = self._method.planned(scan)
            return [self._finish(scan, method, [due.get(place) for place in places])]

    def _finish(self, scan: Scan, method: Method, parts: list[Part | None]) -> Finished:
        with ExitStack() as resources:
            scan = prepared(scan, Preparation(), resources)
            repairs = Repairs(scan, channels=self._channels.get(scan.coils))
            self._channels[scan.coils] = repairs.channels
            scan, method = repairs.scan, repairs.around(method)
            if self._phase and scan.coils not in self._references:  # The first part stands in.
                self._references[scan.coils] = scans_phase_reference(scan)
            first = next(filter(None, parts))
            seen = self._seen.setdefault(first.place.slice, {})
            frames = first.frames if self.size < self._room / 2 else 1  # Runs only save time.
            runs = self._runs.setdefault(first.place.slice, Runs(frames))
            reference = self._references.get(scan.coils)
            finish = self._finishing
            combiner = Combiner(finish.shown(scan), self._phase, resources, reference, seen)
            planes = resources.enter_context(closing(finish.solved(scan, method, runs)))
            for _ in combiner.gathering(planes):
                self._check()
            image = combiner.image(method.record | finish.record)
            return Finished(finish.image(image, repairs.notes()), parts)


@contextmanager
def _opened(parts: Sequence[Part]) -> Iterator[tuple[Scan, list[Place]]]:
    """`open_frames`, with the place in any error. The last plane that was sorted is kept."""
    repetition, time, counter = parts[0].place
    frame = f", repetition {repetition}" * bool(repetition) + f", phase {time}" * bool(time)
    with about(f"Slice {counter}{frame * (len(parts) == 1)}"), open_frames(parts) as (scan, places):
        read = lru_cache(1)(lambda position: scan.read(dict(position)))
        yield replace(scan, read=lambda position: read(tuple(position.items()))), places


def _layout(scan: Scan) -> object:
    axes = {name: size for name, size in scan.axes.items() if name != scan.time_axis}
    return axes, scan.coils, scan.shape
