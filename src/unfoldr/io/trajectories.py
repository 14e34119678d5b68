"""Trajectories from their files: NumPy, MATLAB, BART and Pulseq."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from unfoldr.arguments import Tensor
from unfoldr.core.arrays import as_numpy
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.arrays.plain import is_bart, read_array
from unfoldr.io.raw.pulseq.sequence import read_sequence
from unfoldr.mri.data.masks import SPOKES
from unfoldr.mri.noncartesian.units import LONGEST_PERIOD, LONGEST_SHOT, GivenTrajectory

TrajectorySource = str | os.PathLike[str] | NDArray[Any] | Tensor


def read_trajectory(source: TrajectorySource) -> GivenTrajectory | str:
    """The trajectory in a file or an array. The name of plain spokes stays a name."""
    if not isinstance(source, str | os.PathLike):
        return _trajectory(as_numpy(source))
    if str(source).lower() in SPOKES:
        return str(source).lower()
    if not (path := Path(source)).is_file() and not is_bart(path):
        raise UnfoldrError(
            f"There is no trajectory {source}.", f"Give a file, or one of: {', '.join(SPOKES)}."
        )
    if path.suffix.lower() == ".seq":
        with about(path):
            return read_sequence(path)
    with ExitStack() as resources:
        array = read_array(path, resources)
        with about(path):
            return _trajectory(array, is_bart(path) and len(array) == 3)


def _trajectory(array: NDArray[Any], bart: bool = False) -> GivenTrajectory:
    """A row too long for one shot must fold into many. Its start tells, before the rest is read."""
    if (count := max(array.shape, default=0)) > LONGEST_SHOT:
        start = _trajectory(array[(slice(2 * LONGEST_PERIOD),) * array.ndim], bart)
        if start.points.shape[-3] > 1 or not start.period(count):
            raise UnfoldrError(
                f"The trajectory has shots of {count} samples, which is past the size limits.",
                "Give each shot a row of its own.",
            )
    if bart:
        return replace(GivenTrajectory.of(array.real), in_cycles=True)
    return GivenTrajectory.of(array)
