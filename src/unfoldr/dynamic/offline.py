"""The default method for a time series: the offline network, a window of frames at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor

from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import power
from unfoldr.core.fourier import at_most
from unfoldr.core.lazy import Lazy
from unfoldr.dynamic.calibration import CartesianSeries, SeriesCalibration, TrajectorySeries
from unfoldr.dynamic.network import Offline
from unfoldr.dynamic.series import TimeAverage
from unfoldr.dynamic.uncertainty import with_error_maps
from unfoldr.errors import UnfoldrError
from unfoldr.mri.auto.method import Auto
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.plane import OWN_ACS

_WINDOW_PIXELS = 1_700_000  # The network needs about 900 bytes for each.
_LEAST_WINDOW, _LONGEST_WINDOW = 8, 40
_OVERLAP = 4
_MODEST_RATE = 5
_CENTRE = 56
_CALIBRATION_PASSES = 2


@dataclass(frozen=True)
class OfflineMethod:
    """A `SeriesReconstructor`. `spatial` is the default method for single slices."""

    network: Offline
    spatial: Auto
    uncertainty: bool = False

    def __call__(self, frames: Sequence[KSpace]) -> Iterable[Reconstruction]:
        calibration, results = self._solved(frames)
        solved: Iterable[Reconstruction] = results
        if self.uncertainty:
            whole, white = Lazy(calibration.within, frames), calibration.still.white
            solved = with_error_maps(whole, results, white, lambda again: self._solved(again)[1])
        average = calibration.still.scan
        cut_off = average.mirrored().missing.sum() > average.missing.sum()
        if not cut_off or cast(Cartesian, frames[0].sampling).target:
            return solved
        return map(self._mirrored, solved)

    def _solved(self, frames: Sequence[KSpace]) -> tuple[SeriesCalibration, Lazy[Reconstruction]]:
        calibration = self._calibrate(frames)
        return calibration, calibration.results(frames, self._images(calibration, frames))

    def _mirrored(self, result: Reconstruction) -> Reconstruction:
        """A frame of a partial Fourier series, with its other side. Its phase is its own."""
        with torch.set_grad_enabled(result.kspace.requires_grad):
            whole = replace(self.spatial, uncertainty=self.uncertainty)(
                KSpace.of(result.kspace).mirrored()
            )
        return whole.after(result)

    @torch.no_grad()
    def _calibrate(self, frames: Sequence[KSpace]) -> SeriesCalibration:
        """Lines from different moments leave ghosts in the time average, and those spoil the maps.

        So the centre of k-space is recovered first, which is quick, and its frames are averaged.
        """
        if len(frames[0].shape) == 3:
            raise UnfoldrError("This model takes frames of slices, not volumes.", "Use auto.")
        if not frames[0].sampling.on_grid:
            return TrajectorySeries.of(frames, self.spatial.network)
        if frames[0].maps is not None:
            return CartesianSeries.of(TimeAverage.of(frames), self.spatial.network)
        history, centres = TimeAverage.of(frames), list(map(_centre, frames))
        small = TimeAverage.of(centres)
        for _ in range(_CALIBRATION_PASSES):
            rough = CartesianSeries.of(small, None)
            results = rough.results(centres, self._temporal(rough, centres))
            average = reduce(torch.add, (result.kspace for result in results)) / len(results)
            small = small.with_centre(average)
        return CartesianSeries.of(history.with_centre(average), self.spatial.network)

    def _images(self, calibration: SeriesCalibration, frames: Sequence[KSpace]) -> list[Tensor]:
        """A frame that could stand alone is also recovered so: the two networks err apart."""
        images = self._temporal(calibration, frames)
        for at, frame in enumerate(map(calibration.within, frames)):
            if _has_own_acs(frame):
                images[at] = (images[at] + calibration.combined(self.spatial(frame).kspace)) / 2
        return images

    def _temporal(self, calibration: SeriesCalibration, frames: Sequence[KSpace]) -> list[Tensor]:
        count, cyclic = len(frames), _is_cyclic(frames)
        window = _WINDOW_PIXELS // calibration.average_image.numel()
        pieces = -(-count // min(max(window, _LEAST_WINDOW), _LONGEST_WINDOW))
        network, images = self.network.to(calibration.start.device), list[Tensor]()
        for start, stop in pairwise(count * piece // pieces for piece in range(pieces + 1)):
            reach = range(start - _OVERLAP, stop + _OVERLAP) if pieces > 1 else range(count)
            times = [at for at in reach if cyclic or 0 <= at < count]
            problem = calibration.problem(frames[at % count] for at in times)
            solved = network(problem, cyclic and pieces == 1)
            images += solved[start - times[0] : stop - times[0]].unbind()
        return images


def _has_own_acs(frame: KSpace) -> bool:
    rate = frame.acceleration
    return min(frame.calibration_shape) >= OWN_ACS and 1 < rate <= _MODEST_RATE


def _centre(frame: KSpace) -> KSpace:
    samples, mask = (at_most(each, _CENTRE) for each in (frame.samples, frame.mask))
    return replace(frame, samples=samples, sampling=Cartesian.of(mask))


@torch.no_grad()
def _is_cyclic(frames: Sequence[KSpace]) -> bool:
    """Whether the last frame leads back to the first, as in a gated cine.

    It does if the two differ no more than each does from its neighbour, in samples all four have.
    """
    if len(frames) < 6 or not frames[0].sampling.on_grid:
        return False
    ends = [frames[at] for at in (-2, -1, 0, 1)]
    shared = torch.stack([frame.mask for frame in ends]).all(0)
    samples = torch.stack([frame.samples[:, shared] for frame in ends])
    before, across, after = power(for_linalg(samples).to(torch.complex128).diff(dim=0)).sum((1, 2))
    return bool(across < 1.5 * max(before, after))
