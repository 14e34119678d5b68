"""Streaming: each frame is recovered when it arrives, from the past alone, in constant memory."""

from typing import NamedTuple

import torch
from torch import Tensor

from unfoldr.dynamic.calibration import CartesianSeries
from unfoldr.dynamic.layer import to_cells, to_images
from unfoldr.dynamic.network import Causal, Past
from unfoldr.dynamic.series import TimeAverage
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.layout import has_acs

_SETTLED = 8  # Up to this frame, new maps also mean a new start from the time average.
_PERIOD = 32
_SLOW_PERIOD = 4
_ALIKE = 0.02
_KEEP = 1 - 1 / 64


class _Slow(NamedTuple):
    """What serves a few frames of a settled stream, if they measure about this `share`."""

    remainder: Tensor
    floor: Tensor
    share: float


class Recurrence:
    """The state of one stream. Call it with each frame in turn.

    The coil maps come from the average of the frames so far: after 1, 2, 4, 8 and 16 frames, and
    then after every 32. Until that average has a centre to calibrate on, views are merely shared.
    """

    def __init__(self, network: Causal, spatial: UnrolledAdmm) -> None:
        self._network, self._spatial = network, spatial
        self._history: TimeAverage | None = None
        self._misfits: TimeAverage | None = None
        self._calibration: CartesianSeries | None = None
        self._past: Past | None = None
        self._slow: _Slow | None = None
        self._count = 0

    @torch.no_grad()
    def __call__(self, frame: KSpace) -> Reconstruction:
        if not frame.mask.any():
            return Reconstruction(frame.samples)
        history = _after(self._history, frame)
        self._history, self._count = history, self._count + 1
        if frame.maps is None and not has_acs(history.latest):
            return Reconstruction(history.latest.samples)
        if not self._calibration or self._count.bit_count() == 1 or self._count % _PERIOD == 0:
            new = CartesianSeries.of(history, self._spatial if self._count <= _SETTLED else None)
            self._past, self._calibration = self._carried(new), new
        network = self._network.to(frame.samples.device)
        images, self._past = network(self._calibration.problem([frame]), self._past)
        misfit = self._calibration.misfit(frame, images[0])
        self._misfits = _after(self._misfits if self._count > _SETTLED else None, misfit.left)
        share, slow = float(frame.mask.float().mean()), self._slow
        due = self._count <= 2 * _SETTLED or self._count % _SLOW_PERIOD == 0
        if due or not slow or abs(share - slow.share) > _ALIKE:
            remainder = self._calibration.remainder(self._misfits)
            self._slow = slow = _Slow(remainder, self._calibration.floor(misfit), share)
        return self._calibration.result(misfit, slow.remainder, slow.floor)

    def _carried(self, new: CartesianSeries) -> Past | None:
        """The past under the `new` maps, or None to start afresh."""
        old = self._calibration
        if not old or not self._past or self._count <= _SETTLED:
            return None
        shape = old.average_image.shape
        if (shape, old.still.grid) != (new.average_image.shape, new.still.grid):
            return None

        def change(cells: Tensor) -> Tensor:
            return to_cells(new.combined(old.spread(to_images(cells, shape)[0]))[None])

        return self._past.mapped(change)


def _after(history: TimeAverage | None, frame: KSpace) -> TimeAverage:
    return history.after(frame, _KEEP) if history else TimeAverage.of([frame])
