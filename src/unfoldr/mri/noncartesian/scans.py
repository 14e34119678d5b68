"""A `Scan` whose planes are `Shots`, from any source. What holds for all of them is found once."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from unfoldr.core.fourier import central, ifft
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.kspace import KSpace, Shots
from unfoldr.mri.data.plane import Plane
from unfoldr.mri.data.scan import Position, Scan
from unfoldr.mri.noncartesian.agreement import shots_agree, unexplained
from unfoldr.mri.noncartesian.delays import GradientErrors, gradient_errors, spoke_steps
from unfoldr.mri.noncartesian.support import needed_view, shadow
from unfoldr.mri.noncartesian.units import Trajectory, scale_and_matrix

ShotReader = Callable[[Position], tuple[Tensor, Tensor]]
"""Gives a plane's samples ``(coil, shot, sample)``, and their points in the trajectory's units."""

_VIEWS = (1.0, 1.25, 1.5, 2.0)
_PLANES_PROBED = 4
_SHOTS_PROBED = 48
_LEAST_SAMPLES = 8


class _Measure(NamedTuple):
    place: Position
    strength: float
    width: float


def shot_scan(
    read: ShotReader,
    axes: Mapping[str, int],
    trajectory: Trajectory,
    matrix: int | None,
    header: Header,
    noise: Tensor | None = None,
) -> Scan:
    """The scan, with its gradient delays corrected, on a grid that holds all of its signal.

    It is refused if the trajectory does not explain its samples.
    """
    places = _survey(read, axes)
    planes = [
        (KSpace.of(samples).samples.detach(), points) for samples, points in map(read, places)
    ]
    scale, picture, units = scale_and_matrix(trajectory, planes, matrix)
    coils, *sizes = planes[0][0].shape
    errors: GradientErrors | None = None
    shape = picture

    def plane(position: Position) -> Shots:
        samples, points = read(position)
        points = points * scale
        if errors:
            samples, points = errors.corrected(samples.to(torch.complex64), points)
        zoom = points.new_tensor(shape) / points.new_tensor(picture)
        gain = float(zoom.prod().rsqrt())  # On a larger grid, the picture keeps its scale.
        shots = Shots.along(samples * gain, points * zoom, shape)
        return shots if noise is None else replace(shots, noise=noise * gain**2)

    order = (*axes, "coil", "ky", "kx")
    scan = Scan(header, axes, coils, picture, plane, order, shots=(sizes[0], sizes[1]))
    notes = [f"Its trajectory has {sizes[0]} shots of {sizes[1]} samples, in {units}."]
    if (strongest := _probe(scan, places[0])).mask.sum() > _LEAST_SAMPLES:
        errors = gradient_errors(strongest)
        if not shots_agree(_probe(scan, places[0]), sizes[0]):
            # A changing contrast can pass for delays, whose correction then does harm.
            if not errors or not shots_agree(strongest, sizes[0]):
                raise unexplained("where its shots overlap, they agree no better than if shuffled")
            errors = None
        notes += [f"Gradient delays are corrected: {errors}."] * bool(errors)
        probes = [_probe(scan, place) for place in places]
        # A readout resolves no more than one over its step, and the scanner filters out the rest.
        steps = spoke_steps(strongest.trajectory)
        widest = math.inf if steps is None else 1.05 / float(steps[0].norm())
        views = [
            needed_view(probe, [v for v in _VIEWS if v <= max(widest, 1)])
            for probe in probes
            if probe.mask.sum() > _LEAST_SAMPLES
        ]
        rows, columns = (
            size + 2 * math.ceil(size * (max(view[at] for view in views) - 1) / 2)
            for at, size in enumerate(picture)
        )
        shape = rows, columns
    if shape != picture:
        notes.append(f"Signal lies outside the picture, so it is solved on {shape[0]}×{shape[1]}.")
    geometry = header.geometry
    if trajectory.fov:
        spacing = trajectory.fov[0] / picture[1], trajectory.fov[1] / picture[0], trajectory.fov[2]
        geometry = replace(geometry, spacing=spacing)
    header = replace(header, geometry=geometry, notes=(*header.notes, *notes))
    crop = central(shape[0], picture[0]), central(shape[1], picture[1])
    return replace(scan, header=header, shape=shape, crop=crop)


def stacked(read: ShotReader, depth: int) -> ShotReader:
    """A stack of stars or spirals as slices. `read` gives the partition ``kz`` of a ``slice``."""

    @lru_cache(maxsize=1)
    def volume(*place: tuple[str, int]) -> tuple[Tensor, Tensor]:
        partitions, points = zip(
            *(read({**dict(place), "kz": kz}) for kz in range(depth)), strict=True
        )
        measured = [at for at, each in enumerate(partitions) if each.any()] or [0]
        if len(measured) <= measured[-1] - measured[0] or any(
            not torch.allclose(points[at], points[measured[0]], atol=1e-4) for at in measured
        ):
            raise UnfoldrError(
                "The stack skips partitions, or their trajectories differ, so it is truly 3-D.",
                "Give a stack with the same shots in every partition.",
            )
        return ifft(torch.stack(partitions), [0]), points[measured[0]]

    def sliced(position: Position) -> tuple[Tensor, Tensor]:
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
    order, sizes = (*axes, "coil", "ky", "kx"), (count, scan.shots[1])
    return replace(scan, header=header, axes=axes, read=read, order=order, shots=sizes)


@torch.no_grad()
def _survey(read: ShotReader, axes: Mapping[str, int]) -> list[Position]:
    """The slice with the most signal; and the plane with the widest object, if that is another.

    Every slice is read, and a few planes along each other axis.
    """
    middle = {name: size // 2 if name != "echo" else 0 for name, size in axes.items()}

    def measured(place: Position) -> _Measure:
        samples, points = read(place)
        # The median shot has no spike.
        strength = samples.to(torch.complex128).norm(dim=(0, 2)).median().nan_to_num(0, 0)
        return _Measure(place, float(strength), shadow(samples, points))

    if math.prod(axes.values()) == 1:
        return [middle]
    slices = [{**middle, "slice": at} for at in range(axes.get("slice", 0))] or [middle]
    found = list(map(measured, slices))
    strongest = max(found, key=lambda each: each.strength)
    for name, size in axes.items():
        spread = {(size - 1) * n // (_PLANES_PROBED - 1) for n in range(_PLANES_PROBED)}
        others = sorted(spread - {middle[name]}) if name != "slice" else []
        found += [measured({**strongest.place, name: at}) for at in others]
    widest = max(found, key=lambda each: each.width)
    return [strongest.place, *[widest.place] * (widest.width > strongest.width)]


def _probe(scan: Scan, place: Position) -> Shots:
    """The plane at `place`, with the shots of as many frames around it as fill its centre."""
    assert scan.shots
    if not (axis := scan.time_axis):
        return cast(Shots, scan.read(place))
    frames = min(scan.axes[axis], -(-_SHOTS_PROBED // scan.shots[0]))
    first = min(max(place[axis] - frames // 2, 0), scan.axes[axis] - frames)
    one, *others = (scan.read({**place, axis: time}) for time in range(first, first + frames))
    return cast(Shots, one.pooled(others))
