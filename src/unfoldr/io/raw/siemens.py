"""What Siemens' conventions mean for an image, in their own files and in converted ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_B_OFFSET = 16384
TICK_MS = 2.5
"""The unit of the time stamps."""


def flips(three_d: bool) -> tuple[int, int, int]:
    """-1 for each of an image's x, y and z that runs against the direction in the headers.

    Siemens' samples have the opposite sign of k, so their inverse transform runs against each
    encoded direction. Converters to ISMRMRD copy both the samples and the directions unchanged.
    """
    return -1, -1, -1 if three_d else 1


def diffusion_of(parameters: NDArray[Any]) -> NDArray[np.float64]:
    """``(line, 4)``: the b-value and its direction in LPS, from each line's ICE parameters.

    The first six are the b-matrix (xx, yy, zz, xy, xz, yz), whose diagonal has the gradient's
    signs, and the seventh is the nominal b-value. All is zero if they hold something else.
    """
    distinct, which = np.unique(parameters[:, :7].astype(float), axis=0, return_inverse=True)
    values = distinct - _B_OFFSET
    matrices = values[:, [0, 3, 4, 3, 1, 5, 4, 5, 2]].reshape(-1, 3, 3)
    matrices[:, range(3), range(3)] = abs(values[:, :3])
    b, nominal = abs(values[:, :3]).sum(1), values[:, 6]
    directions = np.linalg.eigh(matrices)[1][..., -1]
    directions *= np.where((directions * values[:, :3]).sum(1) < 0, -1, 1)[:, None]
    # The imaging gradients add a little to the nominal value.
    held = (nominal > 0) & (abs(b - nominal) < 50 + 0.1 * nominal)
    return np.asarray((np.column_stack([b, directions]) * held[:, None])[which.ravel()])
