"""What a user can tell about a picture's frame that its file does not."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.plane import Plane
from unfoldr.mri.data.scan import Position, Scan


def with_field_of_view(scan: Scan, lengths: Sequence[float]) -> Scan:
    """Set the voxel size from the picture's extent along the readout, the phase and the slab.

    With one number, pixels are square. For a 2-D scan the third is the slices' thickness.
    """
    rows, columns = scan.picture_shape
    sizes = (scan.axes["x"], rows, columns) if "x" in scan.axes else (columns, rows, 1)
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

    def ramp(size: int) -> torch.Tensor:
        turns = (torch.arange(size) - size // 2) * (size // 2) % size / size
        return torch.exp(-2j * torch.pi * turns)

    def shifted(samples: torch.Tensor) -> torch.Tensor:
        """The ramp of the whole plane, over as much of it as `samples` cover."""
        rows, columns = (
            ramp(size).roll(part // 2 - size // 2)[torch.arange(part) % size]
            for size, part in zip(scan.shape, samples.shape[1:], strict=True)
        )
        return samples * (rows[:, None] * columns).to(samples.device)

    def read(position: Position) -> Plane[Any]:
        if size := scan.axes.get("x"):
            position = {**position, "x": (position["x"] - size // 2) % size}
        kspace = scan.read(position)
        reference = None if kspace.reference is None else shifted(kspace.reference)
        return replace(kspace, samples=shifted(kspace.samples), reference=reference)

    return replace(scan, read=read, recentred=True)


def lies_in_corners(picture: NDArray[Any]) -> bool:
    """Whether the corners of a picture ``(y, x)`` are far brighter than its middle."""
    rows, columns = (abs(np.linspace(-1, 1, size)) for size in picture.shape)
    corners, middle = picture[rows > 0.6][:, columns > 0.6], picture[rows < 0.4][:, columns < 0.4]
    return bool(middle.size and abs(corners).mean(dtype=float) > 3 * abs(middle).mean(dtype=float))
