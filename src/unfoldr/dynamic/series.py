"""A series of frames, and what their time average says."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from unfoldr.core.fourier import at_most, resize
from unfoldr.core.lazy import Lazy
from unfoldr.errors import UnfoldrError
from unfoldr.mri.calibration import sensitivity_maps
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.sampling import Mask

CYCLE = 8  # Frames, within which most interleaved masks come round.
_MOST_POOLED = 2**18  # Samples.
WIDEST_CENTRE = 24  # In a wider one, the ghosts of the average pass for a second set of maps.


class SeriesReconstructor(Protocol):
    """Any method that takes the frames of one slice together."""

    def __call__(self, frames: Sequence[KSpace], /) -> Iterable[Reconstruction]: ...


@dataclass(frozen=True)
class TimeAverage:
    """What the frames so far say about coils and noise. Its size does not grow with them.

    Attributes:
        latest: Each sample as it was last measured, so all have the same noise.
        total, counts: The sum of each sample's measurements, and their number.
        mask: That of the last frame.
    """

    latest: KSpace
    total: Tensor
    counts: Tensor
    mask: Mask

    @classmethod
    def of(cls, frames: Iterable[KSpace]) -> "TimeAverage":
        first = next(rest := iter(frames))
        history = cls(first, first.samples, first.mask.float(), first.sampling.mask)
        for frame in rest:
            history = history.after(frame)
        return history

    def after(self, frame: KSpace, keep: float = 1.0) -> "TimeAverage":
        """With one more frame. The earlier ones fade by `keep`, but no sample is forgotten."""
        if frame.samples.shape != self.total.shape:
            raise UnfoldrError(
                f"A frame has the shape {tuple(frame.samples.shape)}, "
                f"and those before it {tuple(self.total.shape)}.",
                "Give frames of one slice, with the same coils and matrix.",
            )
        samples = torch.addcmul(frame.samples, self.latest.samples, ~frame.mask)
        sampling = Cartesian.of(frame.mask | self.latest.mask)
        fade = torch.where(self.counts * keep >= 1, keep, 1.0)
        return TimeAverage(
            replace(self.latest, samples=samples, sampling=sampling),
            torch.addcmul(frame.samples, self.total, fade),
            self.counts * fade + frame.mask,
            frame.sampling.mask,
        )

    def mean(self) -> Tensor:
        return self.total * (1 / self.counts.clamp_min(1))  # Complex division is slow.

    def plane(self) -> KSpace:
        """The mean as a scan of its own."""
        return replace(self.latest, samples=self.mean())

    def with_centre(self, average: Tensor) -> "TimeAverage":
        """With a better `average` for the central samples."""
        shape = self.latest.shape
        inside = resize(torch.ones_like(average[0], dtype=torch.bool), shape)
        return replace(
            self, total=torch.where(inside, resize(average, shape) * self.counts, self.total)
        )

    def within(self, frame: KSpace) -> KSpace:
        """`frame` with the extent of the whole series, which its own few lines cannot tell."""
        return replace(frame, sampling=Cartesian(frame.sampling.mask, self.latest.sampling.extent))


def time_pooled(frames: Sequence[KSpace]) -> KSpace:
    """The time average of frames on trajectories: all their shots, or of a long series enough."""
    stride = -(-len(frames) * frames[0].mask.numel() // _MOST_POOLED)
    first, *others = frames[:: stride | 1]  # An odd stride keeps no step with their pattern.
    return first.pooled(others)


def with_reference(frames: Sequence[KSpace]) -> Sequence[KSpace]:
    """Let interleaved frames calibrate on their time average, as in TGRAPPA and TSENSE."""
    return Lazy(referencing(frames), frames)


def referencing(frames: Sequence[KSpace]) -> Callable[[KSpace], KSpace]:
    """What gives any frame of a series the calibration of these `frames`."""
    if not (first := frames[0]).sampling.on_grid:
        maps = sensitivity_maps(time_pooled(frames)) if first.maps is None else first.maps
        return lambda frame: replace(frame, maps=maps)
    history = TimeAverage.of(frames)
    average = replace(history.plane(), reference=None)
    if min(average.calibration_shape) == 0:
        return lambda frame: frame
    block = at_most(average.calibration(1), WIDEST_CENTRE)

    def lent(frame: KSpace) -> KSpace:
        enough = min(frame.calibration_shape) >= min(block.shape[1:]) / 2
        return history.within(frame if enough else replace(frame, reference=block))

    return lent


class SlidingWindow:
    """View sharing: each missing sample is taken from the last frame that measured it."""

    def __init__(self) -> None:
        self._samples: Tensor | float = 0.0

    def __call__(self, frame: KSpace) -> Reconstruction:
        self._samples = samples = torch.where(frame.mask, frame.samples, self._samples)
        return Reconstruction(samples)
