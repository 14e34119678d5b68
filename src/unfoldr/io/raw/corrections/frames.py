"""The frames of a series: their times, and view sharing where a short heartbeat cut one off."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.raw.lines import PROBED_LINES, Fetch, Lines, Role, grouped, kept_samples
from unfoldr.io.raw.readouts import Readouts

_LONGEST_BEAT_MS = 10_000


def time_frames(readouts: Readouts) -> Readouts:
    """With the frames' trigger times and the series' time steps, as the lines' stamps give them."""
    image = readouts.of_role(Role.IMAGE)

    def medians(axis: str, stamp: str) -> NDArray[np.float64]:
        return np.array(
            [np.median(image[stamp][at]) for at in grouped(image, axis).values()], float
        )

    triggers = medians("time", "trigger")
    gated = (
        (np.diff(triggers) > 0).all() and triggers.max() < _LONGEST_BEAT_MS and len(triggers) > 1
    )
    times = {axis: medians(axis, "clock") for axis in ("time", "repetition")}
    times |= {"time": triggers} if gated else {}
    steps = {axis: float(np.median(np.diff(at))) for axis, at in times.items() if len(at) > 1}
    header = replace(
        readouts.header,
        trigger_times=tuple(triggers.tolist()) if gated else (),
        time_steps={axis: step for axis, step in steps.items() if 0 < step < np.inf},
    )
    return replace(readouts, header=header)


def share_views(readouts: Readouts) -> Readouts:
    """Give each incomplete frame copies of its neighbours' lines, for those that it lacks.

    A frame is incomplete if it has fewer lines than most, and is either a part of its neighbour's
    pattern or far sparser. Frames that are each undersampled in their own way are left alone.
    """
    image, fetch = readouts.of_role(Role.IMAGE), readouts.fetch
    if not readouts.cartesian or len(times := np.unique(image["time"])) < 3:
        return readouts
    borrowed = []
    for indices in grouped(image, "set", "repetition", "echo", "slice").values():
        series = image[indices]
        runs = grouped(series, "time")
        frames = [series[runs.get((time,), [])] for time in times.tolist()]
        counts = np.array([len(np.unique(_places(frame))) for frame in frames])
        usual = np.sort(counts)[len(counts) // 2]
        whole = np.flatnonzero(counts >= usual)
        for at in np.flatnonzero(counts < usual).tolist():
            own, pattern = _places(frames[at]), _places(frames[whole[abs(whole - at).argmin()]])
            if np.isin(own, pattern).all() or counts[at] < 0.75 * usual:
                copies = _nearest_lines(frames, at, np.setdiff1d(pattern, own), fetch)
                copies["time"], copies["role"] = times[at], Role.IMAGE
                borrowed.append(copies)
    if not borrowed:
        return readouts
    note = f"{len(borrowed)} incomplete frames were filled with lines of the frames beside them."
    return replace(readouts, lines=np.concatenate([readouts.lines, *borrowed])).noted(note)


def _places(lines: Lines) -> NDArray[np.int64]:
    return np.asarray(lines["kz"].astype(np.int64) * 2**32 + lines["ky"])


def _nearest_lines(frames: list[Lines], at: int, lacking: NDArray[Any], fetch: Fetch) -> Lines:
    """Each lacking line from the nearest frame that has it, or from both if two are as near."""
    count = len(frames)
    cyclic = _closes_the_cycle(frames, fetch)
    found = []
    for distance in range(1, count):
        sides = {side % count if cyclic else side for side in (at - distance, at + distance)}
        near = np.concatenate(
            [frames[0][:0], *(frames[n] for n in sorted(sides) if 0 <= n < count)]
        )
        found.append(near[np.isin(_places(near), lacking)])
        if not len(lacking := np.setdiff1d(lacking, _places(near))):
            break
    return np.concatenate(found)


def _closes_the_cycle(frames: list[Lines], fetch: Fetch) -> bool:
    """Whether the first frame follows the last, as the lines that the last one has may show."""
    trio = frames[-2], frames[-1], frames[0]
    common = reduce(np.intersect1d, map(_places, trio))
    common = common[max(len(common) - PROBED_LINES, 0) // 2 :][:PROBED_LINES]
    errors = np.zeros(2)
    for place in common:
        lines = np.concatenate([frame[_places(frame) == place][:1] for frame in trio])
        if not np.ptp(lines["samples"]):
            before, last, first = kept_samples(lines, fetch)
            errors += [
                np.linalg.norm(last - guess) ** 2 for guess in ((before + first) / 2, before)
            ]
    return bool(errors[0] < errors[1])
