"""MATLAB's ``.mat``: version 5 (also saved as 6 and 7), and version 7.3, which is HDF5.

Ours are version 5, indexed as our ``.npy`` are. The text variable ``unfoldr`` names their axes.
"""

import errno
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError, room_for
from unfoldr.io.arrays.mapped import Mapped
from unfoldr.io.arrays.variables import coils_last, hdf5_variables, variable_scan
from unfoldr.io.guard import guarded
from unfoldr.io.hdf5 import open_hdf5
from unfoldr.io.kinds import MATLAB_HEADER, record_of
from unfoldr.io.reading import Choices
from unfoldr.mri.data.arrays import Stored
from unfoldr.mri.data.export import Export
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.scan import Scan

_VERSION_7_3 = b"\x00\x02IM", b"\x02\x00MI"
_CMRXRECON = re.compile(r"kspace_(single_)?(?:full|sub\d+)|kus")


def read_matlab(path: Path, choices: Choices, resources: ExitStack) -> Scan:
    if ours := record_of(path):
        if ours["kind"] != "k-space":
            raise UnfoldrError(
                f"The file holds unfoldr's {ours['kind']}, and no k-space.", "Give a scan's file."
            )
        choices = replace(choices, axes=choices.axes or ours["axes"])
    arrays = matlab_variables(path, resources)

    def usual(array: Stored) -> str:
        """CMRxRecon's go by their names. MATLAB leaves out the last axes if their size is 1."""
        name = next(name for name, each in arrays.items() if each is array)
        if not (found := _CMRXRECON.fullmatch(name)) or len(array.shape) < 4 - bool(found[1]):
            return _usual_axes(array)
        names = "kx", "ky", *["coil"] * (not found[1]), "slice", "time"
        return ",".join(names[: len(array.shape)])

    return variable_scan(arrays, "matlab", usual, choices, resources)


def matlab_is_no_scan(path: Path, resources: ExitStack) -> bool:
    """Whether it holds only masks, as some files beside CMRxRecon's scans do."""
    names = list(open_hdf5(path, resources)) if _is_hdf5(path) else []
    return bool(names) and all(str(name).startswith("mask") for name in names)


def matlab_variables(path: Path, resources: ExitStack) -> Mapping[str, Stored]:
    if _is_hdf5(path):
        return hdf5_variables(open_hdf5(path, resources), True)
    return _version_5(path, resources)


def _is_hdf5(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(128)[124:] in _VERSION_7_3


def write_matlab_image(path: Path, image: Image) -> None:
    record = image.record()
    _save(path, record.get("content", "image"), image.pixels, record, image.axes)


def write_matlab(path: Path, export: Export) -> None:
    export.fill(array := np.zeros(export.shape(export.axes), np.complex64), export.axes)
    _save(path, export.provenance.get("kind", "kspace"), array, export.provenance, export.axes)


def _save(
    path: Path, name: str, array: NDArray[Any], record: Mapping[str, str], axes: Sequence[str]
) -> None:
    from scipy.io import savemat

    with path.open("wb") as file:
        savemat(file, {name: array, "unfoldr": json.dumps({**record, "axes": ",".join(axes)})})
        file.seek(0)
        file.write(MATLAB_HEADER)


def _version_5(path: Path, resources: ExitStack) -> dict[str, Mapped]:
    """SciPy reads it in the guard's process. The arrays then wait in temporary files."""
    folder = Path(resources.enter_context(TemporaryDirectory(prefix="unfoldr-")))
    answer = guarded("matlab", path, folder)
    if isinstance(answer, dict):
        with room_for("the file's arrays to a temporary folder"):
            code = answer["errno"] or errno.ENOSPC  # NumPy gives no number for a short write.
            raise OSError(code, os.strerror(code))
    if isinstance(answer, str) and "MemoryError" in answer:
        raise UnfoldrError(
            "There is not enough memory for the arrays that it claims.",
            "Save it with -v7.3, which is read a plane at a time. A small file is damaged.",
        )
    if not isinstance(answer, list):
        detail = " ".join((answer or "SciPy's reader crashed on it").split())[:160]
        raise UnfoldrError(
            f"The file is damaged or cut off, or claims more than it holds ({detail}).",
            "Copy or export it again. Save a very large array with -v7.3.",
        )
    return {name: Mapped.of_npy(folder / f"{at}.npy") for at, name in enumerate(answer)}


def _usual_axes(array: Stored) -> str:
    """Readout, phase and coils, if the sizes leave no doubt."""
    sizes = [size for size in array.shape if size != 1]
    if len(sizes) == 2:
        return "kx,ky"
    if coils_last(array.shape):
        return "kx,ky,coil"
    likely = {
        3: "kx,ky,coil or coil,ky,kx or kx,coil,ky or kx,ky,slice or kx,ky,kz",
        4: "kx,ky,coil,slice or kx,ky,slice,coil or kx,ky,kz,coil or kx,ky,coil,time",
    }
    raise UnfoldrError(
        f"The axes of its {'×'.join(map(str, array.shape))} array are ambiguous.",
        f"Name them with --axes, such as {likely.get(len(sizes), 'kx,ky,coil,slice,echo')}.",
    )
