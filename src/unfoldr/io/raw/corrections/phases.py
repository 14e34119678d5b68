"""The conventions that a line is stored in: its sign, its direction and the centre of its view."""

import numpy as np

from unfoldr.io.raw.lines import Lines, Samples
from unfoldr.io.raw.readouts import Readouts


def undo_chopping(readouts: Readouts) -> Readouts:
    """Negate the odd lines again. Left so, they would move the image by half a view."""
    if not (axes := readouts.chopped):
        return readouts
    odd = np.sum([readouts.lines[name] for name in axes], 0) % 2 == 1
    note = f"Its odd lines along {' and '.join(axes)} were negated, which is undone."
    return readouts.mapped(lambda _, samples: -samples, odd).noted(note)


def turn_reversed(readouts: Readouts) -> Readouts:
    """Turn round the lines that are stored backwards. Their ``centre`` is counted that way."""
    if not readouts.cartesian or not (backward := readouts.lines["reversed"]).any():
        return readouts
    turned = readouts.mapped(lambda _, samples: samples[..., ::-1], backward)
    lines = turned.lines
    lines["discard"][backward] = lines["discard"][backward, ::-1]
    lines["reversed"], lines["turned"] = False, lines["turned"] | backward
    return turned


def move_off_centre(readouts: Readouts) -> Readouts:
    """Bring each line's ``offset`` to the middle of the image, by the shift theorem."""
    _, y, z = readouts.encodings

    def moved(lines: Lines, samples: Samples) -> Samples:
        dx, dy, dz = lines["offset"].T
        kx = np.arange(samples.shape[-1]) - lines["centre"][:, None]
        across = dy * (lines["ky"] - y.centre) + dz * (lines["kz"] - z.centre)
        turns = dx[:, None] * kx + across[:, None]
        return samples * np.exp(2j * np.pi * turns[:, None]).astype(np.complex64)

    off_centre = np.any(readouts.lines["offset"], 1)
    return readouts.mapped(moved, off_centre) if off_centre.any() else readouts
