"""Sensitivity maps in NumPy's and BART's formats."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.bart import write_header
from unfoldr.io.arrays.mapped import Mapped
from unfoldr.io.arrays.npy import append_record
from unfoldr.io.arrays.plain import is_bart, read_array
from unfoldr.mri.data.given import maps_axes, maps_index, maps_shape, turned
from unfoldr.mri.data.scan import Position, Scan

_RANK = 16
_COIL, _SET, _SLICE = 3, 4, 13


def read_maps(path: Path, scan: Scan, resources: ExitStack) -> NDArray[Any]:
    """As ``([slice,] [set,] coil, [z,] y, x)``. MATLAB has them in reverse, as it has a scan's."""
    array = read_array(path, resources)
    if not is_bart(path):
        return array.T if path.suffix.lower() == ".mat" else array
    array = array.reshape(array.shape + (1,) * (_RANK - array.ndim))
    used = _dimensions(scan, len(array) == 1)
    rest = [at for at in range(array.ndim) if at not in used]
    if any(array.shape[at] > 1 for at in rest):
        raise UnfoldrError(
            f"The sizes {' '.join(map(str, array.shape))} are not those of this scan's maps.",
            "Give what BART's ecalib writes for it.",
        )
    return array.transpose(rest + used)[(0,) * len(rest)]


def write_maps(
    path: Path,
    scan: Scan,
    planes: Iterable[tuple[Position, NDArray[Any]]],
    record: Mapping[str, str],
) -> None:
    """Two sets for each of the `planes`. A scan of one slice gets no axis of slices."""
    shape, record = maps_shape(scan, 2), {**record, "kind": "maps"}
    bart, first = path.suffix.lower() == ".cfl", "slice" not in scan.axes
    if bart:
        crosswise = scan.header.format == "bart" and scan.order.index("ky") < scan.order.index("kx")
        sizes = dict(zip(_dimensions(scan, crosswise), shape, strict=True))
        write_header(path, [sizes.get(at, 1) for at in range(_RANK)], record)
        transposed = crosswise and not scan.decoupled
    else:
        with path.open("wb") as file:
            header = {"descr": "<c8", "fortran_order": False, "shape": shape[first:]}
            np.lib.format.write_array_header_1_0(file, header)
        transposed = False
    array = Mapped.appended(path, (*shape[:-2], *shape[:-3:-1]) if transposed else shape, "C")
    for position, maps in planes:
        pair = np.zeros((2, *maps.shape[1:]), np.complex64)
        pair[: len(maps)] = maps[:2]
        array[maps_index(scan, position)] = pair.mT if transposed else turned(scan, pair)
    if not bart:
        append_record(path, record, maps_axes(scan)[first:])


def _dimensions(scan: Scan, crosswise: bool) -> list[int]:
    """BART's dimension of each of `maps_axes`. A `crosswise` plane is that of two phase axes."""
    spatial = [2, 1, 0] if scan.decoupled else [1, 2] if crosswise else [1, 0]
    return [_SLICE, _SET, _COIL, *spatial]
