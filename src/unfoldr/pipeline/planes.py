"""The planes of a scan in the blocks that methods take: alone, or as the frames of one slice."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from unfoldr.core.lazy import Lazy
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.data.volumes import Shelf
from unfoldr.mri.noncartesian.retrospective import resampled_by
from unfoldr.pipeline.plan import need_each_other

_SAMPLES_IN_MEMORY = 2**25


def middle_series(scan: Scan) -> Sequence[KSpace]:
    """The frames of the measured slice that is nearest the middle. Without a time axis, one."""
    series = scan.series()
    order = sorted(range(len(series)), key=lambda at: abs(at - len(series) // 2))
    nearest = (Lazy(scan.__getitem__, series[at]) for at in order)
    measured = (each for each in nearest if len(each) == 1 or any(f.mask.any() for f in each))
    return next(measured, Lazy(scan.__getitem__, series[0]))


def is_interleaved(scan: Scan) -> bool:
    return need_each_other(middle_series(scan))


def check_frames(scan: Scan, mask: MaskSpec) -> None:
    if mask.has_trajectory and "x" in scan.axes:
        raise UnfoldrError(f"A 3-D scan cannot be sampled by {mask.kind}.", "Give 2-D slices.")
    if mask.changes and not scan.time_axis:
        raise UnfoldrError(
            f"The mask {mask.kind} changes with time, and this scan has no time axis.",
            "Name it, as in --axes time,coil,ky,kx, or use another mask.",
        )


def retrospective(scan: Scan, spec: MaskSpec, name: str) -> Scan:
    """What a faster scan would have measured of the file `name`."""
    check_frames(scan, spec)
    faster = scan.mapped(
        lambda plane, at: resampled_by(spec, plane, name, at.get(scan.time_axis or "", 0))
    )
    if not scan.shots and not spec.has_trajectory:
        return faster
    _, shots, samples = faster[0].samples.shape
    return replace(faster, shots=(shots, samples))


def blocks(scan: Scan, together: bool) -> Iterator[tuple[range, Sequence[KSpace]]]:
    """The flat indices and the planes of each series if `together`, or else of each plane."""
    if not together:
        yield from ((range(at, at + 1), [plane]) for at, plane in enumerate(scan))
        return
    with Shelf() as shelf:
        # A 3-D scan is read a volume at a time, and each of its series crosses all the volumes.
        hollow = (
            [_shelved(plane, at, shelf) for at, plane in enumerate(scan)]
            if "x" in scan.axes
            else []
        )

        def read(at: int) -> KSpace:
            return replace(hollow[at], samples=shelf[at]) if hollow else scan[at]

        for indices in scan.series():
            frames = Lazy(read, indices)
            small = len(indices) * scan.coils * scan.shape[0] * scan.shape[1] <= _SAMPLES_IN_MEMORY
            yield indices, list(frames) if small else frames


def _shelved(plane: KSpace, at: int, shelf: Shelf) -> KSpace:
    shelf[at] = plane.samples
    return replace(plane, samples=plane.samples.new_empty(0))
