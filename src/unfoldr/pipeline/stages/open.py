"""Open: a file, an array or a tensor becomes a `Scan`."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.errors import UnfoldrError
from unfoldr.io.scans import open_scan
from unfoldr.mri.data.arrays import array_scan, axis_names, usual_axes
from unfoldr.mri.data.examination import examined
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.scan import Scan

Source = str | Path | NDArray[Any] | Tensor


def opened(
    source: Source, axes: str | Sequence[str] | None, variable: str | None, resources: ExitStack
) -> Scan:
    """The scan in `source`. The planes of a tensor that needs gradients stay attached to it."""
    if isinstance(source, str | Path):
        return resources.enter_context(open_scan(source, axes, variable))
    array = to_numpy(source)
    names = axis_names(axes, array.shape) if axes else usual_axes(array)
    scan = array_scan(array, names, Header("npy"), resources)
    if isinstance(source, Tensor) and is_traced(source):
        scan = _attached(scan, source)
    return examined(scan, guessed=not axes)


def is_traced(source: Source) -> bool:
    """Whether gradients have to flow to `source`."""
    return isinstance(source, Tensor) and source.requires_grad and torch.is_grad_enabled()


def to_numpy(values: NDArray[Any] | Tensor) -> NDArray[Any]:
    if isinstance(values, Tensor):
        return values.to(torch.complex64 if values.is_complex() else torch.float32).numpy(
            force=True
        )
    return np.asarray(values)


def _attached(scan: Scan, source: Tensor) -> Scan:
    sizes = {**scan.axes, "coil": scan.coils, **dict(zip(("ky", "kx"), scan.shape, strict=True))}
    if "x" in sizes or source.numel() != math.prod(sizes.values()):
        raise UnfoldrError(
            "Gradients do not flow through 3-D scans or averages.", "Give slices, or detach it."
        )
    names = [*scan.order, *(name for name in sizes if name not in scan.order)]
    planes = source.reshape([sizes.get(name, 1) for name in names])
    planes = planes.movedim([names.index(name) for name in sizes], list(range(len(sizes))))
    planes = planes.reshape(list(sizes.values()))
    return replace(scan, read=lambda position: KSpace.of(planes[tuple(position.values())]))
