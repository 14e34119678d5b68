"""Pair a raw file's lines with the readouts of its Pulseq sequence, and believe the sequence."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.corrections.lengths import joined
from unfoldr.io.raw.lines import (
    COUNTERS,
    PLAIN,
    PROBED_IMAGES,
    Fetch,
    Lines,
    Role,
    grouped,
    having,
    kept_samples,
    numbered,
    ranks,
    some_images,
    unsupported,
)
from unfoldr.io.raw.pulseq.playback import Floats
from unfoldr.io.raw.pulseq.sequence import PulseSequence
from unfoldr.io.raw.readouts import EchoTrain, Encoding, Readouts
from unfoldr.mri.noncartesian.units import GivenTrajectory

_ON_GRID = 0.05
"""How many steps a sample may lie from its place on a Cartesian grid."""


def follow_sequence(readouts: Readouts) -> Readouts:
    """Pair the lines with a sequence that the user gave. A given matrix asks for a trajectory."""
    if not isinstance(sequence := readouts.choices.trajectory, PulseSequence):
        return readouts
    return paired(readouts, sequence, cartesian=readouts.choices.matrix is None)


def paired(readouts: Readouts, sequence: PulseSequence, cartesian: bool) -> Readouts:
    """The lines with the sequence's counters, and a shot for each line of the image.

    If they may be `cartesian` and are, they get their places on the grid, and no trajectory.
    """
    table, fetch, planned, others = _matched(readouts, sequence.lines)
    followed = having(table, Role.ENCODED) | having(planned, Role.POLARITY)
    table["role"] = np.where(followed, planned["role"], table["role"])
    table["dwell"], table["directions"], table["kz"] = planned["dwell"], 0, 0
    for counter in (*COUNTERS, "average"):
        table[counter] = numbered(planned[counter], table[counter])
    used = having(table, Role.ENCODED)
    lines, rows = table[used], planned["address"][used]
    lines["ky"] = sequence.paths[rows]
    _count_repetitions(lines)

    k, (width, height, slab) = sequence.k[rows], sequence.fov or (0.0, 0.0, 0.0)
    z = Encoding(1, 1, slab, slab)
    if sequence.stacked:
        if not (partitions := _axis(k[:, 0, 2], slab)):
            raise UnfoldrError(
                "The sequence's partitions are unevenly spaced, so its trajectory is true 3-D.",
                "Give that trajectory as an array of (shot, sample, 3).",
            )
        z, lines["kz"] = partitions
    along = sequence.points.shape[-1]
    grid, epi = _gridded(lines, k, width, height) if cartesian and along == 2 else None, None
    if sequence.echo_spacing:
        grid, epi = _echo_planar(lines, k, sequence)
        table["reversed"], table["tuned"] = planned["reversed"], 0
    if grid:
        _check_centre(lines, fetch, (grid[1], z))

    # An image's echo time is that of its shot nearest to k = 0.
    radii = np.linalg.norm(k[..., :along], axis=-1).min(1)
    central = [rows[at[radii[at].argmin()]] for at in grouped(lines, "echo").values()]
    settings = {**sequence.settings, "TE": tuple(sequence.echo_times[central].round(4).tolist())}
    settings |= {name: v for name, v in readouts.header.sequence.items() if name == "field"}
    x, y = grid or (Encoding(0, 0), Encoding(0, 0))
    shots = sequence.points[rows[having(lines, Role.IMAGE)]]
    trajectory = None if grid else GivenTrajectory(shots, sequence.in_cycles, fov=sequence.fov)
    table[used] = lines
    return Readouts(
        np.concatenate([table, others]),
        fetch,
        (x, y, z),
        replace(readouts.header, sequence=settings),
        choices=replace(readouts.choices, trajectory=trajectory),
        paired=True,
        epi=epi,
    )


def _matched(readouts: Readouts, planned: Lines) -> tuple[Lines, Fetch, Lines, Lines]:
    """A line for each planned readout, how to read it, that readout, and the other lines.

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
            return *whole, wanted, readouts.lines[~ours]
    sizes = [
        f"{len(each)} readouts of {' or '.join(map(str, np.unique(each['samples'])[-3:]))} samples"
        for each in (planned, readouts.lines)
    ]
    raise UnfoldrError(
        f"The sequence has {sizes[0]}, and does not fit the scan's {sizes[1]}.",
        "Give the .seq file that this scan was acquired with.",
    )


def _selections(lines: Lines) -> list[NDArray[np.bool_]]:
    return [np.ones(len(lines), bool), ~having(lines, Role.NOISE), having(lines, Role.ENCODED)]


def _check_centre(lines: Lines, fetch: Fetch, axes: Sequence[Encoding]) -> None:
    """Refuse Cartesian counters from elsewhere unless the samples peak where those put k = 0."""
    y, z = axes
    image, wrong = lines[having(lines, Role.IMAGE)], []
    for own in some_images(image, PROBED_IMAGES):
        own = own[own["kz"] == own["kz"][abs(own["kz"] - z.centre).argmin()]]
        heights = np.linalg.norm(list(kept_samples(own, fetch)), axis=1)
        peaks, line = heights.max(1), heights.max(1).argmax()
        if peaks[line] <= PLAIN * np.median(heights):
            continue  # Noise has no centre.
        sample = (heights[line, ::-1] if own["reversed"][line] else heights[line]).argmax()
        out = abs(own["ky"] - y.centre) / y.encoded
        off = max(out[line], abs(sample - own["centre"][line]) / heights.shape[1])
        level = (out > 0.25).any() and np.median(peaks[out > 0.25]) > 0.5 * peaks[line]
        wrong.append(off > 0.15 or level)
    if 2 * sum(wrong) > len(wrong):
        raise UnfoldrError(
            "The trajectory does not explain the samples: they do not peak where it has k = 0.",
            "Give the .seq file that this scan was acquired with.",
        )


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


def _echo_planar(
    lines: Lines, k: Floats, sequence: PulseSequence
) -> tuple[list[Encoding], EchoTrain]:
    """Likewise for an echo train, whose samples need not be evenly spaced."""
    width, height, _ = sequence.fov or (0.0, 0.0, 0.0)
    kx, image = k[..., 0], having(lines, Role.IMAGE)
    step, backward = 1000 / width if width else abs(np.diff(kx)).max(), kx[:, -1] < kx[:, 0]
    sides = [kx[image & side] / step for side in (~backward, backward) if (image & side).any()]
    phase = _axis(k[:, k.shape[1] // 2, 1], height)
    if not phase or max(np.ptp(side, axis=0).max() for side in sides) > 10 * _ON_GRID:
        raise unsupported("EPI (with lines that are off one grid)")
    y, lines["ky"] = phase
    forth = sides[0].mean(0) * (-1 if backward[image].all() else 1)
    size, view = 2 * int(np.ceil(abs(forth).max() - 0.25)), round(1000 / float(step), 2)
    lines["reversed"] = backward
    lines["centre"] = np.where(backward[:, None], abs(kx[:, ::-1]), abs(kx)).argmin(1)
    wider = max(int(1 / abs(np.diff(forth)).max() + _ON_GRID), 1)  # The readout's oversampling.
    back = wider * sides[-1].mean(0) if backward[image].any() else None
    reference_step = wider * abs(np.diff(kx[image.argmin()])).max() / step
    train = EchoTrain(wider * forth, back, sequence.echo_spacing, reference_step)
    return [Encoding(wider * size, size, wider * view, view), y], train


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
