"""A `Scan` along a trajectory, from any source. What holds for all its planes is found once."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import as_numpy, namespace
from unfoldr.core.filters import total_power
from unfoldr.core.fourier import central, ifft
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.plane import Plane, single_precision
from unfoldr.mri.data.scan import ENCODED_AXES, Position, Scan, check_size, time_axis
from unfoldr.mri.data.trajectory import NonCartesian, Points, spoke_steps
from unfoldr.mri.noncartesian.agreement import UNRELATED, disagreement
from unfoldr.mri.noncartesian.delays import GradientErrors, gradient_errors
from unfoldr.mri.noncartesian.support import filled_share, needed_view
from unfoldr.mri.noncartesian.units import GivenTrajectory, scale_and_matrix

ShotReader = Callable[[Position], tuple[Any, Points]]
"""Gives a plane's samples ``(coil, shot, sample)``, and their points in the trajectory's units.

Both are arrays, but for samples that need gradients, which stay a tensor.
"""

_Frame = tuple[NDArray[Any], Points]

_VIEWS = (1.0, 1.25, 1.5, 2.0)
_PLANES_PROBED = 4
_SHOTS_PROBED = 48
_LEAST_SAMPLES = 8


class _Placement(NamedTuple):
    """From what a `ShotReader` gives to a plane, on a `grid` that holds the `image` or more."""

    scale: float
    image: tuple[int, ...]
    grid: tuple[int, ...]
    errors: GradientErrors | None = None

    def plane(self, samples: Any, points: Points, noise: Any = None) -> Plane[Any]:
        points = as_numpy(points) * self.scale
        if self.errors:
            samples, points = self.errors.corrected(samples, points)
        zoom = np.divide(self.grid, self.image, dtype=np.float32)
        gain = float(zoom.prod()) ** -0.5  # On a larger grid, the image keeps its scale.
        plane = Plane.on_trajectory(samples * gain, points * zoom, self.grid)
        return plane if noise is None else replace(plane, noise=noise * gain**2)

    def pooled(self, frames: list[_Frame]) -> tuple[NDArray[Any], NonCartesian]:
        first, *others = (self.plane(*frame) for frame in frames)
        plane = first.pooled(others)
        return plane.samples, cast(NonCartesian, plane.sampling)


def shot_scan(
    read: ShotReader,
    axes: Mapping[str, int],
    trajectory: GivenTrajectory,
    matrix: int | None,
    header: Header,
    noise: NDArray[Any] | None = None,
) -> Scan:
    """The scan, with its gradient delays corrected, on a grid that holds all of its signal.

    It is refused if the trajectory does not explain its samples.
    """

    def detached(place: Position) -> _Frame:
        samples, points = read(place)
        return single_precision(as_numpy(samples)), as_numpy(points)

    places = _survey(detached, axes)
    planes = [
        (Plane.cartesian(samples).samples, points) for samples, points in map(detached, places)
    ]
    scale, image, units = scale_and_matrix(trajectory, planes, matrix)
    coils, shots, length = planes[0][0].shape
    check_size(coils, image)
    probes = [
        [plane if at == place else detached(at) for at in _frames_around(place, axes, shots)]
        for place, plane in zip(places, planes, strict=True)
    ]
    placement = _fitted(_Placement(scale, image, image), probes)
    grid, geometry = placement.grid, header.geometry
    notes = [*header.notes, f"Its trajectory has {shots} shots of {length} samples, in {units}."]
    if placement.errors:
        notes.append(f"Gradient delays are corrected: {placement.errors}.")
    if grid != image:
        notes.append(
            f"Signal lies outside the image, so it is solved on {'×'.join(map(str, grid))}."
        )
    if fov := trajectory.fov:
        x, y, z = np.divide(fov, (*image[::-1], 1)[:3]).tolist()
        geometry = replace(geometry, spacing=(x, y, z))
    return Scan(
        replace(header, geometry=geometry, notes=tuple(notes)),
        axes,
        coils,
        grid,
        lambda position: placement.plane(*read(position), noise),
        (*axes, "coil", *ENCODED_AXES[-len(grid) :]),
        crop=tuple(map(central, grid, image)),
        shots=(shots, length),
    )


def _fitted(nominal: _Placement, probes: list[list[_Frame]]) -> _Placement:
    """With the gradient errors of the first of the `probes`, and a grid that holds them all."""
    samples, sampling = nominal.pooled(probes[0])
    if sampling.mask.sum() <= _LEAST_SAMPLES:
        return nominal
    for errors in gradient_errors(samples, sampling):
        placement = nominal._replace(errors=errors)
        evidence = disagreement(*placement.pooled(probes[0]), len(probes[0][0][1]))
        if evidence != UNRELATED:
            break
    if evidence:
        raise UnfoldrError(
            f"The trajectory does not explain the samples: {evidence}.",
            "Give this scan's own trajectory, centred on k = 0 and in the samples' order; check an "
            "array's axes with --axes. A Cartesian scan takes no trajectory.",
        )
    # A readout resolves no more than one over its step, and the scanner filters out the rest.
    steps = spoke_steps(sampling.points)
    widest = math.inf if steps is None else max(1.05 / math.hypot(*steps[0]), 1)
    views = [
        needed_view(*probe, [view for view in _VIEWS if view <= widest])
        for probe in map(placement.pooled, probes)
        if probe[1].mask.sum() > _LEAST_SAMPLES
    ]
    grid = tuple(
        size + 2 * math.ceil(size * (view - 1) / 2)
        for size, view in zip(nominal.image, np.max(views, 0), strict=True)
    )
    return placement._replace(grid=grid)


def stacked(read: ShotReader, depth: int) -> ShotReader:
    """A stack of stars or spirals as slices. `read` gives the partition ``kz`` of a ``slice``."""

    @lru_cache(maxsize=1)
    def volume(*place: tuple[str, int]) -> tuple[Any, Points]:
        partitions, points = zip(
            *(read({**dict(place), "kz": kz}) for kz in range(depth)), strict=True
        )
        measured = [at for at, each in enumerate(partitions) if each.any()] or [0]
        if len(measured) <= measured[-1] - measured[0] or any(
            not np.allclose(points[at], points[measured[0]], atol=1e-4) for at in measured
        ):
            raise UnfoldrError(
                "The stack skips partitions, or their trajectories differ, so it is truly 3-D.",
                "Give its trajectory as (shot, sample, 3), with all partitions along the shots.",
            )
        return ifft(namespace(partitions[0]).stack(partitions), [0]), points[measured[0]]

    def sliced(position: Position) -> tuple[Any, Points]:
        slab, at = divmod(position["slice"], depth)
        slices, points = volume(*sorted({**position, "slice": slab}.items()))
        return slices[at], points

    return sliced


def in_frames(scan: Scan, count: int) -> Scan:
    """Cut each plane into frames of `count` consecutive shots. Those left over are dropped."""
    if not scan.shots or not 1 <= count <= scan.shots[0]:
        has = f"{scan.shots[0]} shots" if scan.shots else "no trajectory"
        raise UnfoldrError(
            f"--frame-shots is {count}, and the scan has {has}.",
            "Give at most the number of shots of a radial or spiral scan.",
        )
    frames, left = divmod(scan.shots[0], count)
    timed = scan.time_axis or "time"
    whole = lru_cache(maxsize=1)(lambda *place: scan.read(dict(place)))

    def read(position: Position) -> Plane[Any]:
        outer, frame = divmod(position[timed], frames)
        plane = whole(*((name, outer if name == timed else position[name]) for name in scan.axes))
        part = slice(frame * count, (frame + 1) * count)
        return plane.of_shots(part)

    axes = {timed: 1, **scan.axes} if timed not in scan.axes else dict(scan.axes)
    axes[timed] *= frames
    notes = (*scan.header.notes, *[f"The last {left} shots make no whole frame."] * bool(left))
    header = replace(scan.header, notes=notes, trigger_times=(), time_steps={})
    order, sizes = (*axes, "coil", *scan.plane_axes), (count, scan.shots[1])
    return replace(scan, header=header, axes=axes, read=read, order=order, shots=sizes)


def _survey(read: Callable[[Position], _Frame], axes: Mapping[str, int]) -> list[Position]:
    """The slice with the most signal; and the plane with the widest object, if that is another.

    Every slice is read, and a few planes along each other axis.
    """
    middle = {name: size // 2 if name != "echo" else 0 for name, size in axes.items()}
    if math.prod(axes.values()) == 1:
        return [middle]

    @np.errstate(invalid="ignore")  # A plane that is not finite is refused when it is used.
    def measured(place: Position) -> tuple[float, float, Position]:
        samples, points = read(place)
        # The median shot has no spike.
        strength = np.sort(total_power(samples.astype(complex)).sum(1))[(len(points) - 1) // 2]
        return np.nan_to_num(strength, posinf=0), filled_share(samples, points), place

    slices = [{**middle, "slice": at} for at in range(axes.get("slice", 0))] or [middle]
    found = list(map(measured, slices))
    _, width, strongest = max(found, key=lambda each: each[0])
    for name, size in axes.items():
        spread = {(size - 1) * n // (_PLANES_PROBED - 1) for n in range(_PLANES_PROBED)}
        others = sorted(spread - {middle[name]}) if name != "slice" else []
        found += [measured({**strongest, name: at}) for at in others]
    _, most, widest = max(found, key=lambda each: each[1])
    return [strongest, widest] if most > width else [strongest]


def _frames_around(place: Position, axes: Mapping[str, int], shots: int) -> list[Position]:
    """As many as fill the centre of k-space, at `shots` in each."""
    if not (axis := time_axis(axes)):
        return [place]
    frames = min(axes[axis], -(-_SHOTS_PROBED // shots))
    first = min(max(place[axis] - frames // 2, 0), axes[axis] - frames)
    return [{**place, axis: time} for time in range(first, first + frames)]
