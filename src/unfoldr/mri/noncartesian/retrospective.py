"""Sample a fully sampled plane by a `MaskSpec`: under a mask, or along a trajectory."""

import math

import torch
from torch import Tensor

from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.noncartesian.density import density_weights
from unfoldr.mri.noncartesian.designs import spiral, spokes
from unfoldr.mri.noncartesian.shots import Shots, sampled_along

_INTERLEAVES = 8
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def designed(spec: MaskSpec, shape: tuple[int, int], frame: int = 0) -> Tensor:
    """The trajectory ``(shot, sample, 2)``: as long as the lines of a mask at that net rate."""
    side, kind = max(shape), (spec.kind or "").lower()
    if kind == "spiral":
        points = spiral(_INTERLEAVES, side, spec.rate, frame * _GOLDEN_RATIO % 1)
    else:
        count = max(1, math.floor(side / spec.rate))
        points = spokes(kind, count, 2 * side, side, frame * count * (kind == "golden"))
    return points * torch.tensor(shape) / side


def resampled_by(spec: MaskSpec, plane: KSpace, name: str = "", frame: int = 0) -> KSpace:
    """What a faster scan would have measured of a `frame` of the file `name`.

    A plane that has a trajectory keeps a share of its shots.
    """
    if isinstance(plane, Shots):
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


def _thinned(plane: Shots, rate: float) -> Shots:
    """Evenly spaced shots, or the first ones if those cover more, as at the golden angle."""
    count = max(1, round(len(plane.trajectory) / rate))
    first = torch.arange(count)
    kept = max(
        (first * len(plane.trajectory) // count, first),
        key=lambda at: float(
            density_weights(plane.trajectory[at].flatten(0, 1), plane.matrix).sum()
        ),
    )
    return plane.holding(Shots.along(plane.samples[:, kept], plane.trajectory[kept], plane.matrix))
