"""From a table of readouts along a trajectory to a scan."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import (
    COUNTERS,
    Lines,
    Readouts,
    Role,
    commonest,
    grouped,
    having,
    noise_covariance,
)
from unfoldr.io.reading import Choices
from unfoldr.mri.data.geometry import Geometry
from unfoldr.mri.data.scan import Position, Scan, check_size
from unfoldr.mri.noncartesian.designs import spokes
from unfoldr.mri.noncartesian.scans import shot_scan, stacked
from unfoldr.mri.noncartesian.units import Trajectory, planar

Placer = Callable[[Lines], tuple[NDArray[np.int32], Geometry]]
"""Gives the slice counters of image lines in anatomical order, and their geometry."""


def raw_shots(readouts: Readouts, image: Lines, choices: Choices, place: Placer) -> Scan:
    """Each readout is a shot. Averages and segments are further shots of the same picture."""
    lines, fetch, z = readouts.lines, readouts.fetch, readouts.encodings[2]
    image = image[image["samples"] == commonest(image["samples"])]
    coils, length = int(image["coils"][0]), int(image["samples"][0])
    planes = grouped(image, *COUNTERS, "kz")
    shots = max(map(len, planes.values()))
    trajectory, rows = _trajectory(readouts, image, choices, shots)
    values = {counter: np.unique(image[counter]) for counter in COUNTERS}
    values["slice"], geometry = place(image)
    axes = {counter: len(found) for counter, found in values.items() if len(found) > 1}
    depth = max(z.encoded, int(np.ptp(image["kz"])) + 1) if np.ptp(image["kz"]) else 1
    check_size(coils, (1, 1), depth * int(np.prod(list(axes.values()))))
    first = (
        z.centre - depth // 2
        if z.holds(image["kz"]).all() and depth > 1
        else int(image["kz"].min())
    )

    def read(position: Position) -> tuple[Tensor, Tensor]:
        key = (int(values[counter][position.get(counter, 0)]) for counter in COUNTERS)
        own = planes.get((*key, first + position.get("kz", 0)), rows[:0])
        samples, points = (
            np.zeros((coils, shots, length), np.complex64),
            np.zeros((shots, length, 2), np.float32),
        )
        for shot, (line, stored) in enumerate(zip(image[own], fetch(image[own]), strict=True)):
            kept = slice(line["discard"][0], length - line["discard"][1])
            samples[:, shot, kept] = stored[:, kept]
        points[: len(own)] = trajectory.points[rows[own]]
        return torch.from_numpy(samples), torch.from_numpy(points)

    noise = lines[having(lines, Role.NOISE) & (lines["coils"] == coils)]
    covariance = noise_covariance(noise, fetch, float(image["dwell"][0]))
    # A trajectory from elsewhere may swap and invert the gradients.
    geometry = geometry if choices.trajectory is None else Geometry()
    if depth > 1:
        axes["slice"], geometry = (
            axes.get("slice", 1) * depth,
            _partitioned(geometry, depth, z.encoded_fov),
        )
        trajectory = replace(
            trajectory,
            fov=trajectory.fov and (*trajectory.fov[:2], (z.encoded_fov or depth) / depth),
        )
    header = replace(readouts.header, geometry=geometry)
    return shot_scan(
        stacked(read, depth) if depth > 1 else read,
        axes,
        trajectory,
        choices.matrix,
        header,
        covariance,
    )


def _trajectory(
    readouts: Readouts, image: Lines, choices: Choices, shots: int
) -> tuple[Trajectory, NDArray[np.intp]]:
    """A table of shots, and the row of each line of the `image`."""
    given, length, count = choices.trajectory, int(image["samples"][0]), len(image)
    if given is None:
        return _stored(readouts, image), np.arange(count)
    if isinstance(given, str):
        # The golden angle goes on turning from frame to frame.
        rows = _ranks(image, *(("set", "echo", "slice") if given == "golden" else COUNTERS), "kz")
        return Trajectory(spokes(given, int(rows.max()) + 1, length, 1).numpy()), rows
    table = given.points.reshape(-1, *given.points.shape[-2:])
    everything = np.sort(readouts.lines["address"])
    ways = {
        len(everything): np.searchsorted(everything, image["address"]),
        shots: _ranks(image, *COUNTERS, "kz"),
        int((running := _ranks(image, "set", "echo", "slice", "kz")).max()) + 1: running,
        count: np.arange(count),
    }
    if table.shape[1] != length or len(table) not in ways:
        raise UnfoldrError(
            f"The trajectory is {given.points.shape}, as ([time,] shot, sample, 2), and does not "
            f"fit readouts of {(count, length)}, of which a picture has {shots}.",
            "Give this scan's trajectory.",
        )
    return replace(given, points=table), ways[len(table)]


def _ranks(lines: Lines, *fields: str) -> NDArray[np.intp]:
    """Each line's place in the order of acquisition, among those with the same `fields`."""
    ranks = np.zeros(len(lines), np.intp)
    for members in grouped(lines, *fields).values():
        ranks[members] = np.arange(len(members))
    return ranks


def _stored(readouts: Readouts, image: Lines) -> Trajectory:
    """The readouts' own points. Within ±0.5, ±π or ±N/2, they span the encoded matrix."""
    x, y, z = readouts.encodings
    stored = [np.asarray(each) for each in readouts.points(image)] if readouts.points else []
    if len({each.shape for each in stored}) != 1 or stored[0].shape[1] < 2:
        raise UnfoldrError(
            f"This is non-Cartesian ({readouts.curved}) data, and the file has no trajectory.",
            "Give it with --trajectory: a file, or radial180, radial360 or golden.",
        )
    points = np.stack(stored)
    # A third column is kz, which a stack keeps along each shot; or a positive density weight.
    if points.shape[2] > 2 and points[..., 2].min() < 0:
        planar(np.moveaxis(points - points[:, :1] * (np.arange(points.shape[2]) == 2), -1, 0))
    points, reach = points[..., 1::-1], abs(points[..., :2]).max()
    if not (x.has_fov and y.has_fov) or not np.isfinite(reach):
        return Trajectory.of(points[..., 1] + 1j * points[..., 0])
    # Some writers give the number of shots as the encoded rows.
    square = (
        not 0.5 < (y.encoded_fov / y.encoded) / (x.encoded_fov / x.encoded) < 1.5
        or y.encoded == np.ptp(image["ky"]) + 1
    )
    spans = np.array([axis.encoded / axis.encoded_fov for axis in (x if square else y, x)])
    views = np.array([y.shown_fov, x.shown_fov])
    if reach <= 1.01 * np.pi:
        scale = spans * views / (1 if reach <= 0.505 else 2 if reach <= 1.01 else 2 * np.pi)
    else:  # In cycles of the picture's view, or of an oversampled one.
        scale = np.ones(2) / (x.encoded_fov / x.shown_fov if reach > 0.75 * x.encoded / 2 else 1)
    fov = x.shown_fov, y.shown_fov, z.shown_fov or 1.0
    return Trajectory((points * scale).astype(np.float32), True, (y.shown, x.shown), fov)


def _partitioned(geometry: Geometry, depth: int, thickness: float) -> Geometry:
    """From the geometry of slabs to that of their slices."""
    if geometry.centres is None or geometry.directions is None or not thickness:
        return Geometry(geometry.spacing)
    offsets = (np.arange(depth) - depth // 2)[:, None] * thickness / depth
    centres = geometry.centres[:, None] + offsets * geometry.directions[:, None, 2]
    return Geometry(geometry.spacing, centres.reshape(-1, 3), geometry.directions.repeat(depth, 0))
