"""From a table of readouts along a trajectory to a scan."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unfoldr.core.fourier import central
from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.layout import Layout
from unfoldr.io.raw.lines import COUNTERS, Lines, Samples, commonest, grouped, ranks
from unfoldr.io.raw.readouts import Encoding, Readouts
from unfoldr.mri.data.geometry import Geometry
from unfoldr.mri.data.scan import Position, Scan, check_size
from unfoldr.mri.noncartesian.designs import spokes
from unfoldr.mri.noncartesian.scans import ShotReader, shot_scan, stacked
from unfoldr.mri.noncartesian.units import FLAT, GivenTrajectory

_Shots = tuple[Samples, NDArray[np.float32]]


def trajectory_scan(readouts: Readouts, layout: Layout) -> Scan:
    """Each readout is a shot. Averages and segments are further shots of the same image."""
    image, axes, choices, fetch = layout.image, layout.axes, readouts.choices, readouts.fetch
    coils, length = int(image["coils"][0]), int(image["samples"][0])
    given = _stored(readouts, image) if choices.trajectory is None else choices.trajectory
    along = 2 if isinstance(given, str) else given.points.shape[-1]
    if along == 3:  # Both counters may number a volume's shots.
        (image := image.copy())["kz"] = 0
    planes = grouped(image, *COUNTERS, "kz")
    shots = max(map(len, planes.values()))
    trajectory, rows = _trajectory(readouts, given, image, shots)
    if choices.trajectory is not None and not trajectory.fov and readouts.trusted:
        trajectory = _in_view(trajectory, readouts, image)
    first, depth, kept, thickness = _partitions(image, readouts.encodings[2], readouts.trusted)
    check_size(coils, (1, 1), depth * math.prod(axes.values()))

    def read(position: Position) -> _Shots:
        own = planes.get((*layout.key(position), first + position.get("kz", 0)), rows[:0])
        samples = np.zeros((coils, shots, length), np.complex64)
        points = np.zeros((shots, length, along), np.float32)
        for shot, (line, stored) in enumerate(zip(image[own], fetch(image[own]), strict=True)):
            part = slice(line["discard"][0], length - line["discard"][1])
            samples[:, shot, part] = stored[:, part]
        points[: len(own)] = trajectory.points[rows[own]]
        return samples, points

    # A trajectory from elsewhere may swap and invert the gradients.
    geometry = layout.header.geometry if choices.trajectory is None else Geometry()
    reader: ShotReader = read
    if depth > 1:
        slices, start = stacked(read, depth), central(depth, kept).start

        def reader(position: Position) -> _Shots:
            slab, at = divmod(position["slice"], kept)
            return slices({**position, "slice": slab * depth + start + at})

        axes["slice"] = axes.get("slice", 1) * kept
        geometry = _partitioned(geometry, kept, thickness)
        fov = trajectory.fov and (*trajectory.fov[:2], thickness or 1.0)
        trajectory = replace(trajectory, fov=fov)
    header = replace(layout.header, geometry=geometry)
    header = header if readouts.trusted else replace(header, sequence={})
    return shot_scan(reader, axes, trajectory, choices.matrix, header, layout.noise)


def _partitions(image: Lines, z: Encoding, trusted: bool) -> tuple[int, int, int, float]:
    """A stack's first counter, its transform's length, the slices shown and their thickness."""
    low, span = int(image["kz"].min()), int(np.ptp(image["kz"])) + 1
    if span == 1:
        return low, 1, 1, 0.0
    z = z if trusted else Encoding(span, span)
    depth = max(z.grid, z.encoded, span)
    starts = (centre - depth // 2 for centre in (commonest(image["kz_centre"]), z.centre))
    first = next((at for at in starts if low + span - depth <= at <= low), low)
    kept = round(depth * z.kept / z.grid) if min(z.grid, z.kept) > 1 else depth
    return first, depth, kept, z.encoded_fov / depth if z.has_fov else 0.0


def _trajectory(
    readouts: Readouts, given: GivenTrajectory | str, image: Lines, shots: int
) -> tuple[GivenTrajectory, NDArray[np.intp]]:
    """A table of shots, and the row of each line of the `image`."""
    length, count = int(image["samples"][0]), len(image)
    if isinstance(given, str):
        # The golden angle goes on turning from frame to frame.
        rows = ranks(image, *(("set", "echo", "slice") if given == "golden" else COUNTERS), "kz")
        return GivenTrajectory(spokes(given, int(rows.max()) + 1, length, 1)), rows
    table = given.points.reshape(-1, *given.points.shape[-2:])
    everything = np.sort(readouts.lines["address"])
    ways = {
        len(everything): np.searchsorted(everything, image["address"]),
        shots: ranks(image, *COUNTERS, "kz"),
        int((running := ranks(image, "set", "echo", "slice", "kz")).max()) + 1: running,
        count: np.arange(count),
    }
    if table.shape[1] != length or len(table) not in ways:
        raise UnfoldrError(
            f"The trajectory is {given.points.shape}, as ([time,] shot, sample, axis), and does "
            f"not fit readouts of {(count, length)}, of which an image has {shots}.",
            "Give this scan's trajectory.",
        )
    return replace(given, points=table), ways[len(table)]


def _stored(readouts: Readouts, image: Lines) -> GivenTrajectory:
    """The readouts' own points. Within ±0.5, ±π or ±N/2, they span the encoded matrix."""
    stored = [np.asarray(each) for each in readouts.points(image)] if readouts.points else []
    if len({each.shape for each in stored}) != 1 or stored[0].shape[1] < 2:
        raise UnfoldrError(
            f"This is non-Cartesian ({readouts.curved}) data, and the file has no trajectory.",
            "Give it with --trajectory: a file, or radial180, radial360 or golden.",
        )
    points = np.stack(stored)
    # A third column is kz, which a stack also counts; or a positive density weight.
    kz, partitions = points[..., 2:3], np.ptp(image["kz"]) > 0
    moves = kz.size and np.ptp(kz, 1 if partitions else None).max() > FLAT * abs(points).max()
    points = points[..., 2 if moves and kz.min() < 0 else 1 :: -1]
    (x, y, z), reach = readouts.encodings, abs(points).max()
    if not (x.has_fov and y.has_fov) or not np.isfinite(reach):
        return replace(GivenTrajectory.of(points), in_cycles=False)
    axes = _image_axes(readouts, points.shape[-1])
    # Some writers give the number of shots as the encoded rows or partitions.
    shots = [np.ptp(image[counter]) + 1 for counter in ("kz", "ky", "ky")[-len(axes) :]]
    spans = np.array([axis.encoded / axis.encoded_fov for axis in axes])
    own = (spans[-1] < 1.5 * spans) & (spans < 2 * spans[-1])
    spans = np.where(own & np.not_equal(shots, [a.encoded for a in axes]), spans, spans[-1])
    if reach <= 1.01 * np.pi:
        per_mm = spans / _width(reach)
    else:  # In cycles of the image's view, or of an oversampled one.
        wider = x.encoded_fov / x.shown_fov if reach > 0.75 * x.encoded / 2 else 1
        per_mm = 1 / wider / np.array([axis.shown_fov for axis in axes])
    return _in_cycles(points, per_mm, axes, z.shown_fov)


