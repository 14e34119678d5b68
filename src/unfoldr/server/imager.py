"""From the complete parts of one connection to images, through the stages of ``recon``.

A part is reconstructed at once, unless it needs the other frames of its series. Then it follows
them through a causal method; or, where there is none, it waits until the series is whole.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import cycle

from torch import Tensor

from unfoldr.dynamic.series import WIDEST_CENTRE, interleaved
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.raw.stream import Part, Place, open_frames
from unfoldr.mri.acs import SMALLEST_CENTRE
from unfoldr.mri.combination import combination_maps
from unfoldr.mri.corrections.channels import ChannelFaults
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.kspace import KSpace, Reconstruction, Reconstructor, zero_filled
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.noncartesian.shots import Shots
from unfoldr.pipeline.method import DefaultMethod, Method
from unfoldr.pipeline.planes import middle_series
from unfoldr.pipeline.stages.combine import Combiner, scans_phase_reference
from unfoldr.pipeline.stages.finish import Finish
from unfoldr.pipeline.stages.prepare import Preparation, prepared
from unfoldr.pipeline.stages.repair import Repairs
from unfoldr.pipeline.stages.solve import Solved, solved
from unfoldr.pipeline.streaming import CausalMethod
from unfoldr.server.engine import ServedMethod

_OWN_ACS = WIDEST_CENTRE // 2  # With this many lines, `recon` calibrates a frame on its own.
_PLANES_PER_STATE = 12  # The state of a causal method takes less room than so many planes.


@dataclass(frozen=True)
class Finished:
    """An image, and for each of its frames the part that it answers, or None if it is not due."""

    image: Image
    parts: Sequence[Part | None]


@dataclass
class _Series:
    """What is known of the frames of one slice.

    Attributes:
        waiting: Those that have no image yet.
        previous: The last that has one, until a causal method has seen it.
        pattern: The sampling of the last that had gaps.
        interleaved: Whether any two have been sampled differently.
        causal: The causal method, with a state for each echo and set.
        layout: The axes, coils and matrix that those states are for.
    """

    waiting: list[Part] = field(default_factory=list)
    previous: Part | None = None
    pattern: KSpace | None = None
    interleaved: bool = False
    causal: Method | None = None
    layout: object = None
    state_bytes: int = 0

    @property
    def size(self) -> int:
        parts = filter(None, (self.previous, *self.waiting))
        mask = self.pattern.mask.nbytes if self.pattern else 0
        return sum(part.size for part in parts) + mask + self.state_bytes


class Imager:
    """Reconstructs the parts of one scan, in the order in which they are complete.

    Args:
        served: The method.
        phase: Whether the images are complex.
        check: Called after each plane. It raises if the images are no longer wanted.
    """

    def __init__(self, served: ServedMethod, phase: bool, check: Callable[[], None]) -> None:
        self._method, self._causal = served.method, served.causal
        self._phase, self._check = phase, check
        self._series: dict[tuple[int, int], _Series] = {}
        self._reference: Tensor | None = None
        self._channels: dict[int, ChannelFaults] = {}  # By the number of coils.
        self._maps: dict[tuple[int, int], Tensor] = {}  # By slice, and by plane in a slab.

    @property
    def size(self) -> int:
        """The bytes that are kept for frames still to come."""
        maps = sum(each.nbytes for each in self._maps.values())
        return maps + sum(series.size for series in self._series.values())

    def take(self, part: Part) -> list[Finished]:
        """The images that `part` brings."""
        is_all = part.follows is False and part.series not in self._series
        series = self._series.setdefault(part.series, _Series())
        if part.gated or is_all or series.waiting[1:]:
            series.waiting.append(part)
            finished = []
        else:
            finished = self._frame(series, part)
        if part.follows is False:
            finished += self._whole(self._series.pop(part.series))
        return finished

    def close(self) -> list[Finished]:
        """The images of the series that are still waiting."""
        left, self._series = self._series, {}
        return [finished for series in left.values() for finished in self._whole(series)]

    def _frame(self, series: _Series, part: Part) -> list[Finished]:
        with _opened([part]) as (scan, _):
            (frame,), first = scan.survey(1), series.pattern is None
            series.interleaved |= part.interleaved or bool(
                series.pattern and _differ(series.pattern, frame)
            )
            if gaps := frame.has_gaps:
                series.pattern = replace(frame, samples=frame.samples.new_empty(0), reference=None)
            joined = self._needs_series(series, frame, first, part.follows)
            # With no word of more frames, this may be a lone slice that lacks its calibration.
            known = self._method.joins or series.interleaved or series.previous or part.follows
            if joined and self._causal and known and "x" not in scan.axes and not scan.shots:
                return self._follow(self._causal, series, scan, part)
            if joined:
                series.waiting.append(part)
                return []
            alone = self._finish(scan, self._method, [part])
        finished = [*self._whole(replace(series, previous=None)), alone]
        series.waiting, series.causal, series.state_bytes = [], None, 0
        series.previous = part if part.follows or (gaps and "x" not in scan.axes) else None
        return finished

    def _needs_series(
        self, series: _Series, frame: KSpace, first: bool, follows: bool | None
    ) -> bool:
        if isinstance(frame, Shots):
            # A method that cannot take them says so at once.
            pools = self._method.takes >= {"calibration", "trajectory"}
            return pools and bool(self._method.joins or series.interleaved or (first and follows))
        if self._method.joins and not self._causal:
            return True
        if not frame.has_gaps:
            return series.causal is not None
        if self._method.joins or "calibration" not in self._method.takes:
            return bool(self._method.joins)
        centre = min(frame.calibration_shape)
        if series.interleaved:
            return isinstance(self._method, DefaultMethod) or centre < _OWN_ACS
        return first and centre < (_OWN_ACS if follows else SMALLEST_CENTRE)

    def _follow(
        self, causal: CausalMethod, series: _Series, scan: Scan, part: Part
    ) -> list[Finished]:
        """Reconstruct a frame from the past. A new state first catches up with what has come."""
        finished = []
        if series.causal is None:
            series.causal = self._started(causal, len(scan))
            series.layout = _layout(scan)
            plane = 8 * scan.coils * scan.shape[0] * scan.shape[1]
            series.state_bytes = _PLANES_PER_STATE * len(scan) * plane
            for earlier in filter(None, (series.previous, *series.waiting)):
                with _opened([earlier]) as (past, _):
                    made = self._follow(causal, series, past, earlier)
                finished += made if earlier is not series.previous else []
            series.previous, series.waiting = None, []
        if _layout(scan) != series.layout:
            raise UnfoldrError(
                "The frame has other echoes, sets, coils or sizes than the rest of its series.",
                "Give all echoes and sets in the header's encodingLimits.",
            )
        return [*finished, self._finish(scan, series.causal, [part])]

    def _started(self, causal: CausalMethod, planes: int) -> Method:
        """The method for a frame's `planes`, which come in order."""
        states: Iterator[Reconstructor] = cycle([causal.start() for _ in range(planes)])

        def solve(block: Sequence[KSpace]) -> Iterator[Reconstruction]:
            for plane, state in zip(block, states, strict=False):
                yield state(plane) if plane.mask.any() else zero_filled(plane)

        return Method(
            causal.name, solve, model=causal.model, device=self._method.device, thread_safe=False
        )

    def _whole(self, series: _Series) -> list[Finished]:
        """What `recon` makes of the waiting frames together."""
        if not series.waiting:
            return []
        due = {part.place: part for part in series.waiting}
        with _opened([*filter(None, [series.previous]), *series.waiting]) as (scan, places):
            method = self._method.suited_to(middle_series(scan))
            return [self._finish(scan, method, [due.get(place) for place in places])]

    def _finish(self, scan: Scan, method: Method, parts: list[Part | None]) -> Finished:
        with ExitStack() as resources:
            scan = prepared(scan, Preparation(), resources)
            repairs = Repairs(scan, channels=self._channels.get(scan.coils))
            self._channels[scan.coils] = repairs.channels
            scan, method = repairs.scan, repairs.around(method)
            combiner = Combiner(scan, self._phase, resources)
            planes: Iterable[Solved] = resources.enter_context(closing(solved(scan, method)))
            if self._phase or "echo" in scan.axes:
                planes = self._with_maps(planes, scan, next(filter(None, parts)))
            for _ in combiner.gathering(planes):
                self._check()
            return Finished(Finish().image(combiner.image(method.record), repairs.notes()), parts)

    def _with_maps(self, planes: Iterable[Solved], scan: Scan, part: Part) -> Iterator[Solved]:
        """Combine all the pictures of a slice with the maps of its first, as `recon` does.

        The first part of the scan stands in for the whole in choosing the phase reference.
        """
        if self._reference is None or self._reference.shape[1] != scan.coils:
            self._reference = scans_phase_reference(scan)
        kept = self._maps if part.follows is not False else dict(self._maps)
        for plane in planes:
            position = scan.position(plane.at)
            key = part.place.slice, position.get("x", position.get("slice", 0))
            maps, samples = kept.get(key), plane.result.kspace
            if maps is None or maps.shape != samples.shape:
                maps = combination_maps(samples, self._reference)
                kept.update({key: maps} if samples.any() else {})
            yield plane._replace(kspace=replace(plane.kspace, maps=maps[None]))


@contextmanager
def _opened(parts: Sequence[Part]) -> Iterator[tuple[Scan, list[Place]]]:
    """`open_frames`, with the place in any error. The last plane that was sorted is kept."""
    repetition, time, counter = parts[0].place
    frame = f", repetition {repetition}" * bool(repetition) + f", phase {time}" * bool(time)
    with about(f"Slice {counter}{frame * (len(parts) == 1)}"), open_frames(parts) as (scan, places):
        read = lru_cache(1)(lambda position: scan.read(dict(position)))
        yield replace(scan, read=lambda position: read(tuple(position.items()))), places


def _differ(first: KSpace, second: KSpace) -> bool:
    if first.mask.shape != second.mask.shape:
        return isinstance(first, Shots)
    return interleaved([first, second])


def _layout(scan: Scan) -> object:
    return dict(scan.axes), scan.coils, scan.shape
