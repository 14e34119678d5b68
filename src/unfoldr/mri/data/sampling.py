"""What a mask says about a scan: its acquired region, net acceleration and calibration region."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.fourier import central, resize

Box = tuple[slice, slice]
"""A rectangle of k-space, as ranges of ``ky`` and ``kx``."""

DENSE = 0.3
"""An `outer_density` of every third line or more, at which parallel imaging is enough."""

_USEFUL_CALIBRATION = 48
_STRAY = 0.02  # A few samples that are exactly zero do not break a line.


@dataclass(frozen=True)
class Sampling:
    """A ``(ky, kx)`` mask of measured samples, and the rectangle that the scan set out to cover.

    Outside `extent` lies padding or the unmeasured side of a partial Fourier scan, and neither
    counts as undersampling. A method fills the gaps of `target`, which is by default the extent.
    """

    mask: Tensor
    extent: Box
    target: Box | None = None

    @classmethod
    def of(cls, mask: Tensor) -> "Sampling":
        """Find the extent from the mask alone."""
        rows, columns = (_extent(mask.any(axis).cpu().numpy()) for axis in (1, 0))
        sampling = cls(mask, (rows, columns))
        # Receivers that correct their offset leave a zero at k = 0, which is no undersampling.
        if sampling.lacks_only_dc and int(sampling.missing.sum()) == 1:
            return cls(mask | sampling.missing, sampling.extent)
        return sampling

    @property
    def lacks_only_dc(self) -> bool:
        """Whether k = 0 is the one hole among the 3×3 central samples."""
        around = resize(self.mask, (3, 3))
        return not around[1, 1] and int(around.sum()) == 8

    @property
    def wanted(self) -> tuple[int, int]:
        """The matrix that the picture is solved on: the extent and its mirror image."""
        rows, columns = (
            min(size, max(2 * (size // 2 - part.start), 2 * (part.stop - size // 2) - 1))
            for part, size in zip(self.extent, self.mask.shape, strict=True)
        )
        return rows, columns

    @property
    def skipped_axis(self) -> int | None:
        """The axis along which whole lines are skipped, if the other is fully sampled."""
        return (
            line_axis(self.mask[self.extent], _STRAY) if not self.mask[self.extent].all() else None
        )

    def transposed(self) -> "Sampling":
        extent, target = self.extent, self.target
        return Sampling(self.mask.T, (extent[1], extent[0]), target and (target[1], target[0]))

    def mirrored(self) -> "Sampling":
        """With the unmeasured side of a partial Fourier scan in the target, but no padding."""
        if self.target:
            return self
        box = []
        for part, size, wanted, axis in zip(
            self.extent, self.mask.shape, self.wanted, (1, 0), strict=True
        ):
            lines = np.flatnonzero(self.mask.any(axis).cpu().numpy())
            # A margin that is narrower than two steps of the pattern is no partial Fourier.
            partial = wanted - (part.stop - part.start) > 2 * np.diff(lines).max(initial=1)
            box.append(central(size, wanted) if partial else part)
        return replace(self, target=(box[0], box[1]))

    @property
    def missing(self) -> Tensor:
        """The samples that a method has to fill in."""
        missing = torch.zeros_like(self.mask)
        box = self.target or self.extent
        missing[box] = ~self.mask[box]
        return missing

    @property
    def acceleration(self) -> float:
        """The net rate: samples in the extent over samples measured. 1 for an empty mask."""
        measured = int(self.mask.sum())
        return self.mask[self.extent].numel() / measured if measured else 1.0

    @property
    def outer_density(self) -> float:
        """The share of the samples outside the calibration region that were measured."""
        measured = self.mask.sum() - self.mask[self.calibration].sum()
        return float(measured / (measured + (~self.mask[self.extent]).sum()).clamp_min(1))

    @property
    def calibration(self) -> Box:
        """The most useful fully sampled rectangle around the centre; empty if there is none."""
        mask = self.mask.cpu().numpy()
        row, column = (size // 2 for size in mask.shape)
        if not mask[row, column]:
            return slice(row, row), slice(column, column)
        rows = _run(mask[:, column], row)
        # How far each row is measured to either side of the centre, then each range of rows.
        left, right = (
            _shared_reach(side.cumprod(1).sum(1), row - rows.start)
            for side in (mask[rows, column::-1], mask[rows, column:])
        )
        width = left + right - 1
        height = np.add.outer(np.arange(len(width)), np.arange(width.shape[1])) + 1
        # A kernel fits a compact block more often than a thin strip of the same area.
        fits = [np.clip(side - 3, 0, _USEFUL_CALIBRATION) for side in (height, width)]
        score = fits[0] * fits[1] * mask.size + height * width
        up, down = (int(index) for index in np.unravel_index(score.argmax(), score.shape))
        return (
            slice(row - up, row + down + 1),
            slice(column - int(left[up, down]) + 1, column + int(right[up, down])),
        )


def line_axis(mask: Tensor, stray: float = 0.0) -> int | None:
    """0 if `mask` is made of whole rows, 1 if of whole columns, and else None. A full one is rows.

    A `stray` share of the lines' samples may be off.
    """
    measured = int(mask.sum())
    holes = [int(mask.any(1 - axis).sum()) * mask.shape[1 - axis] - measured for axis in (0, 1)]
    return holes.index(min(holes)) if min(holes) <= stray * measured else None


def box_shape(box: Box) -> tuple[int, int]:
    """The height and width of a rectangle."""
    return box[0].stop - box[0].start, box[1].stop - box[1].start


def _extent(measured: NDArray[np.bool_]) -> slice:
    """The range of an axis without those empty margins that are much wider than its gaps."""
    size, lines = len(measured), np.flatnonzero(measured)
    if len(lines) < 2:
        return slice(0, size)
    widest = 2 * (int(np.diff(lines).max()) - 1)
    first, stop = int(lines[0]), int(lines[-1]) + 1
    return slice(first if first > widest else 0, stop if size - stop > widest else size)


def _run(measured: NDArray[np.bool_], index: int) -> slice:
    """The unbroken run of measured samples through `index`."""
    before, after = (int(side.cumprod().sum()) for side in (measured[index::-1], measured[index:]))
    return slice(index - before + 1, index + after)


def _shared_reach(reach: NDArray[np.int64], centre: int) -> NDArray[np.int64]:
    """Entry ``[up, down]`` is the least reach of rows ``centre − up`` to ``centre + down``."""
    up, down = (np.minimum.accumulate(side) for side in (reach[centre::-1], reach[centre:]))
    return np.minimum.outer(up, down)
