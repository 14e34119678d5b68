"""The one plan for a scan: which planes are joined, in which way, and when they are complete.

``recon`` and ``eval`` ask it of a whole scan, and ``serve`` of the frames that have come so far.
"""

import math
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import cycle, islice, pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch

from unfoldr.core.filters import phase_of
from unfoldr.core.lazy import Lazy
from unfoldr.core.solvers import best_gain
from unfoldr.dynamic.linear import change_and_signal
from unfoldr.dynamic.series import CYCLE, TimeAverage
from unfoldr.mri.conditioning import FEW_COILS
from unfoldr.mri.data.arrays import SERIES_AXES
from unfoldr.mri.data.cartesian import DENSE, STRAY, Cartesian
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.layout import (
    groups,
    has_acs,
    lacks_acs,
    need_each_other,
    union,
    without_samples,
)
from unfoldr.mri.data.plane import OWN_ACS, SMALLEST_ACS, Joint
from unfoldr.mri.data.run import Run
from unfoldr.mri.data.scan import Scan
from unfoldr.pipeline.blocks import Block, blocks

if TYPE_CHECKING:
    from unfoldr.pipeline.method import Method

WINDOW = 2 * CYCLE
"""The number of a stream's latest frames that stand in for its whole series."""

# The RMS change over the RMS signal, for each share of k-space that a frame measures: the sparser
# the frames, the more a network gains. At 4× that is 3%. Hearts give 7% and more, and fMRI 1%.
_STILL = 0.12
_SPARSEST_LINEAR = 0.13  # From every eighth line on, a linear solution is mostly amplified noise.
# That ratio for a run under one mask. The head may move in EPI, which is no cine, and multiband
# scans seldom are. Diffusion volumes differ by as much as their signal.
_STEADY, _STEADY_BANDS, _STEADY_EPI = 0.03, 0.12, 0.3

_STACK_SAMPLES = 2**23  # Solving takes about 150 bytes for each.
_SHORTEST_STACK, _LONGEST_STACK = 4, 12
_HALO = 1  # Neighbours on each side of a window, so that its own planes all have theirs.


@dataclass(frozen=True)
class Runs:
    """Those of a slice of a stream so far, and the number of `frames` that it is said to have."""

    frames: int
    known: dict[Hashable, Run] = field(default_factory=dict)


class Joining(Enum):
    """What the frames of a series take from each other."""

    NOTHING = auto()
    CALIBRATION = auto()  # Each is solved alone, calibrated on the time average.
    AVERAGE = auto()  # Each is the time average plus a change that is solved linearly.
    NEIGHBOURS = auto()  # A temporal network mixes them.


class Turn(Enum):
    """When a frame of a stream is reconstructed."""

    ALONE = auto()  # Now, as is any frame that waits.
    LIVE = auto()  # Now, from the past.
    LATER = auto()


def blocks_for(scan: Scan, method: "Method", earlier: Runs | None = None) -> Iterator[Block]:
    """The blocks in which `method` takes `scan`: series, frames of runs, stacks or single planes.

    The parts of a stream give the `earlier` runs of their slice, whose calibration they keep.
    """
    if method.joins:
        return blocks(scan, [scan.time_axis])
    axes, joint = _stack_axes(scan) if method.stacks else ([], None)
    along = scan.time_axis if method.frames else None
    if "calibration" in method.takes and _may_have_runs(scan, earlier, joint):
        series = (Lazy(scan.__getitem__, each) for each in groups(scan, [scan.time_axis]))
        if not joint or any(_run(scan, frames[0], frames) for frames in series):
            frames = _in_runs(scan, earlier)
            return _joined(frames, spans(scan, scan.axes[along])) if along else frames
    if not joint:
        return blocks(scan, [along, "band"])
    return (window for block in blocks(scan, axes) for window in _windows(scan, block, joint))


def joining(frames: Sequence[KSpace], series: Iterable[Sequence[KSpace]]) -> Joining:
    """How ``auto`` joins all the `series` of a scan, which are sampled like `frames`."""
    if not need_each_other(frames):
        return Joining.NOTHING
    cycle = _middle_cycle(frames)
    if not cycle[0].sampling.on_grid:
        alone = len(cycle[0].shape) == 3 or cycle[0].acceleration < 2  # The network takes planes.
        return Joining.CALIBRATION if alone else Joining.NEIGHBOURS
    density = _density(cycle)
    if density > _SPARSEST_LINEAR:
        changes, signals = zip(*map(change_and_signal, series), strict=True)
        # Against the brightest slice, so that one of mere noise decides nothing.
        if max(changes) < _STILL * density * max(signals):
            return Joining.AVERAGE
    # Frames that move much are recovered alone if the coils can fill their gaps.
    dense = density > max(DENSE, 1.1 / cycle[0].coils)
    calibrated = has_acs(TimeAverage.of(cycle).latest, OWN_ACS)
    return Joining.CALIBRATION if dense and calibrated else Joining.NEIGHBOURS


