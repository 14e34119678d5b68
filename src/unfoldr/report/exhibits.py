"""The slice of a scan that a report shows, and the part of it to enlarge."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.filters import box_mean
from unfoldr.io.images.window import white_level
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.scan import time_axis

ERROR_GAIN = 10
ERROR_COLOURS = "inferno"

_MOST_FRAMES = 100


@dataclass
class Exhibit:
    """One slice ``(time, row, column)`` as each method sees it, and as it is if that is known.

    It is oriented as in the PNG of ``recon``, and is the one with signal nearest the middle.
    """

    file: str
    mask: str
    simulated: bool
    reference: Tensor | None = None
    pictures: dict[str, Tensor] = field(default_factory=dict)
    place: str = ""
    index: int = 0

    def add(self, method: str | None, image: Image) -> None:
        """Keep the slice of a method's image, or with None of the reference."""
        plane = [name for name in image.axes if name in ("y", "x")]
        pixels = image.arranged("slice", "z", *image.series, *plane)
        sizes = dict(zip(image.series, pixels.shape[2:], strict=False))
        slices = [each for slab in pixels for each in slab]
        if image.header.geometry.placed:
            slices = [each.pixels for each in image.slices()]
        axis = time_axis(sizes)
        if not self.place:
            middle = len(slices) // 2
            at = min(range(len(slices)), key=lambda at: (not slices[at].any(), abs(at - middle)))
            others = (f", {name} 0" for name, size in sizes.items() if name != axis and size > 1)
            self.index, self.place = at, f"slice {at}{''.join(others)}"
        index = tuple(slice(_MOST_FRAMES) if name == axis else 0 for name in sizes)
        frames = torch.from_numpy(np.array(slices[self.index][index], ndmin=3, order="C"))
        if method is None:
            self.reference = frames
        else:
            self.pictures[method] = frames

    @property
    def guide(self) -> Tensor:
        """The image that sets the grey scale and the enlarged part for all."""
        return list(self.pictures.values())[-1] if self.reference is None else self.reference

    @property
    def white(self) -> float:
        return white_level(self.guide.numpy())

    @property
    def enlarged(self) -> tuple[slice, slice]:
        """The square with the most motion, or in a still the most edges near the middle."""
        moving = len(guide := self.guide / self.white) > 1
        interest = guide.var(0) if moving else _edges(guide[0])
        side = min(interest.shape) // (6 if moving else 8) * 2 + 1
        top, left = (side // 2 if moving else size * 3 // 8 for size in interest.shape)
        middle = box_mean(interest, side)[top : -top or None, left : -left or None]
        row, column = divmod(int(middle.argmax()), middle.shape[1])
        row, column = top + row - side // 2, left + column - side // 2
        return slice(row, row + side), slice(column, column + side)


def _edges(image: Tensor) -> Tensor:
    return (image.diff(dim=0)[:, 1:].abs() + image.diff(dim=1)[1:].abs()).sqrt()
