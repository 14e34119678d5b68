"""Trajectories from their files: NumPy, MATLAB, BART and Pulseq."""

import os
import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.errors import UnfoldrError, about
from unfoldr.io.arrays.plain import is_bart, read_array
from unfoldr.io.reading import parsing
from unfoldr.mri.noncartesian.designs import SPOKES
from unfoldr.mri.noncartesian.units import Trajectory, planar

TrajectorySource = str | os.PathLike[str] | NDArray[Any] | Tensor


def read_trajectory(source: TrajectorySource) -> Trajectory | str:
    """The trajectory in a file or an array. The name of plain spokes stays a name."""
    if not isinstance(source, str | os.PathLike):
        return Trajectory.of(source.numpy(force=True) if isinstance(source, Tensor) else source)
    if str(source).lower() in SPOKES:
        return str(source).lower()
    if not (path := Path(source)).is_file() and not is_bart(path):
        raise UnfoldrError(
            f"There is no trajectory {source}.", f"Give a file, or one of: {', '.join(SPOKES)}."
        )
    if path.suffix.lower() == ".seq":
        with about(path), parsing():
            return _pulseq(path)
    with ExitStack() as resources:
        array = np.array(read_array(path, resources))
    with about(path):
        if is_bart(path) and len(array) == 3:
            return replace(Trajectory.of(planar(array.real)), in_cycles=True)
        return Trajectory.of(array)


def _pulseq(path: Path) -> Trajectory:
    """A shot for each of the sequence's readouts, by PyPulseq."""
    from pypulseq import Sequence

    sequence = Sequence()
    with warnings.catch_warnings(action="ignore"):  # They are advice to its author.
        sequence.read(str(path))
        waves = sequence.calculate_kspace()[0]
    readouts = (sequence.get_block(number).adc for number in sequence.block_events)
    lengths = {int(readout.num_samples) for readout in readouts if readout is not None}
    if len(lengths) != 1:
        raise UnfoldrError(
            f"The sequence has readouts of {sorted(lengths) or 0} samples.",
            "Save the trajectory of the imaging readouts as a .npy array.",
        )
    waves = planar(waves).reshape(-1, lengths.pop())
    metres = np.ravel(sequence.definitions.get("FOV", ()))
    if len(metres) != 3:
        return Trajectory(np.stack([waves.imag, waves.real], -1).astype(np.float32))
    x, y, z = (metres * (1 if metres.max() < 2 else 1e-3)).tolist()  # Old files give millimetres.
    points = np.stack([waves.imag * y, waves.real * x], -1).astype(np.float32)
    return Trajectory(points, in_cycles=True, fov=(1000 * x, 1000 * y, 1000 * z))
