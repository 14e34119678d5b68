"""Which samples share a pose, and a 3-D scan as the one problem that motion makes of it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import as_numpy
from unfoldr.core.fourier import fft
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.plane import SMALLEST_ACS, Plane
from unfoldr.mri.data.scan import Position, Scan
from unfoldr.mri.data.trajectory import NonCartesian

_GROUPS = 16  # Of consecutive lines. More would each hold too little to tell a pose.
_MOST_TRAINS = 64
_TICK = 2.5  # Milliseconds, on Siemens' clock.


def shots_in(scan: Scan, plane: Plane[Any], position: Position, count: int | None) -> NDArray[Any]:
    """The shot of each sample, as `Poses` takes them.

    Lines in an unknown order are dealt out among `count` shots. A known order is cut into `count`
    groups, or else into its echo trains.
    """
    mask, columns = plane.sampling.mask, plane.sampling.skipped_axis == 1 and not scan.acquired
    lines = np.flatnonzero(mask.any(1 - columns))
    order, clock = scan.acquired(position) if scan.acquired else (lines, 0 * lines)
    order, clock = (each[np.isin(order, lines)] for each in (order, clock))
    if count and not clock.any() and (np.diff(order) >= 0).all():
        order, labels = lines, np.arange(len(lines)) % min(count, len(lines))
    else:
        count = count or (scan.header.epi.shots if scan.header.epi else None)
        labels = _groups(len(order), count) if count else _trains(order, clock)
    shots = np.zeros(mask.shape[columns], np.int32)
    shots[order] = labels
    if len(lines):  # A skipped line has the shot of the one before, should it be simulated.
        shots = shots[lines[(lines.searchsorted(np.arange(len(shots)), "right") - 1).clip(0)]]
    shots = shots[None] if columns else shots[:, None]
    return np.broadcast_to(shots, mask.shape) if plane.sampling.on_grid else shots


def _groups(lines: int, count: int) -> NDArray[np.intp]:
    return np.arange(lines) * min(count, lines) // max(lines, 1)


def _trains(order: NDArray[Any], clock: NDArray[Any]) -> NDArray[np.intp]:
    """A train ends at a pause. Without pauses, it ends where the lines jump back across k-space."""
    if len(order) < 2:
        return _groups(len(order), 1)
    waits = np.diff(clock)
    ends = waits > 2 * np.quantile(waits, 0.25) + _TICK
    for places in abs(order - np.median(order)), order:  # A train may run out from the middle.
        jumps = abs(np.diff(places)) > np.ptp(places) / 2
        ends = jumps if not ends.any() and jumps.mean() < 1 / 3 else ends
    trains = np.cumsum([0, *ends])
    if trains[-1] < 3:
        return _groups(len(order), _GROUPS)
    return _groups(trains[-1] + 1, _MOST_TRAINS)[trains]


def coupled(scan: Scan) -> Scan:
    """A 3-D Cartesian scan as a trajectory, since a turn mixes the planes across its readout."""
    ((across, (start, stop)),) = scan.decoupled.items()
    width, (rows, depth) = scan.axes[across], scan.shape
    shape = depth, rows, width
    points = np.moveaxis(np.mgrid[*(slice(-(n // 2), n - n // 2) for n in shape)], 0, -1)
    points = points.reshape(-1, width, 3).astype(np.float32)
    echo = np.zeros(width, bool)
    echo[math.ceil(start * width - 1e-6) : int(stop * width + 1e-6)] = True

    def read(position: Position) -> Plane[Any]:
        planes = [scan.read({**position, across: x}) for x in range(width)]
        first = planes[width // 2]
        if first.effects:
            raise UnfoldrError(
                "A 3-D Cartesian scan takes a field map or --motion, and not both.",
                "Leave one of them out.",
            )
        if first.maps is None and first.samples.any():
            first.calibration(SMALLEST_ACS)  # Nothing would refuse it on a trajectory.

        def whole(name: str) -> Any:
            return np.stack([as_numpy(getattr(each, name)).mT for each in planes], -1)

        samples = fft(whole("samples"), [-1]).reshape(scan.coils, -1, width) * echo
        sampling = NonCartesian(first.sampling.mask.T.reshape(-1, 1) & echo, points, shape)
        reference = None if first.reference is None else fft(whole("reference"), [-1])
        maps = None if first.maps is None else whole("maps")
        noise = None if first.noise is None else as_numpy(first.noise)
        return Plane(samples, sampling, reference, noise, maps)

    axes = {name: size for name, size in scan.axes.items() if name != across}
    crop = scan.crop and (*scan.crop[::-1], slice(0, width))
    shots = len(points), width
    return replace(scan, axes=axes, shape=shape, read=read, crop=crop, shots=shots, decoupled={})
