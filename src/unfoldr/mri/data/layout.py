"""What the masks of a scan's planes say of each other, without a look at their samples."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations
from typing import Any, TypeVar

import numpy as np

from unfoldr.core.arrays import namespace
from unfoldr.core.lazy import Lazy
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.plane import SMALLEST_ACS, Plane
from unfoldr.mri.data.scan import Scan

AnyPlane = TypeVar("AnyPlane", bound=Plane[Any])


def groups(scan: Scan, axes: Collection[str | None]) -> list[list[int]]:
    """The flat indices of each block along these `axes`, of which the scan may lack some.

    ``band`` runs over the slices that were excited together, and is the fastest.
    """
    sizes: dict[str, int] = {}
    for name, size in scan.axes.items():
        sizes |= {"band": scan.bands, name: size // scan.bands} if name == "slice" else {name: size}
    joint = [
        list(sizes).index(name) for name in (*scan.axes, "band") if name in sizes and name in axes
    ]
    indices = np.arange(len(scan)).reshape(tuple(sizes.values()))
    indices = np.moveaxis(indices, joint, range(-len(joint), 0))
    return indices.reshape(
        -1, np.prod(indices.shape[indices.ndim - len(joint) :], dtype=int)
    ).tolist()


def middle_series(scan: Scan, read: Callable[[int], Any] | None = None) -> Sequence[Any]:
    """The frames of the measured slice that is nearest the middle. Without a time axis, one.

    They are `KSpace`s, or what `read` gives for a flat index.
    """
    series = [Lazy(read or scan.__getitem__, each) for each in groups(scan, [scan.time_axis])]
    nearest = (
        series[at] for at in np.argsort(abs(np.arange(len(series)) - len(series) // 2), stable=True)
    )
    measured = (each for each in nearest if len(each) == 1 or any(f.mask.any() for f in each))
    return next(measured, series[0])


def interleaved(frames: Sequence[Plane[Any]]) -> bool:
    """Whether frames measure what their neighbours skip, judged in the middle of the series."""
    middle = frames[max(0, len(frames) // 2 - 2) :][:4] if len(frames) > 1 else []
    return any(a.differs_from(b) for a, b in combinations([f.sampling for f in middle], 2))


def need_each_other(frames: Sequence[Plane[Any]]) -> bool:
    """Whether they are interleaved, or only the first has the ACS."""
    return interleaved(frames) or (len(frames) > 1 and lacks_acs(frames[1]) and has_acs(frames[0]))


def has_acs(frame: Plane[Any], least: int = SMALLEST_ACS) -> bool:
    return min(frame.calibration_shape) >= least


def lacks_acs(frame: Plane[Any]) -> bool:
    """Whether it needs an ACS, and has none."""
    return frame.has_gaps and frame.maps is None and not has_acs(frame)


def union(frames: Sequence[AnyPlane]) -> AnyPlane:
    """All that Cartesian `frames` measure, `without_samples`."""
    mask = reduce(np.logical_or, (frame.sampling.mask for frame in frames))
    return replace(without_samples(frames[-1]), sampling=Cartesian.of(mask))


def without_samples(frame: AnyPlane) -> AnyPlane:
    """With zeros that take no memory in their place."""
    xp, samples = namespace(frame.samples), frame.samples
    zero = xp.zeros((), dtype=samples.dtype, device=samples.device)
    return replace(frame, samples=xp.broadcast_to(zero, samples.shape))
