"""A scan from an array of k-space with named axes, wherever the array is stored."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.fourier import ifft
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.averages import drift_corrections, merged
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.plane import Plane
from unfoldr.mri.data.scan import ENCODED_AXES, Position, Scan, check_size, image_axis
from unfoldr.mri.data.volumes import Transposer

SERIES_AXES = ("set", "repetition", "time", "echo")
"""Leading axes along which one slice is seen again."""

_AXES = (*SERIES_AXES, "slice", "average", "coil", *ENCODED_AXES)
_SYNONYMS = {
    "frame": "time",
    **dict.fromkeys(("contrast", "inversion", "ti", "bvalue", "b"), "echo"),
    "channel": "coil",
    "rep": "repetition",
    "spoke": "shot",
    "interleaf": "shot",
}
_USUAL = ("slice", "coil", "ky", "kx")


class Stored(Protocol):
    """An array that may lie in a file."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Any, /) -> Any: ...


def listed_axes(axes: str | Sequence[str], encoded: tuple[str, str] = ("ky", "kx")) -> list[str]:
    """The user's list in our words, if it names known axes once, with the `encoded` ones."""
    words = [word.strip().lower() for word in (axes.split(",") if isinstance(axes, str) else axes)]
    names, known = [_SYNONYMS.get(word, word) for word in words], (*_AXES[:-2], *encoded)
    if not set(encoded) <= set(names) <= set(known) or len(set(names)) < len(names):
        raise UnfoldrError(
            f"--axes {','.join(words)} is not a list of axes.",
            "Give --trajectory too."
            if "shot" in names and "shot" not in encoded
            else f"Name each axis once, with {' and '.join(encoded)}, from: {', '.join(known)}, "
            "complex.",
        )
    return names


def axis_names(
    axes: str | Sequence[str], shape: Sequence[int], encoded: tuple[str, str] = ("ky", "kx")
) -> tuple[str | None, ...]:
    """A name for each axis, from the user's list, which may leave out all axes of size 1."""
    if len(names := listed_axes(axes, encoded)) == len(shape):
        return tuple(names)
    if len(names) != sum(size != 1 for size in shape):
        raise UnfoldrError(
            f"--axes names {len(names)} axes, but the array has the shape {tuple(shape)}.",
            "Give one name for each axis.",
        )
    return tuple(None if size == 1 else names.pop(0) for size in shape)


def usual_axes(array: Stored) -> tuple[str, ...]:
    """``(slice, coil, ky, kx)`` or its tail, unless the array plainly has another order."""
    check_complex(array)
    shape = array.shape
    if not 2 <= len(shape) <= len(_USUAL):
        raise UnfoldrError(
            f"The array has the shape {shape}, and k-space is read as ([slice,] [coil,] ky, kx).",
            "Name its axes with --axes, such as --axes echo,slice,coil,ky,kx.",
        )
    check_coil_axis(array)
    return _USUAL[-len(shape) :]


def check_coil_axis(array: Stored) -> None:
    """Refuse an array whose third axis from the end is longer than the matrix, and is encoded."""
    shape = array.shape
    if len(shape) > 2 and shape[-3] > min(shape[-2:]) > 0 and _coils_look_encoded(array):
        raise UnfoldrError(
            f"The shape {shape} would mean {shape[-3]} coils or slices and a "
            f"{shape[-2]}×{shape[-1]} matrix, so its axes seem to be in another order.",
            "Name them with --axes, such as ky,kx,coil or kx,ky,coil or slice,ky,kx,coil.",
        )


def check_complex(array: Stored) -> None:
    if array.dtype.kind != "c":
        raise UnfoldrError(
            f"The array holds {array.dtype.name} values, and k-space is complex.",
            "Give k-space rather than an image. If an axis holds real and imaginary parts, name "
            "it, as in --axes coil,ky,kx,complex.",
        )


