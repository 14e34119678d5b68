"""``unfoldr geometry``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import unfoldr
from unfoldr.cli.options import Output, Overwrite


def geometry_command(
    model: Path,
    file: Path,
    /,
    *,
    output: Output,
    pixel: tuple[int, int] | None = None,
    plane: Annotated[int | None, Parameter(name="--slice")] = None,
    axes: str | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Show the frozen linear map, the frames and the linear regions of a trained MRI network.

    Args:
        model: A run folder or a .safetensors file.
        file: A scan. If it is fully sampled, it is undersampled as in the model's training.
        output: The folder for the pictures and summary.json.
        pixel: The row and column whose basis pictures are drawn. Default: the centre.
        plane: The slice, counted from zero. Default: the middle one.
        axes: The order of an array's axes, such as kx,ky,coil.
    """
    summary = unfoldr.inspect_geometry(
        model, file, output, pixel=pixel, plane=plane, axes=axes, overwrite=overwrite
    )
    print(f"The frozen map is off by {summary['frozen_error']:.1e} of the output.")
    print(f"{summary['regions']} linear regions lie between the slice and its shift by a pixel.")
    print(f"The pictures and summary.json are in {output}")
