"""Planes of k-space on their way to a file, one at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import as_numpy
from unfoldr.core.fourier import fft
from unfoldr.mri.data.scan import Position, Scan
from unfoldr.mri.data.volumes import Transposer


@dataclass(frozen=True)
class Export:
    """New samples for every plane of a scan.

    Attributes:
        scan: Gives the axes and the header.
        planes: The samples, as arrays or tensors, in the scan's order. They are gone through once.
        provenance: What made them.
    """

    scan: Scan
    planes: Iterable[Any]
    provenance: Mapping[str, str]

    def __post_init__(self) -> None:
        object.__setattr__(self, "planes", map(as_numpy, self.planes))

    def shape(self, names: Sequence[str | None]) -> tuple[int, ...]:
        return tuple(self.scan.sizes.get(name or "", 1) for name in names)

    def fill(self, array: Any, names: Sequence[str | None]) -> None:
        """Write into an array of `shape(names)`, which may lie in a file."""
        for position, inner, sheet in self._sheets():
            index = tuple(slice(None) if n in inner else position.get(n or "", 0) for n in names)
            absent = [at for at, name in enumerate(inner) if name not in names]
            order = [inner.index(name) for name in names if name in inner]
            array[index] = sheet.transpose(absent + order)[(0,) * len(absent)]

    def _sheets(self) -> Iterator[tuple[Position, tuple[str, ...], NDArray[Any]]]:
        """Samples with their position and their axes. A decoupled axis is transformed back."""
        scan, (rows, columns) = self.scan, self.scan.plane_axes
        if not scan.decoupled:
            for at, plane in enumerate(self.planes):
                yield scan.position(at), ("coil", rows, columns), plane
            return
        (axis,), planes = scan.decoupled, iter(self.planes)
        depth = scan.axes[axis]
        with ExitStack() as resources:
            transposer = Transposer(resources)
            for volume, column in np.ndindex(len(scan) // depth, scan.shape[1]):
                sheet = transposer.sheet(column, volume, lambda: islice(planes, depth), depth)
                position = {**scan.position(volume * depth), columns: column}
                yield position, ("coil", rows, f"k{axis}"), fft(sheet, [-1])
