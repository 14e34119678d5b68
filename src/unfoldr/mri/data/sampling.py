"""Where a plane's samples lie: under a mask on the Cartesian grid, or along a trajectory."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import Array

if TYPE_CHECKING:
    from unfoldr.mri.grid import Grid

Mask = NDArray[np.bool_]

Box = tuple[slice, ...]
"""A rectangle of k-space, as ranges of ``ky`` and ``kx``; in a volume, after one of ``kz``."""

HELD_OUT_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Sampling(ABC):
    """A description in NumPy. Its `grid` has the operator, the ACS and the data consistency.

    Attributes:
        mask: Which of a coil's samples were measured.
        on_grid: Whether they are points of the Cartesian grid.
    """

    mask: Mask
    on_grid: ClassVar[bool]
    _grid: ClassVar[str]

    def grid(self, pattern: Mask | None = None) -> "Grid":
        """Where its images are solved. A series gives the `pattern` of one frame."""
        return resolve_name(self._grid).of(self, self.mask if pattern is None else pattern)

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The matrix of the image, and of the Cartesian k-space that a method completes."""

    @property
    @abstractmethod
    def missing(self) -> Mask:
        """The points of that matrix which a method has to fill in."""

    @property
    @abstractmethod
    def acceleration(self) -> float:
        """The net rate. It is 1 if nothing was measured."""

    @property
    def covered(self) -> Mask:
        """The points of the matrix that are measured or filled in."""
        return self.completed(self.mask, self.missing)

    @property
    def missing_share(self) -> float:
        """The share of the matrix that no sample stands for."""
        return float(self.missing.mean())

    @property
    def has_gaps(self) -> bool:
        """Whether a method has anything to fill in, and anything to fill it from."""
        return bool(self.mask.any() and self.missing.any())

    if TYPE_CHECKING:

        @property
        def extent(self) -> Box:
            """The part of the matrix that the scan set out to cover."""

    @property
    def calibration(self) -> Box:
        """The fully sampled rectangle around k = 0, which is the ACS. It may be empty."""
        return (slice(0, 0),) * len(self.shape)

    @property
    def skipped_axis(self) -> int | None:
        """The axis along which whole lines are skipped, if the other is fully sampled."""
        return None

    @property
    def lattice(self) -> tuple[int, int] | None:
        """The stride and the offset of the measured lines, if they are whole and evenly spaced."""
        if self.skipped_axis is None:
            return None
        lines = np.flatnonzero(self.mask.any(1 - self.skipped_axis)).tolist()
        stride, start = max(((after - at, at) for at, after in pairwise(lines)), default=(1, 0))
        if stride == 1:
            return None
        even = range(lines[0] + (start - lines[0]) % stride, lines[-1], stride)
        return (stride, start % stride) if set(even) <= set(lines) else None

    def keeping(self, mask: Mask) -> Self:
        """With only those of its samples where `mask` is on, and the same to recover."""
        return replace(self, mask=self.mask & mask)

    def mirrored(self) -> Self:
        """With the unmeasured side of a partial Fourier scan among the `missing`."""
        return self

    def lack_of_acs(self, block: tuple[int, ...], least: int) -> tuple[str, str]:
        """The cause and the remedy, if a method needs more than this `block` to calibrate on."""
        return (
            "This method needs Cartesian samples, and the scan has a trajectory.",
            "Use auto, sense, l1-wavelet, or zero-filled for gridding.",
        )

    @abstractmethod
    def completed(self, samples: Array, estimate: Array) -> Array:
        """Cartesian k-space from an `estimate` of it, with the measured `samples` put back."""

    @abstractmethod
    def cropped(self, samples: Array, shape: tuple[int, ...]) -> tuple[Array, Self]:
        """The `samples` and the sampling of the same view at a lower resolution."""

    @abstractmethod
    def differs_from(self, other: Any) -> bool:
        """Whether it and the sampling of an `other` frame each measure what the other skips."""

    @abstractmethod
    def moved(self) -> Self:
        """The same pattern, moved onto the samples that this one leaves out."""

    @abstractmethod
    def held_out(self, seed: int = 0) -> Mask:
        """A tenth of the samples outside the ACS, in whole readouts where there are such.

        A single sample would be easy to guess from its neighbours in the readout.
        """

    @abstractmethod
    def at_minus_k(
        self, values: NDArray[Any], places: NDArray[np.intp], reach: int
    ) -> NDArray[Any]:
        """The largest of the `values` within `reach` of −k, for the samples at these `places`."""


def every_tenth(count: int, seed: int) -> slice:
    """Evenly spaced, to cover low and high frequencies alike, whose energies differ by orders."""
    stride = min(round(1 / HELD_OUT_SHARE), max(1, count))
    return slice((stride // 2 + seed) % stride, None, stride)


def line_axis(mask: Array, stray: float = 0.0) -> int | None:
    """0 if `mask` is made of whole rows, 1 if of whole columns, and else None. A full one is rows.

    A `stray` share of the lines' samples may be off.
    """
    measured = int(mask.sum())
    holes = [int(mask.any(1 - axis).sum()) * mask.shape[1 - axis] - measured for axis in (0, 1)]
    return holes.index(min(holes)) if min(holes) <= stray * measured else None


def box_shape(box: Box) -> tuple[int, ...]:
    """The sides of a rectangle."""
    return tuple(part.stop - part.start for part in box)
