"""``unfoldr simulate``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import unfoldr
from unfoldr import progress
from unfoldr.cli.options import Flag, MaskOptions, Output, Overwrite


def simulate_command(
    *images: Annotated[Path, Parameter(required=True)],
    output: Output,
    coils: int = 16,
    size: int = 192,
    slices: int | None = None,
    noise: float | None = None,
    seed: int = 0,
    series: Flag = False,
    trajectory: str | None = None,
    accel: str = "4",
    keep_names: Flag = False,
    overwrite: Overwrite = False,
) -> None:
    """Make fully sampled multi-coil scans from pictures, to train and test on.

    Args:
        images: NIfTI volumes, image files, .npy stacks, .npz series, or folders of them.
        output: The folder for the scans, one .h5 in fastMRI's layout for each input.
        coils: The number of receive coils.
        size: The longer side of the matrix. Smaller pictures keep their size.
        slices: Take this many from each volume. Default: all that show something.
        noise: The noise's standard deviation, relative to bright tissue. Default: 0.003 to 0.03.
        seed: Fixes the coils, the phase and the noise.
        series: Take every stack for the frames of one slice, as an .npz always is.
        trajectory: Sample along radial180, radial360, golden or spiral. Default: the full grid.
        accel: The net rate of that trajectory.
        keep_names: Name each scan by its picture's folder and file, which may name a person.
    """
    written = unfoldr.simulate(
        images,
        output,
        coils=coils,
        size=size,
        slices=slices,
        noise=noise,
        seed=seed,
        series=series,
        mask=MaskOptions(trajectory, accel).spec() if trajectory else None,
        keep_names=keep_names,
        overwrite=overwrite,
    )
    progress.note(f"Wrote {len(written)} simulated scans to {output}")
