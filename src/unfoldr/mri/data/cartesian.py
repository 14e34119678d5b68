"""What a mask says about a scan: its acquired region, net acceleration and calibration region."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import Array, as_numpy, like, namespace
from unfoldr.core.filters import blur
from unfoldr.core.fourier import central, resize
from unfoldr.mri.data.sampling import Box, Mask, Sampling, every_tenth, line_axis

DENSE = 0.3
"""An `outer_density` of every third line or more, at which parallel imaging is enough."""

STRAY = 0.03
"""This share of the samples may be exactly zero by chance."""

_USEFUL_CALIBRATION = 48
_STRAY_ON_LINES = 0.02


@dataclass(frozen=True, eq=False)
class Cartesian(Sampling):
    """A ``(ky, kx)`` mask of measured samples, and the rectangle that the scan set out to cover.

    Outside `extent` lies padding or the unmeasured side of a partial Fourier scan, and neither
    counts as undersampling. A method fills the gaps of `target`, which is by default the extent.
    """

    extent: Box
    target: Box | None = None
    on_grid = True
    _grid = "unfoldr.mri.grid:CartesianGrid"

    @classmethod
    def of(cls, measured: Array) -> Self:
        """Find the extent from a mask alone."""
        mask: Any = as_numpy(measured)
        sampling = cls(mask, (_extent(np.any(mask, 1)), _extent(np.any(mask, 0))))
        # Receivers that correct their offset leave a zero at k = 0, which is no undersampling.
        if sampling.lacks_only_dc and sampling.missing.sum() == 1:
            return cls(mask | sampling.missing, sampling.extent)
        return sampling

    @classmethod
    def within(cls, mask: Mask, declared: Box) -> Self:
        """That of a mask, where a header has `declared` all outside a box to be padding."""
        found = zip(declared, cls.of(mask[declared]).extent, strict=True)
        rows, columns = (slice(box.start + at.start, box.start + at.stop) for box, at in found)
        return cls(mask, (rows, columns))

    @property
    def shape(self) -> tuple[int, int]:
        return self.mask.shape[0], self.mask.shape[1]

    @property
    def lacks_only_dc(self) -> bool:
        """Whether k = 0 is the one hole among the 3×3 central samples."""
        around = resize(self.mask, (3, 3))
        return not around[1, 1] and int(around.sum()) == 8

    @property
    def wanted(self) -> tuple[int, int]:
        """The matrix that the image is solved on: the extent and its mirror image."""
        rows, columns = (
            min(size, max(2 * (size // 2 - part.start), 2 * (part.stop - size // 2) - 1))
            for part, size in zip(self.extent, self.shape, strict=True)
        )
        return rows, columns

    @property
    def skipped_axis(self) -> int | None:
        inner = self.mask[self.extent]
        return None if inner.all() else line_axis(inner, _STRAY_ON_LINES)

    @cached_property
    def missing(self) -> Mask:
        missing, box = np.zeros(self.shape, bool), self.target or self.extent
        missing[box] = ~self.mask[box]
        return missing

    @property
    def acceleration(self) -> float:
        measured = np.count_nonzero(self.mask)
        return float(self.mask[self.extent].size / measured) if measured else 1.0

    @property
    def outer_density(self) -> float:
        """The share of the samples outside the calibration region that were measured."""
        measured = self.mask.sum() - self.mask[self.calibration].sum()
        return float(measured / max(1, measured + (~self.mask[self.extent]).sum()))

    @cached_property
    def calibration(self) -> Box:
        mask = self.mask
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

    def keeping(self, mask: Mask) -> Self:
        return replace(self, mask=self.mask & mask, target=self.target or self.extent)

    def transposed(self) -> Self:
        extent, target = self.extent, self.target
        return type(self)(self.mask.T, (extent[1], extent[0]), target and (target[1], target[0]))

    def mirrored(self) -> Self:
        if self.target:
            return self
        box = []
        for axis, (part, wanted) in enumerate(zip(self.extent, self.wanted, strict=True)):
            lines = np.flatnonzero(self.mask.any(1 - axis))
            # A margin that is narrower than two steps of the pattern is no partial Fourier.
            partial = wanted - (part.stop - part.start) > 2 * np.diff(lines).max(initial=1)
            box.append(central(self.shape[axis], wanted) if partial else part)
        return replace(self, target=(box[0], box[1]))

    def lack_of_acs(self, block: tuple[int, ...], least: int) -> tuple[str, str]:
        if self.lacks_only_dc:
            return (
                "The sample at k = 0 is zero in all coils, which leaves a hole in the calibration "
                "region.",
                "Export the scan without removing its DC offset, or give --reference or --maps.",
            )
        return (
            f"The scan is undersampled and has no calibration region: its fully sampled "
            f"centre is {block[0]}×{block[1]}, and this method needs {least}×{least} or more.",
            "Give --reference or --maps, keep more central lines, or use --method zero-filled.",
        )

    def completed(self, samples: Array, estimate: Array) -> Array:
        return namespace(samples).where(like(self.missing, samples), estimate, samples)

    def cropped(self, samples: Array, shape: tuple[int, ...]) -> tuple[Array, Self]:
        return resize(samples, shape), self.of(resize(self.mask, shape))

    def differs_from(self, other: Sampling) -> bool:
        own, theirs = self.mask, other.mask
        return bool(
            min((own & ~theirs).sum(), (theirs & ~own).sum()) > STRAY * (own | theirs).sum()
        )

    def moved(self) -> Self:
        """By the shift that lies farthest from it. The ACS stays; partial Fourier is flipped."""
        inner, mask, extent = self.mask[self.extent], np.zeros(self.shape, bool), list(self.extent)
        steps = ([0] if line_axis(inner) == 1 - axis else range(-3, 4) for axis in (0, 1))
        shifts = sorted(itertools.product(*steps), key=lambda s: abs(s[0]) + abs(s[1]))
        covered = blur(inner.astype(np.float32), 0.6)
        rolled = (np.roll(inner, s, (0, 1)) for s in shifts)
        mask[self.extent] = min(rolled, key=lambda each: (covered * each).sum())
        mask[self.calibration] = True
        for axis, whole in enumerate(self.target or self.extent):
            if whole != (part := extent[axis]):
                ends = whole.start + whole.stop
                mask = np.roll(np.flip(mask, axis), ends - self.shape[axis], axis)
                extent[axis] = slice(ends - part.stop, ends - part.start)
        return replace(self, mask=mask, extent=(extent[0], extent[1]))

    def held_out(self, seed: int = 0) -> Mask:
        if self.skipped_axis == 1:
            return self.transposed().held_out(seed).T
        outer = self.mask.copy()
        outer[self.calibration] = False
        units = outer.any(1, keepdims=True) if self.skipped_axis == 0 else outer
        places, chosen = np.flatnonzero(units), np.zeros(units.shape, bool)
        if units.shape == outer.shape:
            places = np.random.default_rng(seed).permutation(places)
        chosen.flat[places[every_tenth(len(places), seed)]] = True
        return chosen & outer

    def at_minus_k(
        self, values: NDArray[Any], places: NDArray[np.intp], reach: int
    ) -> NDArray[Any]:
        starts = (2 * (np.array(self.shape) // 2) - places - reach).tolist()
        around = ([slice(max(at, 0), max(at + 2 * reach + 1, 0)) for at in each] for each in starts)
        return np.array([values[*box].max(initial=0) for box in around], values.dtype)


def _extent(measured: Mask) -> slice:
    """The range of an axis without those empty margins that are much wider than its gaps."""
    size, lines = len(measured), np.flatnonzero(measured)
    if len(lines) < 2:
        return slice(0, size)
    widest = 2 * (int(np.diff(lines).max()) - 1)
    first, stop = int(lines[0]), int(lines[-1]) + 1
    return slice(first if first > widest else 0, stop if size - stop > widest else size)


def _run(measured: Mask, index: int) -> slice:
    """The unbroken run of measured samples through `index`."""
    before, after = (int(side.cumprod().sum()) for side in (measured[index::-1], measured[index:]))
    return slice(index - before + 1, index + after)


def _shared_reach(reach: NDArray[np.int64], centre: int) -> NDArray[np.int64]:
    """Entry ``[up, down]`` is the least reach of rows ``centre − up`` to ``centre + down``."""
    up, down = (np.minimum.accumulate(side) for side in (reach[centre::-1], reach[centre:]))
    return np.minimum.outer(up, down)
