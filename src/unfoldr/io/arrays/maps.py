"""Sensitivity maps that a user gives, and BART's layout of them."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.bart import write_pair
from unfoldr.io.arrays.plain import is_bart, read_array
from unfoldr.io.kinds import kind_of
from unfoldr.mri.data.export import Export
from unfoldr.mri.data.scan import Scan

_RANK = 16
_COIL, _SET, _SLICE = 3, 4, 13


def read_maps(path: Path, scan: Scan, resources: ExitStack) -> NDArray[Any]:
    """As ``([slice,] [set,] coil, [z,] y, x)``. In a user's MATLAB file they are in reverse."""
    array = read_array(path, resources)
    if not is_bart(path):
        return array.T if path.suffix.lower() == ".mat" and not kind_of(path) else array
    array = array.reshape(array.shape + (1,) * (_RANK - array.ndim))
    used = _dimensions(scan, len(array) == 1)
    rest = [at for at in range(array.ndim) if at not in used]
    if any(array.shape[at] > 1 for at in rest):
        raise UnfoldrError(
            f"The sizes {' '.join(map(str, array.shape))} are not those of this scan's maps.",
            "Give what BART's ecalib writes for it.",
        )
    return array.transpose(rest + used)[(0,) * len(rest)]


def write_bart_maps(path: Path, export: Export) -> None:
    scan = export.scan
    crosswise = scan.header.format == "bart" and scan.order.index("ky") < scan.order.index("kx")
    dimensions = dict(zip(_dimensions(scan, crosswise), export.sizes, strict=True))
    write_pair(path, export, [dimensions.get(at) for at in range(_RANK)])


def _dimensions(scan: Scan, crosswise: bool) -> list[int]:
    """BART's dimension of each of `maps_axes`. A `crosswise` plane is that of two phase axes."""
    spatial = [2, 1, 0] if "kz" in scan.sizes else [1, 2] if crosswise else [1, 0]
    return [_SLICE, _SET, _COIL, *spatial]
