"""Trajectories from their files: NumPy, MATLAB, BART and Pulseq."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.arguments import Tensor
from unfoldr.core.arrays import as_numpy
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.arrays.plain import is_bart, read_array
from unfoldr.io.raw.pulseq.sequence import read_sequence
from unfoldr.mri.data.masks import SPOKES
from unfoldr.mri.noncartesian.units import GivenTrajectory, planar

TrajectorySource = str | os.PathLike[str] | NDArray[Any] | Tensor


def read_trajectory(source: TrajectorySource) -> GivenTrajectory | str:
    """The trajectory in a file or an array. The name of plain spokes stays a name."""
    if not isinstance(source, str | os.PathLike):
        return GivenTrajectory.of(as_numpy(source))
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
        array = np.array(read_array(path, resources))
    with about(path):
        if is_bart(path) and len(array) == 3:
            return replace(GivenTrajectory.of(planar(array.real)), in_cycles=True)
        return GivenTrajectory.of(array)
