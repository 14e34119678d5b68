"""Cartesian lines that were measured more than once, and that sorting will merge."""

from functools import cache

import numpy as np

from unfoldr.io.raw.lines import (
    COUNTERS,
    Key,
    Lines,
    Role,
    Samples,
    count_distinct,
    grouped,
    having,
)
from unfoldr.io.raw.readouts import Readouts
from unfoldr.io.raw.sorting import placed, reference_block, references
from unfoldr.mri.data.averages import drift_corrections


def note_averages(readouts: Readouts) -> Readouts:
    if not readouts.cartesian:
        return readouts
    image = readouts.of_role(Role.IMAGE)
    if duplicates := len(image) - count_distinct(image):
        readouts = readouts.noted(
            f"{duplicates} duplicate lines repeat the counters of others, and were averaged with "
            "them."
        )
    if (averages := len(np.unique(image["average"]))) > 1:
        readouts = readouts.noted(f"Its {averages} averages are brought to one phase, and merged.")
    return readouts


def undo_drift(readouts: Readouts) -> Readouts:
    """Give the averages of each image one phase, as its central partition shows when it is read."""
    table, (_, y, z) = readouts.lines, readouts.encodings
    imaging = having(table, Role.IMAGE)
    if not readouts.cartesian or not np.ptp(table["average"][imaging]):
        return readouts
    images, reference_of = grouped(table, *COUNTERS), references(readouts)

    def central(lines: Lines) -> Lines:
        distances = abs(lines["kz"] - z.centre)
        return lines[lines["kz"] == lines["kz"][distances.argmin()]] if len(lines) else lines

    @cache
    def factors(key: Key) -> dict[Key, complex]:
        lines = central(table[images[key][imaging[images[key]]]])
        averages = {average: lines[at] for average, at in grouped(lines, "average").items()}
        planes = (placed(readouts, at, y.index(at["ky"]), y.encoded)[0] for at in averages.values())
        reference = reference_block(readouts, central(reference_of(key)))
        return dict(zip(averages, drift_corrections(planes, reference), strict=True))

    def aligned(lines: Lines, samples: Samples) -> Samples:
        counters = lines[[*COUNTERS, "average"]].tolist()
        turns = [factors(each[:-1]).get(each[-1:], 1) for each in counters]
        return samples * np.array(turns, np.complex64)[:, None, None]

    return readouts.mapped(aligned, imaging)
