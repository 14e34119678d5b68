"""How a fully sampled scan becomes an undersampled one: by a kind of mask, or the user's own."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.plain import read_array
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.data.scan import Position, Scan
from unfoldr.pipeline.retrospective import changing_axis, retrospective
from unfoldr.pipeline.stages.open import Source, to_numpy

MaskSource = MaskSpec | Source


@dataclass(frozen=True, eq=False)
class OwnMask:
    """A mask that the user made.

    Attributes:
        accel: Stands in for a rate wherever one names a mask: its file's stem.
        values: ``(ky,)``, a plane in the order of the scan's own axes, or one per frame or echo.
    """

    accel: str
    values: NDArray[np.bool_]

    def __str__(self) -> str:
        return self.accel

    def frames(self, scan: Scan) -> Tensor:
        """``(frame, ky, kx)`` for this scan."""
        turned = scan.order.index(scan.plane_axes[0]) > scan.order.index(scan.plane_axes[1])
        values = self.values if self.values.ndim == 2 else self.values.squeeze()
        values = values[:, None] if values.ndim < 2 else values.mT if turned else values
        try:
            shape = scan.axes.get(changing_axis(scan), 1), *scan.shape
            return torch.from_numpy(values.copy()).broadcast_to(shape)
        except RuntimeError:
            plane = scan.shape[::-1] if turned else scan.shape
            raise UnfoldrError(
                f"The mask {self} has the shape {self.values.shape}, which does not fit the scan.",
                f"Give ({scan.shape[0]},) for lines, {plane} for a plane, or one per frame.",
            ) from None


Undersampling = MaskSpec | OwnMask


def named_masks(given: MaskSource | Sequence[MaskSource] | None) -> dict[str, Undersampling]:
    """One mask or a sweep, by the names that the scores call them."""
    several = [] if given is None else given if isinstance(given, list | tuple) else [given]
    masks: dict[str, Undersampling] = {}
    for mask in dict.fromkeys(_mask(each, at) for at, each in enumerate(several, 1)):
        name = str(mask)
        if name in masks and isinstance(mask, MaskSpec):
            name += f", seed {mask.seed}"
        if name in masks:
            raise UnfoldrError(f"Two masks are called {name}.", "Give each a name of its own.")
        masks[name] = mask
    return masks


def undersampled(scan: Scan, mask: Undersampling, name: str) -> Scan:
    """The samples that methods get. They are those that `undersample` writes for a file `name`."""
    if isinstance(mask, MaskSpec):
        return retrospective(scan, mask, name)
    frames = mask.frames(scan)

    def kept(plane: KSpace, position: Position) -> KSpace:
        return plane.undersampled(frames[position.get(changing_axis(scan), 0)])

    return scan.mapped(kept)


def within_reach(full: Scan, given: Scan) -> Scan:
    """`full` without the corners of k-space that the trajectory of `given` never aims at."""
    reach = given[0].sampling.missing
    return full.mapped(lambda each, _: each.keeping(reach))


def _mask(given: object, number: int) -> Undersampling:
    if isinstance(given, MaskSpec):
        return given
    if isinstance(given, str | PathLike):
        with ExitStack() as resources:
            name, values = Path(given).stem, np.array(read_array(Path(given), resources))
    elif isinstance(given, np.ndarray | Tensor):
        name, values = f"mask{number}", to_numpy(given)
    else:
        raise UnfoldrError(
            f"The mask is a {type(given).__name__}.",
            "Give a MaskSpec, an array of ones and zeros or its file, or a list of those.",
        )
    numeric = values.dtype.kind in "buifc" and values.size > 1
    if not numeric or not np.isin(values, (0, 1)).all() or not values.any():
        raise UnfoldrError(
            f"The mask {name} is not an array of ones and zeros that keeps some samples.",
            "Give 1 where a sample is kept, and 0 elsewhere.",
        )
    return OwnMask(name, values != 0)
