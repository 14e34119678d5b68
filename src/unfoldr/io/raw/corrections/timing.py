"""When the samples were taken, which a field map needs to know."""

from dataclasses import replace

import numpy as np

from unfoldr.io.raw.corrections.trains import shots_of
from unfoldr.io.raw.lines import COUNTERS, Lines, Role, grouped
from unfoldr.io.raw.readouts import Readouts
from unfoldr.mri.data.header import Row, Timing


def time_samples(readouts: Readouts) -> Readouts:
    """With `Header.timing`. The protocol of a Pulseq scan does not know its dwell time."""
    image, (x, y, _), train = readouts.of_role(Role.IMAGE), readouts.encodings, readouts.epi
    dwell = float(image["dwell"][0]) if readouts.trusted and 0 < image["dwell"][0] < 1e4 else 0.0
    timing = Timing(dwell)
    if readouts.cartesian:
        # Resampled ramps have left the mean time of one of their original steps.
        steps = x.encoded if not train or train.kx is None else 2 * float(abs(train.kx).max())
        rows = []
        for echo in grouped(image, "echo").values():
            first = next(iter(grouped(image[echo], *COUNTERS, "average", "kz").values()))
            rows.append(_rows(image[echo[first if train else first[:1]]], y.centre))
        timing = Timing(dwell, steps * x.grid / x.encoded, train.spacing if train else 0, (*rows,))
    return replace(readouts, header=replace(readouts.header, timing=timing))


def _rows(lines: Lines, centre: int) -> tuple[Row, ...]:
    """Interleaved shots count as shifted in time, so that it runs evenly along ky.

    Most sequences do shift them. In the others, the phase that each shot was given makes up for it.
    """
    ky, echoes, shots = lines["ky"] - centre, np.zeros(len(lines)), shots_of(lines["ky"])
    trains = [np.flatnonzero(shots == shot) for shot in np.unique(shots)]
    steps = [np.median(np.diff(ky[at])) if len(at) > 1 else 0 for at in trains]
    for at, step in zip(trains, steps, strict=True):
        starts = [ky[other[0]] for other, its in zip(trains, steps, strict=True) if its == step]
        echoes[at] = np.arange(len(at)) + (max((ky[at[0]] - starts) / step) if step else 0)
    ways = np.where(lines["turned"], -1, 1)
    return tuple(sorted(map(Row, ky.tolist(), echoes.tolist(), ways.tolist())))
