"""Options that several commands share."""

from dataclasses import dataclass
from typing import Any

from cyclopts import Parameter


@Parameter(name="*", group="Mask")
@dataclass(frozen=True)
class MaskOptions:
    """How to undersample.

    Args:
        mask: line, grid, random, equispaced (fastMRI's two) or poisson. Default: line, or grid
            for a rate like 3x3.
        accel: The stride of a line or grid mask (4, 3x3), or the net rate of the others.
        acs: The width of the fully sampled centre. Default: 24, or fastMRI's share of the lines.
        seed: With the file's name, fixes the random masks.
    """

    mask: str | None = None
    accel: str = "4"
    acs: int | None = None
    seed: int = 0

    def spec(self) -> Any:
        from unfoldr.mri.masks import MaskSpec

        return MaskSpec(self.mask, self.accel, self.acs, self.seed)
