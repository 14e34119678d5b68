"""Options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

Flag = Annotated[bool, Parameter(negative=())]
Output = Annotated[Path, Parameter(alias="-o")]
Overwrite = Annotated[
    bool,
    Parameter(
        negative=(),
        help="Also replace files that are not unfoldr's own of the same kind, but never an input.",
    ),
]
DeviceName = Annotated[
    str | None, Parameter(help="cpu, cuda, cuda:1 or mps. Default: CUDA where present, or the CPU.")
]
Axes = Annotated[
    str | None,
    Parameter(help="The names of an array's axes, such as kx,ky,coil or echo,coil,ky,kx."),
]
TrajectoryName = Annotated[
    str | None,
    Parameter(
        help="For radial or spiral samples: a .npy, .cfl, .mat or Pulseq .seq file; or for plain "
        "spokes radial180, radial360 or golden."
    ),
]
MatrixSide = Annotated[
    int | None, Parameter(help="The picture's side, on a trajectory. Default: by its reach.")
]
FrameShots = Annotated[
    int | None, Parameter(help="Cut a scan on a trajectory into frames of this many shots.")
]
Variable = Annotated[
    str | None,
    Parameter(help="Which MATLAB array, ISMRMRD group or twix measurement, if there are several."),
]


@Parameter(name="*", group="Mask")
@dataclass(frozen=True)
class MaskOptions:
    """How to undersample.

    Args:
        mask: line, grid, random, equispaced (fastMRI's two) or poisson; for a time series also
            interleaved or kt-random; or the trajectories radial180, radial360, golden or spiral.
            Default: line, or grid for a rate like 3x3.
        accel: The stride of a line, grid or interleaved mask (4, 3x3), or the others' net rate.
        acs: The width of the fully sampled centre. Default: 24; for fastMRI's masks its share of
            the lines; 4 for interleaved and kt-random.
        shift: The lines by which an interleaved mask moves in each frame. Default: 3 for a stride
            of 8, and likewise for others.
        seed: With the file's name, fixes the random masks.
    """

    mask: str | None = None
    accel: str = "4"
    acs: int | None = None
    shift: int | None = None
    seed: int = 0

    def spec(self) -> Any:
        from unfoldr.mri.data.masks import MaskSpec

        return MaskSpec(self.mask, self.accel, self.acs, self.seed, self.shift)
