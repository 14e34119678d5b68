"""What Siemens' conventions mean for a picture, in their own files and in converted ones."""

import numpy as np
from numpy.typing import NDArray

TICK_MS = 2.5
"""The unit of the time stamps."""


def picture_directions(gradients: NDArray[np.float32], three_d: bool) -> NDArray[np.float32]:
    """The directions of a picture's axes, from the rows (readout, phase, slice) in the headers.

    Siemens' samples have the opposite sign of k, so their inverse transform runs against each
    encoded direction. Converters to ISMRMRD copy both the samples and the directions unchanged.
    """
    return gradients * np.array([[-1], [-1], [-1 if three_d else 1]], np.float32)
