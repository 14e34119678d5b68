"""Planes of k-space, or their sensitivities, on their way to a file, one at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import as_numpy
from unfoldr.core.fourier import fft
from unfoldr.mri.data.given import maps_axes, maps_shape
from unfoldr.mri.data.scan import Position, Scan, image_axis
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

    @property
    def sizes(self) -> dict[str, int]:
        return self.scan.sizes

    @property
    def axes(self) -> tuple[str, ...]:
        """In a format with no order of its own: that of a ``.npy`` source, or else the usual."""
        return self.scan.order if self.scan.header.format == "npy" else tuple(self.sizes)

    def shape(self, names: Sequence[str | None]) -> tuple[int, ...]:
        return tuple(self.sizes.get(name or "", 1) for name in names)

    def fill(self, array: Any, names: Sequence[str | None]) -> None:
        """Write into an array of `shape(names)`, which may lie in a file."""
        for position, inner, sheet in self._sheets():
            index = tuple(slice(None) if n in inner else position.get(n or "", 0) for n in names)
            absent = [at for at, name in enumerate(inner) if name not in names]
            order = [inner.index(name) for name in names if name in inner]
            array[index] = sheet.transpose(absent + order)[(0,) * len(absent)]

    def _sheets(self) -> Iterator[tuple[Position, tuple[str, ...], NDArray[Any]]]:
        """Samples with their position and their axes. A decoupled axis is transformed back."""
        scan, (rows, *_, columns) = self.scan, self.scan.plane_axes
        if not scan.decoupled:
            for at, plane in enumerate(map(as_numpy, self.planes)):
                yield scan.position(at), ("coil", *scan.plane_axes), plane
            return
        (axis,), planes = scan.decoupled, map(as_numpy, self.planes)
        depth = scan.axes[axis]
        with ExitStack() as resources:
            transposer = Transposer(resources)
            for volume, column in np.ndindex(len(scan) // depth, scan.shape[1]):
                sheet = transposer.sheet(column, volume, lambda: islice(planes, depth), depth)
                position = {**scan.position(volume * depth), columns: column}
                yield position, ("coil", rows, f"k{axis}"), fft(sheet, [-1])


@dataclass(frozen=True)
class MapsExport(Export):
    """Two sets of sensitivities. Its `planes` are pairs of a position and the maps there."""

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(maps_axes(self.scan), maps_shape(self.scan, 2), strict=True))

    @property
    def axes(self) -> tuple[str, ...]:
        """A scan of one slice gets no axis of slices."""
        return tuple(self.sizes)["slice" not in self.scan.axes :]

    def _sheets(self) -> Iterator[tuple[Position, tuple[str, ...], NDArray[Any]]]:
        for position, maps in self.planes:
            pair = np.zeros((2, *maps.shape[1:]), np.complex64)
            pair[: len(maps)] = as_numpy(maps[:2])
            yield position, ("set", "coil", *map(image_axis, self.scan.plane_axes)), pair
