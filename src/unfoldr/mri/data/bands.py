"""The slices that a multiband scan excites together."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import Array, like


@dataclass(frozen=True, eq=False)
class Bands:
    """A plane's samples are ``Σ phases[b] · kspace[b]``, and its own slice comes first.

    Attributes:
        references: The single-band scans ``(coil, band, ky, kx)``, with no CAIPI shift.
        phases: ``(band, ky)``: the factor that each band has on each line.
        own: The place of its own slice among the bands of the scan.
        polarity: In EPI, 1 or -1 for each line.
    """

    references: NDArray[np.complex64]
    phases: NDArray[np.complex64]
    own: int = 0
    polarity: NDArray[np.float32] | None = None

    def __len__(self) -> int:
        return len(self.phases)

    def summed(self, kspace: Array) -> Array:
        """From the bands' k-space ``(coil, band, ky, kx)`` to what the scan measures of it."""
        return (kspace * like(self.phases[..., None], kspace)).sum(1)

    def shared(self, samples: Array) -> Array:
        """The least k-space of the bands whose sum is `samples`."""
        return samples[:, None] * like(self.phases[..., None].conj() / len(self), samples)
