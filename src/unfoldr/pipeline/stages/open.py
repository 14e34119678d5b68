"""Open: a file, an array or a tensor becomes a `Scan`."""

import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.arguments import Tensor
from unfoldr.core.arrays import as_numpy, namespace
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.arrays.mapped import Mapped
from unfoldr.io.arrays.shots import array_shots
from unfoldr.io.reading import Choices, check_choices
from unfoldr.io.scans import open_scan
from unfoldr.io.trajectories import read_trajectory
from unfoldr.mri.data.arrays import array_scan, axis_names, usual_axes
from unfoldr.mri.data.examination import examined
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.multiband import as_multiband
from unfoldr.mri.data.parts import joined_parts, names_parts
from unfoldr.mri.data.plane import Plane
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.noncartesian.scans import in_frames
from unfoldr.options.groups import Reading, Source


def opened(source: Source, reading: Reading, resources: ExitStack) -> Scan:
    """The scan in `source`. The planes of a tensor that needs gradients stay attached to it."""
    if (reading.multiband or 1) > 1 and not reading.axes and reading.trajectory is None:
        reading = replace(reading, axes=_axes_of_groups(source))
    if isinstance(source, str | Path):
        options: dict[str, Any] = {"trajectory": reading.trajectory, "matrix": reading.matrix}
        scan = resources.enter_context(open_scan(source, reading.axes, reading.variable, **options))
    else:
        scan = _in_memory(source, reading, resources)
    scan = as_multiband(scan, reading.multiband or 1)
    return scan if reading.frame_shots is None else in_frames(scan, reading.frame_shots)


def _axes_of_groups(source: Source) -> tuple[str, ...] | None:
    """``--multiband`` states an array's axes. To a guess, bands look like coils that disagree."""
    if not isinstance(source, str | Path):
        return usual_axes(to_numpy(source))
    with about(source):
        return usual_axes(Mapped.of_npy(Path(source))) if Path(source).suffix == ".npy" else None


def _in_memory(source: NDArray[Any] | Tensor, reading: Reading, resources: ExitStack) -> Scan:
    if isinstance(source, Tensor) and is_traced(source) and names_parts(reading.axes):
        raise UnfoldrError("Gradients do not flow through two parts.", "Give a complex tensor.")
    (array, axes), header = joined_parts(to_numpy(source), reading.axes), Header("npy")
    traced = source if isinstance(source, Tensor) and is_traced(source) else None
    if reading.trajectory is not None:
        choices = Choices(axes, None, read_trajectory(reading.trajectory), reading.matrix)
        scan = array_shots(array if traced is None else traced, header, choices)
        check_choices(scan, Choices(variable=reading.variable))
        return scan
    scan = array_scan(
        array, axis_names(axes, array.shape) if axes else usual_axes(array), header, resources
    )
    check_choices(scan, Choices(variable=reading.variable, matrix=reading.matrix))
    return examined(scan if traced is None else _attached(scan, traced), guessed=not axes)


def is_traced(source: Source) -> bool:
    """Whether gradients have to flow to `source`."""
    return (
        isinstance(source, Tensor) and source.requires_grad and namespace(source).is_grad_enabled()
    )


def to_numpy(values: NDArray[Any] | Tensor) -> NDArray[Any]:
    if isinstance(values, Tensor):
        torch = namespace(values)
        return as_numpy(values.to(torch.complex64 if values.is_complex() else torch.float32))
    return np.asarray(values)


def _attached(scan: Scan, source: Tensor) -> Scan:
    sizes = scan.sizes
    if scan.decoupled or source.numel() != math.prod(sizes.values()):
        raise UnfoldrError(
            "Gradients do not flow through 3-D scans or averages.", "Give slices, or detach it."
        )
    names = [*scan.order, *(name for name in sizes if name not in scan.order)]
    planes = source.reshape([sizes.get(name, 1) for name in names])
    planes = planes.movedim([names.index(name) for name in sizes], list(range(len(sizes))))
    planes = planes.reshape(list(sizes.values()))
    return replace(scan, read=lambda position: Plane.cartesian(planes[tuple(position.values())]))
