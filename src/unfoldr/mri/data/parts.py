"""Real arrays with an axis that holds the real and the imaginary parts of their samples.

In a list of axes it is ``complex``. Where the parts alternate along another axis, that one is
``coil+complex``, say; and where all real parts come first, ``complex+coil``.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.arrays import Stored

Axes = str | Sequence[str] | None

_NAMES = "complex", "part", "parts", "ri", "reim"


@dataclass(frozen=True)
class _Joined:
    """A complex view. `parts` picks each part along `axis`, which is gone if they are numbers."""

    array: Stored
    axis: int
    parts: tuple[int, int] | tuple[slice, slice]
    shape: tuple[int, ...]
    dtype: np.dtype[Any] = np.dtype(np.complex64)  # noqa: RUF009

    def __getitem__(self, index: Any) -> NDArray[Any]:
        """For a number or a whole slice on every axis."""
        before, after = index[: self.axis], index[self.axis + isinstance(self.parts[0], slice) :]
        # One read of both parts is far quicker than a strided read of each.
        both = np.asarray(self.array[(*before, slice(None), *after)])
        kept = (slice(None),) * sum(isinstance(each, slice) for each in before)
        real, imaginary = (both[(*kept, part)] for part in self.parts)
        values = np.empty(real.shape, np.complex64)
        values.real, values.imag = real, imaginary
        return values[(*kept, index[self.axis])] if values.ndim == both.ndim else values


def _split(axes: Axes) -> list[list[str]]:
    words = axes.split(",") if isinstance(axes, str) else axes or ()
    return [re.split(r"\s*[+*]\s*", word.strip().lower()) for word in words]


def names_parts(axes: Axes) -> bool:
    return any(name in _NAMES for word in _split(axes) for name in word)


def without_parts(axes: str | Sequence[str]) -> list[str]:
    """The axes of the complex array."""
    words = ("+".join(name for name in word if name not in _NAMES) for word in _split(axes))
    return [word for word in words if word]


def joined_parts(array: Stored, axes: Axes) -> tuple[Stored, Axes]:
    """The complex array and its axes, if `axes` name the parts. Otherwise both are unchanged."""
    if not axes or not names_parts(axes):
        return array, axes
    words, shape = _split(axes), list(array.shape)
    (at, word), *more = ((at, w) for at, w in enumerate(words) for name in w if name in _NAMES)
    places = [at for at, size in enumerate(shape) if size != 1 or len(words) == len(shape)]
    size = shape[axis := places[at]] if len(words) == len(places) else 0
    if more or array.dtype.kind not in "fi" or not size or (size % 2 if word[1:] else size != 2):
        raise UnfoldrError(
            f"--axes names real and imaginary parts, which do not fit {array.dtype.name} values "
            f"of the shape {tuple(shape)}.",
            "Name each axis of a real array: one of size 2 complex, or an even one coil+complex.",
        )
    half = size // 2
    shape[axis : axis + 1] = [half] * (len(word) > 1)
    halves, alternating = (slice(half), slice(half, None)), (slice(0, None, 2), slice(1, None, 2))
    parts = (0, 1) if len(word) == 1 else halves if word[0] in _NAMES else alternating
    return _Joined(array, axis, parts, tuple(shape)), without_parts(axes)
