"""Pair a raw file's lines with the readouts of its Pulseq sequence, and believe the sequence."""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import (
    COUNTERS,
    Encoding,
    Fetch,
    Lines,
    Readouts,
    Role,
    grouped,
    having,
    joined,
    numbered,
    ranks,
)
from unfoldr.io.raw.pulseq.playback import Floats
from unfoldr.io.raw.pulseq.sequence import PulseSequence
from unfoldr.io.raw.screening import check_centre
from unfoldr.mri.noncartesian.units import Trajectory

_USED = Role.IMAGE | Role.REFERENCE
_ON_GRID = 0.05
"""How many steps a sample may lie from its place on a Cartesian grid."""


def paired(
    readouts: Readouts, sequence: PulseSequence, cartesian: bool
) -> tuple[Readouts, Trajectory | None]:
    """The lines with the sequence's counters, and a shot for each line of the image.

    If they may be `cartesian` and are, they get their places on the grid, and no trajectory.
    """
    lines, fetch, planned, noise = _matched(readouts, sequence.lines)
    lines["role"] = np.where(having(lines, _USED), planned["role"], lines["role"])
    lines["dwell"], lines["directions"], lines["kz"] = planned["dwell"], 0, 0
    noise = np.concatenate([lines[having(lines, Role.NOISE)], noise])
    skipped = int((lines["role"] == 0).sum())
    used = having(lines, _USED)
    lines, planned = lines[used], planned[used]
    rows = planned["address"]
    for counter in (*COUNTERS, "average"):
        lines[counter] = numbered(planned[counter], lines[counter])
    lines["ky"] = sequence.paths[rows]
    _count_repetitions(lines)

    k, (width, height, slab) = sequence.k[rows], sequence.fov or (0.0, 0.0, 0.0)
    z = Encoding(1, 1, slab, slab)
    if sequence.stacked:
        if not (partitions := _axis(k[:, 0, 2], slab)):
            raise UnfoldrError(
                "The sequence's partitions are unevenly spaced, so its trajectory is true 3-D.",
                "Give a 2-D scan, or a stack with evenly spaced partitions.",
            )
        z, lines["kz"] = partitions
    grid = _gridded(lines, k, width, height) if cartesian else None
    if grid:
        check_centre(lines, fetch, (grid[1], z))

    # An image's echo time is that of its shot nearest to k = 0.
    radii = np.linalg.norm(k[..., :2], axis=-1).min(1)
    central = [rows[at[radii[at].argmin()]] for at in grouped(lines, "echo").values()]
    settings = {**sequence.settings, "TE": tuple(sequence.echo_times[central].round(4).tolist())}
    settings |= {name: v for name, v in readouts.header.sequence.items() if name == "field"}
    notes = [f"{skipped} readouts that are not part of the image were skipped."] * bool(skipped)
    header = replace(readouts.header, sequence=settings, notes=(*readouts.header.notes, *notes))
    x, y = grid or (Encoding(0, 0), Encoding(0, 0))
    shots = sequence.points[rows[having(lines, Role.IMAGE)]]
    return (
        Readouts(np.concatenate([lines, noise]), fetch, (x, y, z), header),
        None if grid else Trajectory(shots, sequence.in_cycles, fov=sequence.fov),
    )


def _matched(readouts: Readouts, planned: Lines) -> tuple[Lines, Fetch, Lines, Lines]:
    """A line for each planned readout, how to read it, that readout, and any other noise lines.

    The scanner may split a readout into segments, run the sequence several times, and add a noise
    scan of its own. A converter may leave out what is no image.
    """
    for ours, theirs in product(_selections(readouts.lines), _selections(planned)):
        lines, wanted = readouts.lines[ours], planned[theirs]
        runs, rest = divmod(int(lines["samples"].sum()), int(wanted["samples"].sum()))
        if rest or not runs:
            continue
        if runs > 1 and len(images := grouped(lines, *COUNTERS, "average")) == runs:
            lines = lines[np.concatenate(list(images.values()))]
        wanted = np.tile(wanted, runs)
        if whole := joined(lines, readouts.fetch, wanted["samples"]):
            noise = readouts.lines[~ours & having(readouts.lines, Role.NOISE)]
            return *whole, wanted, noise[noise["coils"] == lines["coils"][-1]]
    sizes = [
        f"{len(each)} readouts of {' or '.join(map(str, np.unique(each['samples'])[-3:]))} samples"
        for each in (planned, readouts.lines)
    ]
    raise UnfoldrError(
        f"The sequence has {sizes[0]}, and does not fit the scan's {sizes[1]}.",
        "Give the .seq file that this scan was acquired with.",
    )


