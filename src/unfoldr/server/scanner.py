"""Images as a scanner's console takes them: 16-bit integers, one partition and one part each.

The first image that is not empty sets its series' scale, so that its peak becomes 2,048, or down to
256 if it is little above its noise. Values clip at 32,767.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.images.mrd import comment, ismrmrd_package

_PHASE_SERIES = 2
_PHASE_STEPS = 2**12  # From −π to π, as Siemens has it.
_LARGEST = 2**15 - 1  # Readers disagree on the sign of the 16th bit.
_PEAKS = 256, 2048  # Consoles store 12 bits by default.
_BACKGROUND = 64


class ScannerImages:
    """Converts the float images of one scan. The first of each series sets the scale for all."""

    def __init__(self) -> None:
        self._scales: dict[int, float] = {}

    def __call__(self, images: Sequence[Any]) -> Iterator[Any]:
        """Each partition's magnitude, and then its phase if it has one."""
        ismrmrd = ismrmrd_package()
        for image in images:
            series = image.image_series_index
            if not self._scales.get(series):
                self._scales[series] = _scale(abs(np.ravel([each.data for each in images])))
            scale = self._scales[series]
            for at, pixels in enumerate(image.data[0]):
                counts = abs(pixels).astype(float) * scale
                white = float(image.meta["WindowWidth"]) * scale
                magnitude = _integers(image, at, counts, white, ismrmrd.IMTYPE_MAGNITUDE)
                magnitude.meta["scale"] = f"{scale:.9g}"
                if counts.max() > _LARGEST:
                    comment(magnitude, "It is far brighter than its series' first, and clips.")
                yield magnitude
                if np.iscomplexobj(pixels):
                    steps = np.rint((np.angle(pixels) / (2 * np.pi) + 0.5) * _PHASE_STEPS)
                    kind = ismrmrd.IMTYPE_PHASE
                    phase = _integers(image, at, steps % _PHASE_STEPS, _PHASE_STEPS, kind)
                    phase.image_series_index = _PHASE_SERIES
                    phase.meta["SeriesDescriptionAdditional"] += " phase"
                    yield phase


def partition(image: Any, at: int, depth: int, thickness: float) -> None:
    """Give an image that has its slab's counter and position those of partition `at`."""
    direction = np.array(image.meta.get("ImageSliceDir", [0] * 3), float)
    image.slice = image.slice * depth + at
    image.position = tuple(image.position + (at - depth // 2) * thickness * direction)


def _scale(magnitudes: NDArray[Any]) -> float:
    """Later images may be brighter. One that is little above its noise leaves them more room."""
    if not magnitudes.any():
        return 0.0
    peak, background = float(magnitudes.max()), float(np.quantile(magnitudes, 0.01))
    return float(np.clip(_BACKGROUND * peak / max(background, 1e-9 * peak), *_PEAKS)) / peak


def _integers(slab: Any, at: int, counts: NDArray[Any], white: float, kind: int) -> Any:
    ismrmrd, depth = ismrmrd_package(), slab.data.shape[1]
    width = int(np.clip(white, 2, _LARGEST))
    meta = ismrmrd.Meta({**slab.meta, "WindowCenter": str(width // 2), "WindowWidth": str(width)})
    head, thickness = copy.copy(slab.getHead()), slab.field_of_view[2] / depth
    head.image_type, head.data_type = kind, ismrmrd.DATATYPE_USHORT
    head.matrix_size[2], head.field_of_view[2] = 1, thickness
    data = np.rint(counts.clip(0, _LARGEST)).astype(np.uint16)[None, None]
    partition(image := ismrmrd.Image(head, meta=meta, data=data), at, depth, thickness)
    return image
