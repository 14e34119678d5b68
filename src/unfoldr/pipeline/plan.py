"""The one plan for a series: which frames are joined, in which way, and when they are complete.

``recon`` and ``eval`` ask it of a whole scan, and ``serve`` of the frames that have come so far.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING

from unfoldr.dynamic.linear import change_and_signal
from unfoldr.dynamic.series import CYCLE, TimeAverage
from unfoldr.mri.data.cartesian import DENSE, STRAY, Cartesian
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.layout import (
    has_acs,
    interleaved,
    lacks_acs,
    need_each_other,
    union,
    without_samples,
)
from unfoldr.mri.data.plane import OWN_ACS, SMALLEST_ACS
from unfoldr.mri.data.scan import Scan

if TYPE_CHECKING:
    from unfoldr.pipeline.method import Method

WINDOW = 2 * CYCLE
"""The number of a stream's latest frames that stand in for its whole series."""

# The RMS change over the RMS signal, for each share of k-space that a frame measures: the sparser
# the frames, the more a network gains. At 4× that is 3%. Hearts give 7% and more, and fMRI 1%.
_STILL = 0.12
_SPARSEST_LINEAR = 0.13  # From every eighth line on, a linear solution is mostly amplified noise.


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


def joint_axes(scan: Scan, method: "Method") -> list[str | None]:
    """The axes of `scan` that make one block for `method`. Real-time scans count repetitions."""
    return [scan.time_axis if method.joins == "time" else method.joins, "band"]


def joining(frames: Sequence[KSpace], series: Iterable[Sequence[KSpace]]) -> Joining:
    """How ``auto`` joins all the `series` of a scan, which are sampled like `frames`."""
    if not need_each_other(frames):
        return Joining.NOTHING
    cycle = _middle_cycle(frames)
    if not cycle[0].sampling.on_grid:
        return Joining.CALIBRATION if cycle[0].acceleration < 2 else Joining.NEIGHBOURS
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


def is_steady(frames: Sequence[KSpace]) -> bool:
    """Whether multiband `frames` keep their mask, and change as little as in fMRI.

    Those of a diffusion scan do not: each has its own contrast and phase.
    """
    some = list(frames[:: max(1, len(frames) // CYCLE)])
    change, signal = change_and_signal(some)
    return not interleaved(frames) and change < _STILL * signal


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
        elif not frame.has_gaps or "calibration" not in method.takes:
            return Turn.ALONE
        elif scan.bands > 1:
            self._live = self._count > 1
            return Turn.LIVE if self._live else Turn.LATER if follows else Turn.ALONE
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
