"""unfoldr's own file of samples along a trajectory: HDF5 with ``kspace`` and ``trajectory``."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from unfoldr import progress
from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.fastmri_output import new_hdf5
from unfoldr.io.arrays.shots import array_shots
from unfoldr.io.arrays.variables import Hdf5Array
from unfoldr.io.hdf5 import check_stored, open_hdf5
from unfoldr.io.reading import Choices, parsing, pick_variable
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.data.trajectory import NonCartesian
from unfoldr.mri.noncartesian.units import GivenTrajectory

SHOTS_VERSION = 1


def read_shots(path: Path, choices: Choices, resources: ExitStack) -> Scan | None:
    file = open_hdf5(path, resources)
    if "software" not in file.attrs or "trajectory" not in file:
        return None
    with parsing():
        if file.attrs["format_version"] > SHOTS_VERSION:
            raise UnfoldrError("A later release wrote this file.", "Upgrade unfoldr.")
        samples, points = (Hdf5Array(file[name], False) for name in ("kspace", "trajectory"))
        matrix = tuple(map(int, file.attrs["matrix"]))
        x, y, z = map(float, file.attrs.get("fov", (0, 0, 0)))
        subject, simulated = file.attrs.get("subject"), bool(file.attrs["simulated"])
        axes, shown = file.attrs["axes"], file.attrs["picture_axes"].split(",")
    check_stored(samples.dataset)
    pick_variable(["kspace"], choices.variable, "arrays of samples")
    own = GivenTrajectory(points[()], True, matrix, (x, y, z) if x else None)
    choices = replace(choices, axes=choices.axes or axes, trajectory=choices.trajectory or own)
    scan = array_shots(samples, Header("hdf5", subject=subject, simulated=simulated), choices)
    return replace(scan, order=(*scan.order[: -len(matrix)], *shown))


def write_shots(path: Path, scan: Scan, record: Mapping[str, str]) -> None:
    """The trajectory is ``([time,] shot, sample, axis)``, in cycles per field of view."""
    assert scan.shots
    if path.suffix.lower() != ".h5":
        raise UnfoldrError(f"{path.name} cannot hold a trajectory too.", "End its name in .h5.")
    timed, image = scan.time_axis or "", scan.image_shape
    points = np.full((scan.axes.get(timed, 1), *scan.shots, len(image)), np.nan, np.float32)
    gain = math.sqrt(math.prod(image) / math.prod(scan.shape))
    with new_hdf5(path) as (file, disk):
        samples = file.create_dataset(
            "kspace", (*scan.axes.values(), scan.coils, *scan.shots), "c8"
        )
        for at, plane in enumerate(disk.while_sound(progress.track(scan, "Sampling"))):
            position = scan.position(at)
            own = cast(NonCartesian, plane.sampling).points * image / scan.shape
            if abs(points[position.get(timed, 0)] - own).max() > 1e-3:
                raise UnfoldrError(
                    "Its slices or echoes have different trajectories.", "Write each alone."
                )
            samples[tuple(position.values())] = plane.samples.numpy() / gain
            points[position.get(timed, 0)] = own
        file["trajectory"] = points if timed else points[0]
        file.attrs.update(record, axes=",".join([*scan.axes, "coil,shot,sample"]), matrix=image)
        file.attrs.update(format_version=SHOTS_VERSION, simulated=scan.header.simulated)
        file.attrs["picture_axes"] = ",".join(
            name for name in scan.order if name in scan.plane_axes
        )
        if spacing := scan.header.geometry.spacing:
            file.attrs["fov"] = np.multiply(spacing, (*image[::-1], 1)[:3])
        if subject := scan.header.public_subject:
            file.attrs["subject"] = subject
