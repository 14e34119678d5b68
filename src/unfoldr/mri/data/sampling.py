"""What a mask says about a scan: its acquired region, net acceleration and calibration region."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Box = tuple[slice, slice]
"""A rectangle of k-space, as ranges of ``ky`` and ``kx``."""

_USEFUL_CALIBRATION = 48


@dataclass(frozen=True)
class Sampling:
    """A ``(ky, kx)`` mask of measured samples, and the rectangle that the scan set out to cover.

    Outside `extent` lies padding or the unmeasured side of a partial Fourier scan. No method
    fills it, and it does not count as undersampling.
    """

    mask: Tensor
    extent: Box

    @classmethod
    def of(cls, mask: Tensor) -> "Sampling":
        """Find the extent from the mask alone."""
        rows, columns = (_extent(mask.any(axis).cpu().numpy()) for axis in (1, 0))
        return cls(mask, (rows, columns))

    @property
    def missing(self) -> Tensor:
        """The samples that a method has to fill in."""
        missing = torch.zeros_like(self.mask)
        missing[self.extent] = ~self.mask[self.extent]
        return missing

    @property
    def acceleration(self) -> float:
        """The net rate: samples in the extent over samples measured. 1 for an empty mask."""
        measured = int(self.mask.sum())
        return self.mask[self.extent].numel() / measured if measured else 1.0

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