def array_scan(
    array: Stored,
    names: Sequence[str | None],
    header: Header,
    resources: ExitStack,
    mask: NDArray[np.bool_] | None = None,
) -> Scan:
    """The scan in `array`. An axis named None has size 1. `mask` broadcasts to the array."""
    check_complex(array)
    sizes = {name: size for name, size in zip(names, array.shape, strict=True) if name}
    coils, depth = sizes.get("coil", 1), sizes.get("kz", 1)
    leading = {name: size for name, size in sizes.items() if name in (*SERIES_AXES, "slice")}
    order = tuple(name for name in sizes if name != "average")
    check_size(coils, (sizes["ky"], sizes["kx"]), depth * sizes.get("average", 1))

    def block(position: Position) -> Plane[Any]:
        index = tuple(position.get(name, slice(None)) if name else 0 for name in names)
        left = [name for name in sizes if name not in position]
        values = np.asarray(array[index])
        if mask is not None:
            values = np.where(np.broadcast_to(mask, array.shape)[index], values, 0)
        return Plane.cartesian(values.transpose([left.index(n) for n in _AXES if n in left]))

    def plane(position: Position) -> Plane[Any]:
        if "average" not in sizes:
            return block(position)
        parts = [block({**position, "average": at}) for at in range(sizes["average"])]
        # The partitions of a volume would each find a phase of their own.
        drifts = drift_corrections((part.samples for part in parts), None) if depth == 1 else None
        return Plane.cartesian(merged(parts, drifts or [1] * len(parts)))

    if depth == 1:
        shape = sizes["ky"], sizes["kx"]
        return Scan(header, leading, coils, shape, lambda at: plane({**at, "kz": 0}), order)

    transposer, readout = Transposer(resources), image_axis("kx")
    measured = np.zeros((sizes["ky"], depth), bool)

    def partitions(volume: Position) -> Iterator[NDArray[Any]]:
        spans = set()
        for kz in range(depth):
            kspace = plane({**volume, "kz": kz})
            measured[:, kz] = kspace.mask.any(1)
            if kspace.mask.any():
                share = kspace.mask[measured[:, kz]][:, kspace.sampling.extent[1]].mean()
                spans.add(1 if share < 1 and is_rounded(kspace.samples) else share)
            yield ifft(kspace.samples, (-1,))
        if spans and max(spans) < 0.9:
            raise UnfoldrError(
                "The 3-D scan is undersampled along kx, which should be its readout.",
                "Use --axes to give the name kx to the fully sampled axis.",
            )

    def across(position: Position) -> Plane[Any]:
        volume = dict(position)
        samples = transposer.sheet(volume.pop(readout), volume, lambda: partitions(volume), depth)
        return Plane(samples, Cartesian.of(measured.copy()))

    axes, shape = {**leading, readout: sizes["kx"]}, (sizes["ky"], depth)
    lines = plane({**dict.fromkeys(leading, 0), "kz": depth // 2}).sampling.extent[1]
    echo = lines.start / sizes["kx"], lines.stop / sizes["kx"]
    return Scan(header, axes, coils, shape, across, order, decoupled={readout: echo})


def is_rounded(samples: NDArray[Any]) -> bool:
    """Whether samples are rounded so coarsely that a zero may be a measurement.

    Many then have the least magnitude that is not zero, and among exact samples only one has.
    """
    sizes = abs(samples[samples != 0])
    return bool(len(sizes) and (sizes < 1.5 * sizes.min()).mean() > 0.1)


def _coils_look_encoded(array: Stored) -> bool:
    """Whether the matrix is tiny, or power peaks far more along the coils than along one side."""
    *leading, coils, rows, columns = array.shape
    if min(rows, columns) < 8 or 0 in leading:
        return True
    check_size(1, (coils, rows, columns))
    middle = array[(*(size // 2 for size in leading), *[slice(None)] * 3)]
    power = np.square(np.abs(middle), dtype=float)
    profiles = (power.sum(others) for others in ((1, 2), (0, 2), (0, 1)))
    with np.errstate(all="ignore"):
        # The share of each axis that holds most of the power.
        first, *sides = (each.mean() ** 2 / np.square(each).mean() for each in profiles)
    return bool(first < 0.5 * max(sides))