def awaits_reference(method: "Method", frames: Sequence[KSpace]) -> bool:
    """Whether a whole series has nothing to calibrate on, unless reference lines follow it."""
    if "calibration" not in method.takes or not frames[0].sampling.on_grid:
        return False
    return lacks_acs(union(frames[:WINDOW]))


class StreamPlan:
    """Says of each frame of a series, as it comes, when `method` can reconstruct it."""

    def __init__(self, method: "Method") -> None:
        self._method, self._frames = method, deque[KSpace](maxlen=WINDOW)
        self._count = 0
        self._live = self._joined = False
        self._revisable = False  # The joining rests on how much frames change, and so may change.

    @property
    def review_due(self) -> bool:
        """Whether to ask for the `joining` again: often at first, and then now and then."""
        due = self._count.bit_count() == 1 or self._count % (2 * WINDOW) == 0
        return self._revisable and due

    @property
    def needed(self) -> int:
        """How many of the frames that have their images may still be needed."""
        return WINDOW if self._revisable else int(bool(self._frames) and not self._live)

    def turn(self, scan: Scan, declared: bool, follows: bool | None) -> Turn:
        """That of the next frame.

        Args:
            scan: The frame, with its echoes and sets.
            declared: Whether the header says that the frames are interleaved.
            follows: Whether more are to come; None if the header does not say.
        """
        self._count += 1
        if self._live:
            return Turn.LIVE
        method, (frame,), frames = self._method, scan.survey(1), self._frames
        if frames and frames[-1].mask.shape != frame.mask.shape:
            self._joined |= bool(scan.shots)
            frames.clear()
        frames.append(without_samples(frame))
        self._joined |= declared or need_each_other(list(frames)[-2:])
        streams = not scan.decoupled and not scan.shots
        if not (follows or self._joined or (frame.has_gaps and not scan.decoupled)):
            frames.clear()  # With no word of more frames, a full slice or a volume stands alone.
        if method.joins:
            lone = self._count == 1 and follows is False
            self._live = bool(method.causal) and streams and not lone
        elif not frame.has_gaps or "calibration" not in method.takes or scan.bands > 1:
            return Turn.ALONE
        elif scan.shots:
            unknown = self._count == 1 and follows
            pooled = "trajectory" in method.takes and (self._joined or unknown)
            return Turn.LATER if pooled else Turn.ALONE
        elif not self._joined or not method.adapts:
            # A small centre serves only once the next frame has shown that it adds nothing.
            least = OWN_ACS if self._joined or self._count == 1 else SMALLEST_ACS
            return Turn.ALONE if has_acs(frame, least) else Turn.LATER
        else:
            self._live = streams and not method.uncertainty and _cover(list(frames))
            self._revisable = self._live and _density(list(frames)) > _SPARSEST_LINEAR
        return Turn.LIVE if self._live else Turn.LATER


def _stack_axes(scan: Scan) -> tuple[list[str], Joint | None]:
    """Echoes and inversion times if it has them, and otherwise the planes of its volumes."""
    if scan.bands > 1 or len(scan.shape) > 2:
        return [], None
    inversions = len(set(scan.header.sequence.get("TI", ())))
    sizes = {name: size for name in SERIES_AXES if (size := scan.axes.get(name, 1)) > 1}
    if axes := [name for name, size in sizes.items() if name == "echo" or size == inversions]:
        return axes, "contrasts"
    return [*scan.decoupled], "neighbours" if scan.decoupled else None


