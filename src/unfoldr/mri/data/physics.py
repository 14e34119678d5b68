"""What a plane knows of physics beyond the Fourier transform."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from unfoldr.mri.data.sampling import Sampling

if TYPE_CHECKING:
    from unfoldr.mri.encoding import Sampler


class Physics(ABC):
    """An entry of `Plane.effects` that fits any sampling of its plane's view.

    So it still holds when the plane is cropped, thinned or pooled, as calibration does. A plain
    callable is tied to the plane's own mask and matrix.
    """

    @abstractmethod
    def on(self, fourier: "Sampler", sampling: Sampling) -> "Sampler":
        """Its `Effect` around `fourier`, whose samples are those under the mask of `sampling`."""
