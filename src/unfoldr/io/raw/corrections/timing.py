"""When the frames of a series were acquired."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.raw.lines import Role, grouped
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
