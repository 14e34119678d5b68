"""Where the voxels of an image lie in the patient."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float64]


@dataclass(frozen=True)
class Geometry:
    """Voxel size and placement in millimetres, as far as a file tells them.

    Positions and directions are in the patient's left, posterior, superior (LPS) frame.

    Attributes:
        spacing: The voxel's size along x (readout), y (phase) and z (the slice's thickness).
        centres: ``(slice, 3)``: where each slice has its voxel ``(ny // 2, nx // 2)``.
        directions: ``(slice, 3, 3)``: each slice's unit vectors along x, y and z, as rows.
    """

    spacing: tuple[float, float, float] | None = None
    centres: Vectors | None = None
    directions: Vectors | None = None

    @property
    def placed(self) -> bool:
        return self.centres is not None

    @property
    def summary(self) -> str:
        """How much is known."""
        if self.placed:
            return "from the scanner"
        return "unknown position and orientation" if self.spacing else "unknown"
