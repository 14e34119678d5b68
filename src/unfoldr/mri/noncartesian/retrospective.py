"""Sample a fully sampled plane by a `MaskSpec`: under a mask, or along a trajectory."""

import math
from typing import cast

import numpy as np
from torch import Tensor

from unfoldr.core.arrays import as_numpy
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.data.trajectory import NonCartesian, Points
from unfoldr.mri.noncartesian.designs import spiral, spokes

_INTERLEAVES = 8
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def designed(spec: MaskSpec, shape: tuple[int, ...], frame: int = 0) -> Points:
    """The trajectory ``(shot, sample, 2)``: as long as the lines of a mask at that net rate."""
    side, kind = max(shape), (spec.kind or "").lower()
    if kind == "spiral":
        points = spiral(_INTERLEAVES, side, spec.rate, frame * _GOLDEN_RATIO % 1)
    else:
        count = max(1, math.floor(side / spec.rate))
        points = spokes(kind, count, 2 * side, side, frame * count * (kind == "golden"))
    return (points * shape / side).astype(np.float32)


def resampled_by(spec: MaskSpec, plane: KSpace, name: str = "", frame: int = 0) -> KSpace:
    """What a faster scan would have measured of a `frame` of the file `name`.

    A plane that has a trajectory keeps a share of its shots.
    """
    if not plane.sampling.on_grid:
        if spec.kind is not None:
            raise UnfoldrError(
                f"The scan has a trajectory, so it takes no {spec.kind} mask.",
                "Give --accel alone, to keep that share of its shots.",
            )
        return _thinned(plane, spec.rate)
    if not spec.has_trajectory:
        return plane.undersampled(spec.make(plane.shape, name, frame))
    if plane.acceleration > 1.3:
        raise UnfoldrError(
            "The scan is undersampled, so its samples along a trajectory are unknown.",
            "Give a fully sampled scan.",
        )
    return sampled_along(plane.samples, designed(spec, plane.shape, frame))


def sampled_along(samples: Tensor, trajectory: Points | Tensor) -> KSpace:
    """What a scan along `trajectory` would measure of Cartesian k-space ``(coil, ky, kx)``."""
    full = KSpace.of(samples)
    return full.scanned(
        full.samples, NonCartesian.of(as_numpy(trajectory).astype(np.float32), full.shape)
    )


def _thinned(plane: KSpace, rate: float) -> KSpace:
    """Evenly spaced shots, or the first ones if those cover more, as at the golden angle."""
    shots = len(plane.mask)
    first = np.arange(max(1, round(shots / rate)))
    choices = map(plane.of_shots, (first * shots // len(first), first))
    return max(choices, key=lambda each: cast(NonCartesian, each.sampling).weights.sum())
