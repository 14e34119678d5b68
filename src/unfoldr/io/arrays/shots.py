"""A scan from an array of samples along a trajectory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unfoldr.arguments import Tensor
from unfoldr.core.arrays import namespace
from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import Role, having
from unfoldr.io.raw.pulseq.sequence import PulseSequence
from unfoldr.io.reading import Choices
from unfoldr.mri.data.arrays import SERIES_AXES, Stored, axis_names, check_complex
from unfoldr.mri.data.header import Header, Timing
from unfoldr.mri.data.scan import MAX_PLANES, MAX_SIDE, Position, Scan, check_size
from unfoldr.mri.data.trajectory import Points
from unfoldr.mri.noncartesian.designs import spokes
from unfoldr.mri.noncartesian.scans import shot_scan, stacked
from unfoldr.mri.noncartesian.units import LONGEST_SHOT, GivenTrajectory

_ENCODED = ("shot", "sample")
_LONGEST_SPOKE = 4 * MAX_SIDE  # The largest matrix, oversampled four times.
_BART = {3: "coil", 5: "echo", 10: "time", 11: "repetition", 13: "slice", 14: "average", 15: "set"}


def array_shots(array: Stored | Tensor, header: Header, choices: Choices) -> Scan:
    """The scan in `array`, along the trajectory of the `choices`. A tensor stays attached."""
    given = choices.trajectory
    assert given is not None
    if not isinstance(array, Tensor):
        check_complex(array)
    shape = tuple(array.shape)
    names = (
        axis_names(choices.axes, shape, _ENCODED)
        if choices.axes
        else _guessed(shape, given, header.format)
    )
    if isinstance(given, PulseSequence) and not given.single:
        from unfoldr.io.raw.pulseq.arrays import sequence_shots  # It imports every correction.

        return sequence_shots(array, names, header, given, choices.matrix)
    if isinstance(given, PulseSequence):
        dwell = given.lines["dwell"][having(given.lines, Role.IMAGE)][0]
        header = replace(header, timing=Timing(float(dwell)))
    sizes = {name: size for name, size in zip(names, shape, strict=True) if name}
    shots, length, averages = sizes.get("shot", 1), sizes.get("sample", 1), sizes.get("average", 1)
    check_size(sizes.get("coil", 1), (1, 1), math.prod(shape) // (shots * length or 1))
    axes = {name: size for name, size in sizes.items() if name in (*SERIES_AXES, "slice")}
    timed = next((name for name in ("time", "repetition") if name in axes), "")
    frames = axes.get(timed, 1)
    if isinstance(given, str):
        _check_lengths(shots, length, _LONGEST_SPOKE)
        turning = (frames, shots) if given == "golden" and frames > 1 else (shots,)
        given = GivenTrajectory(
            spokes(given, math.prod(turning), length, 1).reshape(*turning, length, 2)
        )
    if given.points.shape[:-1] not in ((shots, length), (frames, shots, length)):
        raise _misfit(shape, given)
    given = given.folded()
    shots, length = given.points.shape[-3:-1]
    _check_lengths(shots, length, LONGEST_SHOT)
    points = np.broadcast_to(given.points, (frames, *given.points.shape[-3:]))

    def read(position: Position) -> tuple[Any, Points]:
        values: Any = array[tuple(position.get(name, slice(None)) if name else 0 for name in names)]
        values = values if isinstance(array, Tensor) else np.asarray(values, np.complex64)
        left = [name for name in sizes if name not in position]
        order = [left.index(name) for name in ("average", "coil", *_ENCODED) if name in left]
        values = namespace(values).moveaxis(values, order, sorted(order))
        return values.reshape(averages, -1, shots, length).mean(0), points[position.get(timed, 0)]

    reading = f"Read as {','.join(sizes)} ({'×'.join(map(str, sizes.values()))})."
    header = replace(header, notes=(reading, *header.notes))
    if depth := sizes.get("kz"):
        if points.shape[-1] == 3:
            raise UnfoldrError(
                "The trajectory is 3-D, so the samples cannot have an axis kz.",
                "Give them as coil,shot,sample; or for a stack, give one plane's trajectory.",
            )
        axes["slice"] = axes.get("slice", 1) * depth
    return shot_scan(stacked(read, depth) if depth else read, axes, given, choices.matrix, header)


def trajectory_among(arrays: Mapping[str, Stored]) -> str | None:
    """The one array of a file that is the trajectory of a larger complex one.

    It has sizes that the other has too, and moves smoothly to and from the centre.
    """
    found = []
    for name, array in arrays.items():
        own = [size for size in array.shape if size > 3]
        fits = any(
            other.dtype.kind == "c"
            and key != name
            and all(own.count(n) <= other.shape.count(n) for n in own)
            for key, other in arrays.items()
        )
        paired = array.dtype.kind == "f" and {2, 3} & {*array.shape[:1], *array.shape[-1:]}
        if fits and own and (array.dtype.kind == "c" or paired) and math.prod(array.shape) < 2**27:
            found += [name] if _is_smooth(array) else []
    return found[0] if len(found) == 1 else None


def _is_smooth(array: Stored) -> bool:
    try:
        points = GivenTrajectory.of(array[(slice(None),) * len(array.shape)]).points
    except UnfoldrError:
        return False
    radii, steps = (np.linalg.norm(each, axis=-1) for each in (points, np.diff(points, axis=-2)))
    top = radii.max()
    return bool(
        steps.size and steps.max() < 0.25 * top and radii.min() < 0.1 * top < np.median(radii) / 2
    )


def _guessed(shape: Sequence[int], given: GivenTrajectory | str, format: str) -> list[str | None]:
    """Axes go by the trajectory's sizes. Of the rest, the fastest is the coils."""
    column_major = format in ("matlab", "bart")
    free = [at for at in range(len(shape))[:: 1 if column_major else -1] if shape[at] > 1]
    wanted = [None, None] if isinstance(given, str) else given.points.shape[-2::-1]
    names: list[str | None] = [None] * len(shape)
    for name, size in zip(("sample", "shot", "time"), wanted, strict=False):
        fitting = [at for at in free if size in (None, shape[at])]
        if not fitting and size != 1:
            raise _misfit(shape, given)
        if fitting:
            free.remove(at := fitting[-1 if name == "time" and format != "matlab" else 0])
            names[at] = name
    if format == "bart" and set(free) <= set(_BART):
        rest = [_BART[at] for at in free]
    elif len(free) <= 2 - column_major:
        rest = ["coil", "slice"]
    else:
        raise UnfoldrError(
            f"The axes of its {'×'.join(map(str, shape))} array are ambiguous.",
            "Name them with --axes, such as time,coil,shot,sample or sample,shot,kz,coil.",
        )
    for at, name in zip(free, rest, strict=False):
        names[at] = name
    return names


def _check_lengths(shots: int, length: int, longest: int) -> None:
    if length > longest or shots > MAX_PLANES:
        raise UnfoldrError(
            f"The scan has {shots} shots of {length} samples, which is past the size limits.",
            "Give each shot a row of its own, and check the order of the axes with --axes.",
        )


def _misfit(shape: Sequence[int], given: GivenTrajectory | str) -> UnfoldrError:
    sizes = given if isinstance(given, str) else given.points.shape
    return UnfoldrError(
        f"The trajectory is {sizes}, as ([time,] shot, sample, axis), and does not fit samples "
        f"of the shape {tuple(shape)}.",
        "Give this scan's trajectory, or name the axes, as in --axes time,coil,shot,sample.",
    )
