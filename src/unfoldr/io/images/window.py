"""The range of magnitudes that a viewer shows at first."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_SAMPLES = 2**22


def white_level(pixels: NDArray[Any]) -> float:
    """The magnitude that is shown as white, so that the tissue fills the greys.

    It lies a quarter above the 90th percentile of the object, which is what is brighter than the
    mean. Fat under a surface coil then clips, and an evenly bright object does not. It stays
    between a third of the 99.9th percentile and that percentile, for objects that are small.
    """
    # An odd stride does not keep to a few columns of the usual, even matrices.
    magnitudes = abs(pixels.flat[:: pixels.size // _MOST_SAMPLES | 1]).astype(float)
    top = float(np.quantile(magnitudes, 0.999)) or float(magnitudes.max()) or 1.0
    tissue = magnitudes[magnitudes > magnitudes.mean()]
    return float(np.clip(1.25 * np.quantile(tissue, 0.9), top / 3, top)) if tissue.size else top
