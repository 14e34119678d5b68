"""One `Calibration` for a whole series, from its time average."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, cast

import torch
from torch import Tensor

from unfoldr.core.filters import blur, total_power
from unfoldr.core.fourier import fft, ifft
from unfoldr.core.lazy import Lazy
from unfoldr.dynamic.operator import joined, parts
from unfoldr.dynamic.series import WIDEST_CENTRE, TimeAverage, time_pooled
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.calibration import Calibration, calibrate
from unfoldr.mri.conditioning import mix
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.trajectory import NonCartesian
from unfoldr.mri.encoding import Sensitivities, Stacked
from unfoldr.mri.maps import CoilMaps
from unfoldr.mri.problem import Problem

_FEW_GAPS = 0.2  # Lines that a random mask never drew are left to the temporal network.
_MERE_NOISE = 0.1  # In this share of the view at least, the maps miss nothing.


@dataclass(frozen=True)
class SeriesCalibration(ABC):
    """How the frames of a series become one `Problem`, and the way back.

    Attributes:
        still: The calibration of the time average.
        maps: Its sets that hold signal, shared by the frames.
        start: The coil images of the average, as one frame.
    """

    still: Calibration
    maps: CoilMaps
    start: Tensor

    @cached_property
    def sensitivities(self) -> Sensitivities:
        """Those of one frame."""
        return Sensitivities(self.maps.vectors[:, :, 0])

    @cached_property
    def average_image(self) -> Tensor:
        """Complex ``(set, y, x)``."""
        return self.sensitivities.adjoint(self.start[:, 0])

    def problem(self, frames: Iterable[KSpace]) -> Problem:
        planes = [self.still.problem(self.still.white.apply(frame)) for frame in frames]
        samples = Stacked.joined([each.samples for each in planes])
        sampler, missing = (
            Stacked([each.sampler for each in planes]),
            fmean(p.missing for p in planes),
        )
        return Problem(samples, sampler, self.maps, self.still.noise, missing, self.start)

    def combined(self, samples: Tensor) -> Tensor:
        """From the scanner's Cartesian k-space to an image ``(set, 2, y, x)``."""
        return parts(self.sensitivities.adjoint(self.still.images(samples)))

    def spread(self, image: Tensor) -> Tensor:
        """The inverse of `combined`."""
        return self.still.kspace(self.sensitivities.forward(joined(image)))

    def within(self, frame: KSpace) -> KSpace:
        """`frame` as a part of the series."""
        return frame

    @abstractmethod
    def results(self, frames: Sequence[KSpace], images: Sequence[Tensor]) -> Lazy[Reconstruction]:
        """Each of the `frames`, completed by its estimated image and by what the maps miss."""


class Misfit(NamedTuple):
    """A `frame`, the k-space of its `estimate`, and what that leaves of the measured samples."""

    frame: KSpace
    estimate: Tensor
    left: KSpace


@dataclass(frozen=True)
class CartesianSeries(SeriesCalibration):
    """For frames under masks."""

    average: TimeAverage

    @classmethod
    @torch.no_grad()
    def of(cls, average: TimeAverage, spatial: UnrolledAdmm | None) -> "CartesianSeries":
        """The `spatial` network, if there is one, fills the samples that no frame has measured."""
        still = calibrate(average.latest, average.mean(), average.mask, WIDEST_CENTRE)
        return cls(still, *_maps_and_start(still, spatial), average)

    def within(self, frame: KSpace) -> KSpace:
        return self.average.within(frame)

    def misfit(self, frame: KSpace, image: Tensor) -> Misfit:
        estimate = self.spread(image)
        left = replace(frame, samples=(frame.samples - estimate) * frame.mask)
        return Misfit(frame, estimate, left)

    def remainder(self, misfits: TimeAverage) -> Tensor:
        """What the maps miss in all frames alike: the mean misfit, if it is above the noise."""
        mean = misfits.mean()
        white = mix(self.still.white.forward, mean.detach())
        over_noise = blur(total_power(white) * (misfits.counts / len(white)), 2.0)
        return mean * (1 - 1 / over_noise.clamp_min(1))

    def floor(self, misfit: Misfit) -> Tensor:
        """The noise floor of the frame that left this `misfit`."""
        still = self.still
        left = still.problem(still.white.apply(self.within(misfit.left)))
        return still.grid.power_out(left.floor()).sqrt() * (still.scale * still.white.gain)

    def result(self, misfit: Misfit, remainder: Tensor, floor: Tensor) -> Reconstruction:
        """The frame that left this `misfit`, completed."""
        frame = self.within(misfit.frame)
        return Reconstruction(frame.completed(misfit.estimate + remainder), floor)

    def results(self, frames: Sequence[KSpace], images: Sequence[Tensor]) -> Lazy[Reconstruction]:
        misfits = Lazy(lambda at: self.misfit(frames[at], images[at]), range(len(frames)))
        remainder = self.remainder(TimeAverage.of(each.left for each in misfits))
        return Lazy(lambda misfit: self.result(misfit, remainder, self.floor(misfit)), misfits)


@dataclass(frozen=True)
class TrajectorySeries(SeriesCalibration):
    """For frames along trajectories. Their shots together are the time average."""

    @classmethod
    @torch.no_grad()
    def of(cls, frames: Sequence[KSpace], spatial: UnrolledAdmm) -> "TrajectorySeries":
        still = calibrate(time_pooled(frames))
        maps, start = _maps_and_start(still, spatial)
        # Where shots crowd, their noise averages out. A frame's own shots crowd less.
        one, all_ = (
            _outer_weight(cast(NonCartesian, each.sampling)) for each in (frames[0], still.scan)
        )
        return cls(replace(still, deviation=still.deviation * (one / all_) ** 0.5), maps, start)

    def results(self, frames: Sequence[KSpace], images: Sequence[Tensor]) -> Lazy[Reconstruction]:
        """What the maps miss is alike in all frames, and their shots together can unfold it."""
        still, left, coverage = self.still, torch.tensor(0.0), torch.tensor(0.0)
        explained = Lazy(lambda image: self.sensitivities.forward(joined(image)), images)
        for frame, own in zip(frames, explained, strict=True):
            problem = still.problem(still.white.apply(frame))
            left = left + problem.images - problem.sampler.normal(own)
            coverage = coverage + problem.sampler.coverage
        remainder = ifft(fft(left) / blur(coverage, 1.0).clamp_min(1))
        local = blur(total_power(remainder.detach()), 2.0) + 1e-20
        remainder = remainder * (1 - local.quantile(_MERE_NOISE) / local).clamp_min(0)

        def completed(at: int) -> Reconstruction:
            whole, white = explained[at] + remainder, replace(still.white, original=frames[at])
            scan = white.apply(frames[at])
            return white.restore(still.solved(scan, lambda own: (whole, own.floor(whole))))

        return Lazy(completed, range(len(frames)))


def _maps_and_start(still: Calibration, spatial: UnrolledAdmm | None) -> tuple[CoilMaps, Tensor]:
    problem, maps = still.problem(still.scan), still.maps
    images = problem.start
    if spatial is not None and problem.missing > _FEW_GAPS:
        images, _ = spatial.to(images.device)(problem)
    vectors, values, shares = (v[: maps.needed] for v in (maps.vectors, maps.values, maps.shares))
    return CoilMaps(vectors, values, shares, maps.misses).shared(), images[:, None]


def _outer_weight(path: NonCartesian) -> float:
    return float((path.weights**2).sum() / path.weights.sum())
