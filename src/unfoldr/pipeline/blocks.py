"""The planes of a scan in the blocks that methods take: alone, or joined along named axes."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from unfoldr.core.lazy import Lazy
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.layout import groups, without_samples
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.data.volumes import PlaneStore

_SAMPLES_IN_MEMORY = 2**25


class Block(NamedTuple):
    """Samples ``(*joint, coil, *sample)``, as a sequence of planes that need not fit in memory.

    Attributes:
        indices: The planes' flat indices in their scan. The last joint axis runs fastest.
        own: The planes whose results count. Any others only help them.
    """

    indices: Sequence[int]
    planes: Sequence[KSpace]
    own: slice = slice(None)


class Solved(NamedTuple):
    """A plane's flat index, its samples and its result."""

    at: int
    kspace: KSpace
    result: Reconstruction


def blocks(scan: Scan, joint: Collection[str | None] = ()) -> Iterator[Block]:
    """Those along the `joint` axes. With none, each plane is a block."""
    with KSpaceStore() as store:
        # A 3-D scan is read a volume at a time, and a block may cross all of its volumes.
        if crosses := scan.decoupled and (scan.axes.keys() - scan.decoupled.keys()) & set(joint):
            for at, plane in enumerate(scan):
                store.keep(at, plane)
        for indices in groups(scan, joint):
            planes = Lazy(store.kspace if crosses else scan.__getitem__, indices)
            size = len(indices) * scan.coils * scan.shape[0] * scan.shape[1]
            fits = size <= _SAMPLES_IN_MEMORY or len(indices) == 1
            yield Block(indices, list(planes) if fits else planes)


def series_of(scan: Scan) -> Iterator[Sequence[KSpace]]:
    """The frames of each slice, echo and so on."""
    return (block.planes for block in blocks(scan, [scan.time_axis]))


class KSpaceStore(PlaneStore):
    """Whole planes by key, whose samples may wait in a temporary file."""

    def __init__(self) -> None:
        super().__init__()
        self._planes: dict[Hashable, KSpace] = {}

    def keep(self, key: Hashable, plane: KSpace) -> None:
        self[key], self._planes[key] = plane.samples, without_samples(plane)

    def kspace(self, key: Hashable) -> KSpace:
        return replace(self._planes[key], samples=self[key])
