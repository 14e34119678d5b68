"""Read images whose contrast varies, a slice at a time, and write maps on the same grid."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError, about
from unfoldr.io.arrays.mapped import Mapped
from unfoldr.io.kinds import record_of
from unfoldr.io.outputs import image_writer
from unfoldr.io.reading import check_length
from unfoldr.mri.data.arrays import SERIES_AXES, Stored
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.image import Image


@dataclass(frozen=True)
class Series:
    """Images with named axes, of which two are ``y`` and ``x``.

    Attributes:
        pixels: Their values, which may lie in a file.
        axes: Their names.
        header: With the times and the field strength, as far as they are known.
        suffix: That of the maps' files.
        files: All that was read.
        write: Writes an image on their grid, if `header` does not describe that.
        upwards: Whether y runs up the screen, as in NIfTI.
        provenance: How they were reconstructed, if that was just now.
    """

    pixels: Stored
    axes: tuple[str, ...]
    header: Header = field(default_factory=lambda: Header("npy"))
    suffix: str = ".npy"
    files: Sequence[Path] = ()
    write: Callable[[Path, Image], None] | None = None
    upwards: bool = False
    provenance: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_array(cls, array: Stored, axes: Sequence[str] = ()) -> "Series":
        """Unless its `axes` are known, they are ``(echo, [slice,] y, x)``."""
        shaped = (axes or len(array.shape) in (3, 4)) and 0 not in array.shape
        if array.dtype.kind not in "uifc" or not shaped:
            raise UnfoldrError(
                f"It holds {array.dtype} of shape {array.shape}, which is no series of images.",
                "Give (echo, [slice,] y, x). For k-space, add --axes, such as echo,coil,ky,kx.",
            )
        if not axes and _is_kspace(array):
            raise UnfoldrError(
                "Its signal lies in one peak at the centre, so it is k-space and not images.",
                "Name its axes with --axes, such as echo,coil,ky,kx.",
            )
        return cls(array, tuple(axes) or ("echo", *["slice"] * (len(array.shape) - 3), "y", "x"))

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.pixels.shape, strict=True))

    def axis_of(self, setting: str, count: int) -> str | None:
        """The axis along which TE or TI takes its `count` values; or else the likeliest one."""
        varying = self._blank(self.header).axis_of(setting)
        others = [axis for axis in SERIES_AXES[::-1] if self.sizes.get(axis, 1) > 1]
        fitting = [axis for axis in others if self.sizes[axis] == count]
        return varying or next(iter([*fitting, *others]), None)

    def slice(self, axis: str, position: Mapping[str, int]) -> NDArray[Any]:
        """``(axis, y, x)``, at a `position` along all the other axes."""
        values = self.pixels[tuple(position.get(name, slice(None)) for name in self.axes)]
        names = [name for name in self.axes if name not in position]
        return np.asarray(values).transpose([names.index(name) for name in (axis, "y", "x")])

    def writer(self, axis: str) -> Callable[[Path, NDArray[Any], dict[str, str]], None]:
        """Of a map, which lacks `axis`, and its record. It refuses a grid that it cannot write."""
        sequence = {name: v for name, v in self.header.sequence.items() if len(set(v)) == 1}
        blank = self._blank(replace(self.header, sequence=sequence)).at({axis: 0})
        write = self.write or image_writer(Path(f"map{self.suffix}"), blank)
        return lambda path, map, record: write(path, replace(blank, pixels=map, provenance=record))

    def _blank(self, header: Header) -> Image:
        return Image(np.broadcast_to(np.float32(0), self.pixels.shape), self.axes, header)


def _is_kspace(array: Stored) -> bool:
    """Whether the middle plane of the first echo is complex, and peaks sharply at its centre."""
    *others, rows, columns = array.shape
    if array.dtype.kind != "c" or min(rows, columns) < 32:
        return False
    plane = array[(0, *(n // 2 for n in others[1:]), slice(None), slice(None))].astype(complex)
    plane = np.where(np.isfinite(plane), plane, 0)
    power = abs(plane) ** 2
    centre = power[rows // 2 - 4 : rows // 2 + 5, columns // 2 - 4 : columns // 2 + 5]
    # A small object at the centre peaks higher than its transform too, but is flat on top.
    higher = abs(plane).max() > abs(np.fft.fft2(plane, norm="ortho")).max()
    return bool(higher and power.max() == centre.max() > 4 * centre.mean())


def npy_series(path: Path) -> Series | None:
    """The images in a ``.npy``. None if it is k-space that unfoldr wrote."""
    with about(path):
        array, record = Mapped.of_npy(path), record_of(path)
        check_length(path, array.end)
        if record.get("kind") == "k-space":
            return None
        axes = record["axes"].split(",") if record else []
        named = set(axes) & set(SERIES_AXES)
        return replace(Series.of_array(array, axes if named else ()), files=[path])
