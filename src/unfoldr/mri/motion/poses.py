"""Where the object lay during each shot, and the operator that this makes of a sampling."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.fourier import resize
from unfoldr.core.nufft import TOLERANCE
from unfoldr.mri.data.physics import Physics
from unfoldr.mri.data.sampling import Sampling
from unfoldr.mri.data.trajectory import NonCartesian
from unfoldr.mri.effect import Effect
from unfoldr.mri.encoding import Sampler
from unfoldr.mri.noncartesian.gridding import MOST_POINTS, Gridding
from unfoldr.mri.noncartesian.nufft import Nufft


@dataclass(frozen=True, eq=False)
class Poses(Physics):
    """In each shot, what the image has at r lay at ``R r + t``, with r from the view's centre.

    Attributes:
        shots: The shot of each sample: ``(ky, kx)`` on the grid, and else ``(readout, 1)``.
        view: The length of the field of view along each axis of the image, over the longest.
        values: ``(shot, parameter)``: t in that unit, and then the angles of R in radians. There
            is one for each pair of axes, which turns the later axis towards the earlier.
        tolerance: The relative error to allow the transform.
    """

    shots: NDArray[np.integer]
    view: Tensor
    values: Tensor
    tolerance: float = TOLERANCE

    @property
    def generators(self) -> Tensor:
        """The derivative of R by each angle."""
        unit = torch.eye(len(self.view))
        planes = [torch.outer(*pair) for pair in itertools.combinations(unit, 2)]
        return torch.stack([each - each.T for each in planes])

    @property
    def levers(self) -> Tensor:
        """How far each parameter moves tissue, which lies some 0.3 of the view from its centre."""
        return torch.tensor([1.0] * len(self.view) + [0.3] * len(self.generators))

    def labels(self, sampling: Sampling) -> Tensor:
        """The shot of each measured sample."""
        shots = resize(self.shots, sampling.shape) if sampling.on_grid else self.shots
        return torch.from_numpy(np.broadcast_to(shots, sampling.mask.shape)[sampling.mask]).long()

    def seen(self, sampling: Sampling) -> tuple[Tensor, Tensor]:
        """The points of the image's k-space that the samples measure, and the phase they add."""
        labels, axes = self.labels(sampling), len(self.view)
        waves = points_of(sampling) / self.view
        turns = torch.linalg.matrix_exp(torch.tensordot(self.values[:, axes:], self.generators, 1))
        turned = sum(waves[:, at, None] * turns[labels, at] for at in range(axes))
        cycles = (waves * self.values[labels, :axes]).sum(1)
        return turned * self.view, torch.exp(-2j * math.pi * cycles)

    def about(self, origin: Tensor) -> Self:
        """The same motion, for an image that lies in the pose `origin`."""
        axes = len(self.view)
        values = self.values - origin
        turns = torch.linalg.matrix_exp(torch.tensordot(values[:, axes:], self.generators, 1))
        values[:, :axes] = self.values[:, :axes] - turns @ origin[:axes]
        return replace(self, values=values)

    def on(self, fourier: Sampler, sampling: Sampling) -> Sampler:
        return Moved(fourier, *self.seen(sampling), self.tolerance)


class Moved(Effect):
    """It stands in for a bare transform: a turn moves a shot's `points`, and a shift phases them.

    So the coils move with the object, and the cost does not grow with the number of shots.
    """

    def __init__(self, fourier: Sampler, points: Tensor, phases: Tensor, tolerance: float) -> None:
        super().__init__(fourier)
        stored = len(self.dims) == 2 and len(points) <= MOST_POINTS
        self._nufft = (Gridding if stored else Nufft)(points, tuple(self.coverage.shape), tolerance)
        self._factors = phases.to(self.coverage.device) * getattr(fourier, "roots", 1)

    def forward(self, images: Tensor) -> Tensor:
        return self._nufft.forward(images) * self._factors

    def adjoint(self, samples: Tensor) -> Tensor:
        return self._nufft.adjoint(samples * self._factors.conj())


def points_of(sampling: Sampling) -> Tensor:
    """Those of the measured samples, ``(sample, axis)``, in cycles per field of view."""
    if sampling.on_grid:
        return torch.from_numpy(np.argwhere(sampling.mask) - np.array(sampling.shape) // 2).float()
    return torch.from_numpy(cast(NonCartesian, sampling).used)
