"""Images that any program saved, as arrays of magnitudes whose axes have no names."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import loadsave
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError, about
from unfoldr.io.arrays.plain import read_array
from unfoldr.io.arrays.variables import hdf5_variables
from unfoldr.io.hdf5 import open_hdf5
from unfoldr.io.reading import parsing

_HDF5, _NIFTI = (".h5", ".hdf5", ".mrd"), (".nii", ".nii.gz")
SAVED_SUFFIXES = (".npy", ".cfl", *_HDF5, *_NIFTI, ".mat", ".npz")


def saved_pictures(folder: Path) -> dict[str, list[Path]]:
    """The files of images in a folder, by their names without the suffix."""
    found: dict[str, list[Path]] = {}
    for file in sorted(filter(Path.is_file, folder.iterdir())):
        for suffix in filter(file.name.lower().endswith, SAVED_SUFFIXES):
            found.setdefault(file.name[: -len(suffix)], []).append(file)
    return found


def read_saved(source: Path | NDArray[Any], sizes: Sequence[tuple[int, ...]]) -> NDArray[Any]:
    """Float32 magnitudes without axes of size 1. They must be as many as one of `sizes` holds."""
    with ExitStack() as resources:
        array = _opened(source, resources) if isinstance(source, Path) else source
        with about(source if isinstance(source, Path) else "The array"), np.errstate(all="ignore"):
            if math.prod(array.shape) not in map(math.prod, sizes):
                raise wrong_size(array.shape, sizes[0])
            with parsing():
                values = np.squeeze(array[...])
            if values.dtype.names == ("real", "imag"):  # As ISMRMRD and MATLAB store them.
                values = values["real"] + 1j * values["imag"]
            if values.dtype.kind not in "uifc":
                raise UnfoldrError(f"It holds {values.dtype}.", "Save real or complex numbers.")
            magnitudes = np.abs(values.astype(np.result_type(values, "f4"))).astype(np.float32)
            if not np.isfinite(magnitudes).all():
                raise UnfoldrError("It holds NaN or infinite values.", "Make the image again.")
    return np.asarray(magnitudes)


def wrong_size(found: Sequence[int], wanted: Sequence[int]) -> UnfoldrError:
    has, needs = ("×".join(str(n) for n in shape if n != 1) or "1" for shape in (found, wanted))
    return UnfoldrError(
        f"Its size is {has}, and that of the scan's image is {needs}.",
        "Save all of a scan's slices in one file, with coils and sets of maps combined.",
    )


def _opened(path: Path, resources: ExitStack) -> Any:
    """The array, not yet read."""
    name = path.name.lower()
    if not name.endswith((*_HDF5, *_NIFTI)):
        return read_array(path, resources)
    with about(path), parsing():
        if name.endswith(_NIFTI):
            volume: Any = loadsave.load(path)
            return volume.dataobj
        named = hdf5_variables(open_hdf5(path, resources), matlab=False).items()
        arrays = {key: array for key, array in named if len(array.shape) > 1}
        if "reconstruction" not in arrays and len(arrays) != 1:
            raise UnfoldrError(
                f"It has the arrays {list(arrays)}.", "Name the image 'reconstruction'."
            )
        return arrays.get("reconstruction", next(iter(arrays.values())))
