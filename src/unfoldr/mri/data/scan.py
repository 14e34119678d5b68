"""A whole scan, as a lazy sequence of problems: planes, or the volumes of a 3-D trajectory."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import Array
from unfoldr.errors import UnfoldrError, about
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.plane import Plane
from unfoldr.mri.data.sampling import Box, box_shape

if TYPE_CHECKING:
    from unfoldr.mri.data.kspace import KSpace

Position = Mapping[str, int]
"""An index along each leading axis of a scan."""

ENCODED_AXES = ("kz", "ky", "kx")

MAX_COILS = 256
MAX_SIDE = 8192
MAX_PLANE_SAMPLES = 2**27
MAX_VOLUME_SAMPLES = 2**31
MAX_PLANES = 2**20
MAX_VOXELS = 2**32


@dataclass(frozen=True)
class Scan:
    """Planes of k-space along named leading axes, each read only when it is asked for.

    A 3-D scan is transformed along a fully sampled axis, which becomes the last leading one and
    is `decoupled`. If that is its readout, the planes are ``(coil, ky, kz)``.
    ``scan[index]`` is a `KSpace`; reading needs NumPy alone.

    Attributes:
        header: What the file says beyond its samples.
        axes: The size of each leading axis, slowest first, such as ``{"slice": 30, "echo": 2}``.
        coils: The number of receive channels.
        shape: The ``(ky, kx)`` size of every plane; along a 3-D trajectory, ``(kz, ky, kx)``.
        read: Gives the plane at a position.
        order: The names of the file's own axes. Images keep this order, less ``coil``.
        crop: The part of a plane's image that is shown, if not all.
        recentred: Whether the image has been moved by half its size.
        shots: Along a trajectory, the number of shots in a plane, and of samples in a shot.
        decoupled: The leading axes that were encoded, and have been transformed to the image. Each
            has the share of its k-space, from 0 to 1, at which its samples start and stop.
        bands: How many of its slices were excited together.
        acquired: In a raw file, gives an image's lines in their order: their rows, which in 3-D
            count on through the partitions, and their milliseconds, or 0.
    """

    header: Header
    axes: Mapping[str, int]
    coils: int
    shape: tuple[int, ...]
    read: Callable[[Position], Plane[Any]]
    order: tuple[str, ...]
    crop: Box | None = None
    recentred: bool = False
    shots: tuple[int, int] | None = None
    decoupled: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    bands: int = 1
    acquired: Callable[[Position], tuple[NDArray[Any], NDArray[Any]]] | None = None

    def __post_init__(self) -> None:
        check_size(self.coils, self.shape, math.prod(self.axes.values()))

    def __len__(self) -> int:
        return math.prod(self.axes.values())

    def __getitem__(self, index: int) -> "KSpace":
        return _in_tensors(self.plane(index))

    def plane(self, index: int) -> Plane[Any]:
        """The plane at a flat index, in which the last leading axis runs fastest, as it is read."""
        position = self.position(index)
        if not position:
            return self.read(position)
        with about(self.label(index)):
            return self.read(position)

    def __iter__(self) -> Iterator["KSpace"]:
        return map(self.__getitem__, range(len(self)))

    def position(self, index: int) -> dict[str, int]:
        indices = np.unravel_index(range(len(self))[index], tuple(self.axes.values()))
        return dict(zip(self.axes, map(int, indices), strict=True))

    @property
    def time_axis(self) -> str | None:
        """The axis along which a series runs. Real-time scans count their frames as repetitions."""
        return time_axis(self.axes)

    def spread(self, most: int) -> list[int]:
        """Up to `most` flat indices, evenly spread. Those of a 3-D scan are of its first volume."""
        span = math.prod(self.axes[name] for name in self.decoupled or self.axes)
        return sorted({(2 * n + 1) * span // (2 * most) for n in range(most)})

    def survey(self, most: int) -> list["KSpace"]:
        """The planes at those."""
        return [self[at] for at in self.spread(most)]

    def changed(self, change: Callable[[Plane[Any], Position], Plane[Any]]) -> "Scan":
        """The scan with each plane changed as it is read."""
        return replace(self, read=lambda position: change(self.read(position), position))

    def mapped(self, change: Callable[["KSpace", Position], "KSpace"]) -> "Scan":
        """Likewise, for a `change` that needs tensors."""
        return self.changed(lambda plane, position: change(_in_tensors(plane), position))

    def label(self, index: int, but: str | None = None) -> str:
        """Such as "slice 3, echo 0", counted from zero, leaving out the axis `but`."""
        parts = (f"{name} {at}" for name, at in self.position(index).items() if name != but)
        return ", ".join(parts) or "slice 0"

    @property
    def subject(self) -> str | None:
        return self.header.subject

    @property
    def plane_axes(self) -> tuple[str, ...]:
        """The names of a plane's axes: the encoded ones that are not `decoupled`."""
        if len(self.shape) == len(ENCODED_AXES):
            return ENCODED_AXES
        return tuple(k for k in ("ky", "kx", "kz") if image_axis(k) not in self.decoupled)[:2]

    @property
    def image_axes(self) -> tuple[str, ...]:
        """The axes of the planes' images, stacked: the leading ones, and then a plane's own."""
        return (*self.axes, *map(image_axis, self.plane_axes))

    @property
    def sizes(self) -> dict[str, int]:
        """Those of its whole k-space: the leading axes, ``coil``, any ``kz``, ``ky`` and ``kx``."""
        sizes = dict(zip(self.image_axes, (*self.axes.values(), *self.shape), strict=True))
        encoded = {k: sizes.pop(image_axis(k)) for k in ENCODED_AXES if image_axis(k) in sizes}
        return {**sizes, "coil": self.coils, **encoded}

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of what `cropped` gives."""
        return self.shape if self.crop is None else box_shape(self.crop)

    def cropped(self, image: Array) -> Array:
        """A plane's ``(..., y, x)`` image without the oversampled margins."""
        index: Any = (..., *(self.crop or ()))
        return image if self.crop is None else image[index]

    def picture(self, image: Array) -> Array:
        """The final form of a plane's ``(..., y, x)`` image: cropped, in the file's own order."""
        rows, columns = map(self.order.index, self.plane_axes[-2:])
        return self.cropped(image) if rows < columns else self.cropped(image).mT


