"""What Siemens' conventions mean for an image, in their own files and in converted ones."""

import numpy as np
from numpy.typing import NDArray

TICK_MS = 2.5
"""The unit of the time stamps."""


def flips(three_d: bool) -> tuple[int, int, int]:
    """-1 for each of an image's x, y and z that runs against the direction in the headers.

    Siemens' samples have the opposite sign of k, so their inverse transform runs against each
    encoded direction. Converters to ISMRMRD copy both the samples and the directions unchanged.
    """
    return -1, -1, -1 if three_d else 1


def image_directions(gradients: NDArray[np.float32], three_d: bool) -> NDArray[np.float32]:
    """The directions of an image's axes, from the rows (readout, phase, slice) in the headers."""
    return gradients * np.array(flips(three_d), np.float32)[:, None]