def _image_axes(readouts: Readouts, count: int) -> list[Encoding]:
    """([z,] y, x). A volume whose header is that of one slice is as deep as it is wide."""
    x, y, z = readouts.encodings
    return [z if z.has_fov and z.shown > 1 else x, y, x][-count:]


def _in_view(given: GivenTrajectory, readouts: Readouts, image: Lines) -> GivenTrajectory:
    """The user's trajectory in the header's field of view, if it spans the header's matrix."""
    (x, y, z), matrix = readouts.encodings, readouts.choices.matrix
    reach, axes = float(abs(given.points).max()), _image_axes(readouts, given.points.shape[-1])
    if not (x.has_fov and y.has_fov and min(x.encoded, x.shown, y.shown, reach)):
        return given
    if reach <= 1.01 * np.pi and matrix:  # It then spans that matrix, of the header's pixels.
        side = x.pixel * matrix
        return replace(given, fov=(side, side, side if len(axes) == 3 else z.shown_fov or 1.0))
    if y.shown == y.encoded == np.ptp(image["ky"]) + 1:  # These rows are the number of shots.
        axes = [x] * len(axes)
    if reach <= 1.01 * np.pi:
        # Some headers count the readout's oversampling in the matrix, and not in the view.
        span = min(x.encoded, x.grid) / x.encoded_fov
        fitted = _in_cycles(given.points, span / _width(reach), axes, z.shown_fov)
        return fitted if np.median(abs(np.diff(fitted.points, axis=-2)).max(-1)) < 1.1 else given
    for unit in (x.shown_fov, x.encoded_fov, 1000):  # Cycles of either view, or of a metre.
        if 0.85 < 2 * reach * x.pixel / unit < 1.15:
            return _in_cycles(given.points, 1 / unit, axes, z.shown_fov)
    return given


def _width(reach: float) -> float:
    """The width of k-space in units that run to ±0.5, ±1 or ±π."""
    return 1 if reach <= 0.505 else 2 if reach <= 1.01 else 2 * np.pi


def _in_cycles(
    points: NDArray[np.float32], per_mm: ArrayLike, axes: list[Encoding], thickness: float
) -> GivenTrajectory:
    """In the matrix and view of `axes`. A unit of the `points` is `per_mm` cycles a millimetre."""
    views = [axis.shown_fov for axis in axes]
    x, y, z, *_ = *views[::-1], thickness or 1.0
    cycles = (points * np.multiply(per_mm, views)).astype(np.float32)
    return GivenTrajectory(cycles, True, tuple(axis.shown for axis in axes), (x, y, z))


def _partitioned(geometry: Geometry, depth: int, thickness: float) -> Geometry:
    """From the geometry of slabs to that of their `depth` slices of this `thickness`."""
    if geometry.centres is None or geometry.directions is None or not thickness:
        return Geometry(geometry.spacing)
    offsets = (np.arange(depth) - depth // 2)[:, None] * thickness
    centres = geometry.centres[:, None] + offsets * geometry.directions[:, None, 2]
    return Geometry(geometry.spacing, centres.reshape(-1, 3), geometry.directions.repeat(depth, 0))
