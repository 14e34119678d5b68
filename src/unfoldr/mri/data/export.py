"""Planes of k-space on their way to a file, one at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from torch import Tensor

from unfoldr.core.fourier import fft
from unfoldr.mri.data.scan import Position, Scan
from unfoldr.mri.data.volumes import Transposer


@dataclass(frozen=True)
class Export:
    """New samples for every plane of a scan.

    Attributes:
        scan: Gives the axes and the header.
        planes: The samples, in the scan's order. They can be gone through once.
        provenance: What made them.
    """

    scan: Scan
    planes: Iterable[Tensor]
    provenance: Mapping[str, str]

    @property
    def sizes(self) -> dict[str, int]:
        """The leading axes, then ``coil``, ``kz`` if the scan is 3-D, ``ky`` and ``kx``."""
        leading, (rows, columns) = dict(self.scan.axes), self.scan.shape
        readout = leading.pop("x", None)
        encoded = {"kz": columns} if readout else {}
        return {**leading, "coil": self.scan.coils, **encoded, "ky": rows, "kx": readout or columns}

    def shape(self, names: Sequence[str | None]) -> tuple[int, ...]:
        return tuple(self.sizes.get(name or "", 1) for name in names)

    def fill(self, array: Any, names: Sequence[str | None]) -> None:
        """Write into an array of `shape(names)`, which may lie in a file."""
        inner = [name for name in ("coil", "ky", "kx") if name in names]
        for position, sheet in self._sheets():
            index = tuple(slice(None) if n in inner else position.get(n or "", 0) for n in names)
            values = sheet.numpy() if "coil" in names else sheet.numpy()[0]
            array[index] = values.transpose([inner.index(name) for name in names if name in inner])

    def _sheets(self) -> Iterator[tuple[Position, Tensor]]:
        """``(coil, ky, kx)`` at each position. A 3-D scan's readout is transformed back."""
        if "x" not in self.scan.axes:
            yield from ((self.scan.position(at), plane) for at, plane in enumerate(self.planes))
            return
        planes, readout = iter(self.planes), self.scan.axes["x"]
        with ExitStack() as resources:
            transposer = Transposer(resources)
            for volume, kz in np.ndindex(len(self.scan) // readout, self.scan.shape[1]):
                sheet = transposer.sheet(kz, volume, lambda: islice(planes, readout), readout)
                yield {**self.scan.position(volume * readout), "kz": kz}, fft(sheet, [-1])