def _in_tensors(plane: Plane[Any]) -> "KSpace":
    from unfoldr.mri.data.kspace import KSpace

    return plane if isinstance(plane, KSpace) else KSpace.of_plane(plane)


def image_axis(name: str) -> str:
    """What an axis of k-space is called in the image, such as ``y`` for ``ky``."""
    return name[1:] if name in ENCODED_AXES else name


def time_axis(sizes: Mapping[str, int]) -> str | None:
    return next((name for name in ("time", "repetition") if sizes.get(name, 1) > 1), None)


def check_size(coils: int, shape: tuple[int, ...], planes: int = 1) -> None:
    """Refuse sizes that no scanner gives, before anything is allocated for them."""
    size = f"{planes} planes of {'×'.join(map(str, shape))} samples from {coils} coils"
    if min(coils, planes, *shape) < 1:
        raise UnfoldrError(f"The scan is empty: it has {size}.", "Export the scan again.")
    if (
        coils > MAX_COILS
        or max(shape) > MAX_SIDE
        or coils * math.prod(shape) > (MAX_PLANE_SAMPLES if len(shape) < 3 else MAX_VOLUME_SAMPLES)
        or planes > MAX_PLANES
        or planes * math.prod(shape) > MAX_VOXELS
    ):
        raise UnfoldrError(
            f"The scan claims {size}, which is past the size limits.",
            "The header may be damaged. For an array, check the order of its axes with --axes.",
        )
