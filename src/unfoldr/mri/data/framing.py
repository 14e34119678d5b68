"""What a user can tell about an image's frame that its file does not."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import Array, like
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.plane import Plane
from unfoldr.mri.data.scan import ENCODED_AXES, Position, Scan


def with_field_of_view(scan: Scan, lengths: Sequence[float]) -> Scan:
    """Set the voxel size from the image's extent along the readout, the phase and the slab.

    With one number, pixels are square. For a 2-D scan the third is the slices' thickness.
    """
    shown = scan.sizes | dict(zip(scan.plane_axes, scan.image_shape, strict=True))
    sizes = [shown.get(name, 1) for name in ENCODED_AXES[::-1]]
    given: list[float] = np.divide(lengths, sizes[: len(lengths)]).tolist()
    geometry = scan.header.geometry
    thickness = geometry.spacing[2] if geometry.spacing else given[0]
    x, y, z = (*given, *(given[0], given[0], thickness)[len(given) :])
    return replace(scan, header=replace(scan.header, geometry=replace(geometry, spacing=(x, y, z))))


def recentred(scan: Scan) -> Scan:
    """Shift the object by half the field of view along each encoded axis, by the shift theorem."""
    if scan.recentred:
        return scan
    if scan.shots:
        raise UnfoldrError("--recentre is for Cartesian arrays.", "Leave it out.")

    def ramp(size: int) -> NDArray[Any]:
        turns = (np.arange(size) - size // 2) * (size // 2) % size / size
        return np.exp(-2j * np.pi * turns).astype(np.complex64)

    def shifted(samples: Array) -> Array:
        """The ramp of the whole plane, over as much of it as `samples` cover."""
        rows, columns = (
            np.roll(ramp(size), part // 2 - size // 2)[np.arange(part) % size]
            for size, part in zip(scan.shape, samples.shape[1:], strict=True)
        )
        return samples * like(rows[:, None] * columns, samples)

    def read(position: Position) -> Plane[Any]:
        moved = {n: (position[n] - scan.axes[n] // 2) % scan.axes[n] for n in scan.decoupled}
        kspace = scan.read({**position, **moved})
        reference = None if kspace.reference is None else shifted(kspace.reference)
        return replace(kspace, samples=shifted(kspace.samples), reference=reference)

    return replace(scan, read=read, recentred=True)


def lies_in_corners(image: NDArray[Any]) -> bool:
    """Whether the corners of an image ``(y, x)`` are far brighter than its middle."""
    rows, columns = (abs(np.linspace(-1, 1, size)) for size in image.shape)
    corners, middle = image[rows > 0.6][:, columns > 0.6], image[rows < 0.4][:, columns < 0.4]
    return bool(middle.size and abs(corners).mean(dtype=float) > 3 * abs(middle).mean(dtype=float))
