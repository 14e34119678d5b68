"""From the readouts of any vendor and any sampling to a scan."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from unfoldr.io.raw.bands import multiband_scan
from unfoldr.io.raw.corrections import CORRECTIONS
from unfoldr.io.raw.layout import Layout
from unfoldr.io.raw.readouts import Readouts
from unfoldr.io.raw.sorting import cartesian_scan
from unfoldr.io.reading import Choices
from unfoldr.mri.data.scan import Scan


def assemble(
    readouts: Readouts,
    resources: ExitStack,
    choices: Choices,
    only: Mapping[str, int] | None = None,
) -> Scan:
    """Correct the readouts and sort them. Segments and averages merge; other counters become axes.

    Args:
        readouts: What a reader found.
        resources: Holds the temporary files of a 3-D scan.
        choices: The user's trajectory and matrix.
        only: The counters of the images that are wanted, if not all. The other lines still
            calibrate them, and complete them.
    """
    readouts = replace(readouts, choices=choices)
    for correction in CORRECTIONS:
        readouts = correction(readouts)
    if readouts.bands > 1:
        return multiband_scan(readouts, only or {}, resources)
    layout = Layout.of(readouts, only or {})
    if readouts.cartesian:
        return cartesian_scan(readouts, layout, resources)
    from unfoldr.io.raw.shots import trajectory_scan  # A Cartesian file need not wait for it.

    in_turn = np.arange(len(layout.image))
    return replace(trajectory_scan(readouts, layout), acquired=lambda _: (in_turn, in_turn))