def _selections(lines: Lines) -> list[NDArray[np.bool_]]:
    return [np.ones(len(lines), bool), ~having(lines, Role.NOISE), having(lines, _USED)]


def _count_repetitions(lines: Lines) -> None:
    """An image whose shots all come again is repeated. Shots that come more often are averaged."""
    repeat = np.zeros(len(lines), int)
    image = np.flatnonzero(having(lines, Role.IMAGE))
    for members in grouped(lines[image], *COUNTERS, "average").values():
        own = lines[image[members]]
        _, path, counts = np.unique(own["ky"], return_inverse=True, return_counts=True)
        rank, each, least = ranks(own, "ky"), counts[path], counts.min()
        # Extra shots that are not shared evenly came first, to reach the steady state.
        repeat[image[members]] = np.where(
            each % least, np.maximum(rank - each + least, 0), rank * least // each
        )
    lines["repetition"] = numbered(lines["repetition"], repeat)


def _gridded(lines: Lines, k: Floats, width: float, height: float) -> list[Encoding] | None:
    """If the shots are lines of a Cartesian grid: its readout and phase axes. Places the lines."""
    backward = k[:, -1, 0] < k[:, 0, 0]
    kx = np.where(backward[:, None], k[:, ::-1, 0], k[..., 0])
    step = float(np.diff(kx).mean())
    if step <= _ON_GRID * abs(k).max() / kx.shape[1]:
        return None
    places = kx / step - np.arange(kx.shape[1])
    starts = (places[:, 0] - places[0, 0]).round().astype(int) + _below(places[0, 0])
    straight = np.ptp(k[..., 1], axis=1).max() / step, np.ptp(places - starts[:, None])
    if max(straight) > _ON_GRID or not (phase := _axis(k[:, 0, 1], height)):
        return None
    x = _encoding(int(starts.min()), int(starts.max()) + kx.shape[1] - 1, step, width)
    y, lines["ky"] = phase
    lines["reversed"], lines["centre"] = backward, -starts
    return [replace(x, centre=0, limits=None), y]


def _axis(k: Floats, view: float) -> tuple[Encoding, NDArray[np.intp]] | None:
    """The axis of a grid that holds these phase encodings, and their counters on it."""
    gaps = np.diff(np.sort(k))
    if not len(gaps := gaps[gaps > 1e-4 * np.ptp(k) + 1e-3]):
        return None
    step = gaps.min()
    rate = step * view / 1000
    if rate > 1.5 and abs(rate - round(rate)) < _ON_GRID:  # Every line has neighbours left out.
        step /= round(rate)
    step = np.ptp(k) / (gaps / step).round().sum()
    places = (k - k.min()) / step
    if abs(places - places.round()).max() > _ON_GRID:
        return None
    first = _below(k.min() / step)
    last, stride = first + round(places.max()), round(gaps.max() / step)
    # Undersampling may leave out the outermost lines of an even matrix.
    half = max(-first, last + 1)
    axis = _encoding(first, last, step, view, 2 * half if stride > 1 else 0)
    return axis, places.round().astype(int) + first + axis.centre


def _below(place: float) -> int:
    """The index of a point. Many sequences straddle k = 0, half a step to each side."""
    return int(np.floor(place + 0.25))


def _encoding(first: int, last: int, step: float, view: float, size: int = 0) -> Encoding:
    """The centred matrix that holds the indices `first` to `last`, cropped to a `view` if given."""
    size = size or max(-2 * first, 2 * last + 2 - (last == -first))
    encoded = round(1000 / float(step), 2)
    shown = min(round(size * view / encoded), size) if view else size
    limits = first + size // 2, last + size // 2
    return Encoding(size, shown, encoded, encoded * shown / size, size // 2, limits)