def spans(scan: Scan, count: int, halo: int = 0) -> list[tuple[int, int]]:
    """The starts and stops of even pieces of a stack of `count` planes, which bound the memory."""
    fitting = _STACK_SAMPLES // (math.prod(scan.shape) * max(scan.coils, FEW_COILS // 2))
    most = np.clip(fitting, _SHORTEST_STACK, _LONGEST_STACK)
    pieces = 1 if count <= most else math.ceil(count / (most - 2 * halo))
    return list(pairwise(count * piece // pieces for piece in range(pieces + 1)))


def _joined(frames: Iterator[Block], pieces: Sequence[tuple[int, int]]) -> Iterator[Block]:
    """The `frames`, which come series by series, in these `pieces` of each."""
    for start, stop in cycle(pieces):
        if not (some := list(islice(frames, stop - start))):
            return
        yield Block([at for b in some for at in b.indices], [p for b in some for p in b.planes])


def _windows(scan: Scan, block: Block, joint: Joint) -> Iterator[Block]:
    """The `spans` of a stack. Each takes the planes that it needs along."""
    (indices, planes, _), halo = block, _HALO * (joint == "neighbours")
    for start, stop in spans(scan, len(indices), halo):
        first = max(0, start - halo)
        taken = {at: planes[at] for at in range(first, min(len(indices), stop + halo))}
        if joint == "contrasts" and all(map(lacks_acs, taken.values())):
            taken.update(islice((each for each in enumerate(planes) if has_acs(each[1])), 1))
        related = [replace(plane, joint=joint) for plane in taken.values()]
        yield Block([indices[at] for at in taken], related, slice(start - first, stop - first))


def _may_have_runs(scan: Scan, earlier: Runs | None, joint: Joint | None) -> bool:
    """A long series may. One frame of a stream cannot tell that a run would beat a stack."""
    if scan.shots or scan.decoupled:
        return False
    frames = scan.axes.get(scan.time_axis or "", 1)
    if _runs_as_a_rule(scan):
        return frames > 1 or earlier is not None
    return max(frames, earlier.frames if earlier and not joint else 0) >= CYCLE


def _runs_as_a_rule(scan: Scan) -> bool:
    return bool(scan.header.epi) or scan.bands > 1


def _in_runs(scan: Scan, earlier: Runs | None) -> Iterator[Block]:
    """Each frame with its bands, slice by slice, so that few calibrations are held at a time."""
    least = 0 if _runs_as_a_rule(scan) else CYCLE
    for indices in groups(scan, [scan.time_axis, "band"]):
        frames = Lazy(scan.__getitem__, indices[:: scan.bands])
        runs = earlier.known if earlier else {}
        run = runs.pop(key := scan.label(indices[0], but=scan.time_axis), None)
        for at, frame in enumerate(frames):
            if at == 0 and not (run and _alike(frame, run.first)):
                run = _run(scan, frame, frames)
            elif at == 0 and run and run.steady and not is_steady(scan, [run.first, frame]):
                run = _run(scan, run.first, [run.first, frame])
            elif at == 0 and run and run.count < least:
                mean = run.mean + (_turned(frame, run.first) - run.mean) / (run.count + 1)
                run = Run(run.first, True, mean, run.count + 1)
            runs |= {key: run} if run else {}
            own = indices[at * scan.bands :][: scan.bands]
            if run and run.count >= least and _alike(frame, run.first):
                frame = replace(frame, run=run)
            yield Block(own, [frame, *map(scan.__getitem__, own[1:])])


def _run(scan: Scan, first: KSpace, frames: Sequence[KSpace]) -> Run | None:
    """That of `frames` which can be calibrated once, as those of fMRI and diffusion scans can."""
    plain = not (first.effects or first.samples.requires_grad)
    if not (plain and first.mirrored().has_gaps and first.samples.any()):
        return None
    places = np.unique(np.linspace(0, len(frames) - 1, CYCLE).astype(int))
    some = [first, *(frames[at] for at in places[1:].tolist())]
    if not is_steady(scan, some):
        shared = _runs_as_a_rule(scan) and first.reference is not None
        return Run(first, steady=False) if shared else None
    return Run(first, True, sum(_turned(each, first) for each in some) / len(some), len(some))


def _turned(frame: KSpace, first: KSpace) -> torch.Tensor:
    return frame.samples * phase_of(best_gain(frame.samples, first.samples))


def is_steady(scan: Scan, frames: Sequence[KSpace]) -> bool:
    """Whether these `frames` of a slice are sampled alike, and change as little as in fMRI."""
    if scan.header.diffusion or not all(_alike(frame, frames[0]) for frame in frames):
        return False
    change, signal = change_and_signal(frames)
    most = _STEADY_EPI if scan.header.epi else _STEADY_BANDS if scan.bands > 1 else _STEADY
    return change <= most * signal


def _alike(frame: KSpace, first: KSpace) -> bool:
    """Whether they have one mask, and the same reference scan and CAIPI phases if any."""
    own, theirs = frame.reference, first.reference
    same = own is theirs or (own is not None and theirs is not None and torch.equal(own, theirs))
    ours, firsts = (each.bands.phases if each.bands else () for each in (frame, first))
    sized = frame.samples.shape == first.samples.shape and np.array_equal(ours, firsts)
    return same and sized and np.array_equal(frame.sampling.mask, first.sampling.mask)


def _cover(frames: Sequence[KSpace]) -> bool:
    """Whether the first frames can be unfolded: their masks have come round, or never will."""
    if len(frames) < 2:
        return False
    earlier, last = union(frames[:-1]), frames[-1].mask
    if len(frames) == WINDOW:
        return not lacks_acs(earlier)
    return has_acs(earlier, OWN_ACS) and bool((last & ~earlier.mask).sum() <= STRAY * last.sum())


def _middle_cycle(frames: Sequence[KSpace]) -> list[KSpace]:
    middle = list(frames[max(0, (len(frames) - CYCLE) // 2) :][:CYCLE])
    return [frame for frame in middle if frame.mask.any()] or middle


def _density(frames: Sequence[KSpace]) -> float:
    """The least share of the samples outside the ACS that a frame measures."""
    extent = union(frames).sampling.extent
    return min(Cartesian(frame.sampling.mask, extent).outer_density for frame in frames)
