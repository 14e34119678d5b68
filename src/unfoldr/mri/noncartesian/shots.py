"""K-space that was measured along a trajectory."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.arguments import checked
from unfoldr.core.filters import high_pass
from unfoldr.core.fourier import fft, ifft
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.sampling import Sampling
from unfoldr.mri.noncartesian.density import density_weights, hull_mask
from unfoldr.mri.noncartesian.nufft import Nufft


@dataclass(frozen=True)
class Shots(KSpace):
    """A `KSpace` whose `samples` are ``(coil, shot, sample)``, and whose `mask` marks those in use.

    Attributes:
        trajectory: ``(shot, sample, 2)``, as (ky, kx) in cycles per field of view.
        matrix: The size of the picture, and of the Cartesian k-space that methods complete.
    """

    trajectory: Tensor = field(kw_only=True)
    matrix: tuple[int, int] = field(kw_only=True)

    @classmethod
    @checked
    def along(
        cls,
        samples: Tensor | NDArray[Any],
        trajectory: Tensor | NDArray[Any],
        matrix: int | tuple[int, int],
    ) -> "Shots":
        """Check and wrap. Samples that are all zero, or finer than the matrix, go unused."""
        plain = KSpace.of(samples)
        points = (
            trajectory if isinstance(trajectory, Tensor) else torch.from_numpy(np.array(trajectory))
        )
        if points.shape != (*plain.shape, 2) or points.is_complex():
            raise UnfoldrError(
                f"The trajectory has the shape {tuple(points.shape)}, and the samples "
                f"{tuple(plain.samples.shape)}.",
                "Give samples (coil, shot, sample), and a real trajectory (shot, sample, 2).",
            )
        shape = (matrix, matrix) if isinstance(matrix, int) else matrix
        points = points.detach().to(plain.mask.device, torch.float32)
        mask = (plain.samples != 0).any(0) & (
            points.abs() <= points.new_tensor(shape) / 2 + 0.5
        ).all(-1)
        whole = slice(0, mask.shape[0]), slice(0, mask.shape[1])
        return cls(plain.samples * mask, Sampling(mask, whole), trajectory=points, matrix=shape)

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix

    @property
    def points(self) -> Tensor:
        """Those in use, ``(point, 2)``."""
        return self.trajectory[self.mask]

    @property
    def has_gaps(self) -> bool:
        return bool(self.mask.any())

    @property
    def acceleration(self) -> float:
        """The area within reach, over the part of it that lies beside a sample."""
        if not self.mask.any():
            return 1.0
        return max(1.0, float(self.reach().sum() / density_weights(self.points, self.matrix).sum()))

    @property
    def missing_share(self) -> float:
        return float(self.reach().float().mean()) * (1 - 1 / self.acceleration)

    def mirrored(self) -> "Shots":
        return self

    def reach(self) -> Tensor:
        """The mask of the Cartesian samples that the trajectory set out to cover."""
        return hull_mask(self.trajectory.flatten(0, 1), self.matrix)

    def predicted(self, samples: Tensor, mask: Tensor) -> Tensor:
        return Nufft(self.trajectory[mask], self.matrix).forward(ifft(samples))

    def holding(self, other: "Shots") -> "Shots":
        """The samples of `other`, with what else is known of this scan."""
        return replace(other, noise=self.noise, maps=self.maps, reference=self.reference)

    @property
    def calibration_shape(self) -> tuple[int, int]:
        return 0, 0

    def calibration(self, least: int) -> Tensor:
        raise UnfoldrError(
            "This method needs Cartesian samples, and the scan has a trajectory.",
            "Use auto, sense, l1-wavelet, or zero-filled for gridding.",
        )

    def completed(self, estimate: Tensor) -> Tensor:
        """No sample lies on the grid. The solver has made `estimate` agree with them."""
        return estimate

    def gridded(self) -> Tensor:
        if not self.mask.any():
            return self.samples.new_zeros(self.coils, *self.matrix)
        weighted = self.samples[:, self.mask] * density_weights(self.points, self.matrix)
        return fft(Nufft(self.points, self.matrix).adjoint(weighted))

    def fine_detail(self) -> tuple[list[Tensor], Tensor]:
        points = self.points
        weights = density_weights(points, self.matrix)
        window = high_pass(points.norm(dim=1) / points.norm(dim=1).max().clamp_min(1))
        nufft, detail = (
            Nufft(points, self.matrix, 1e-3),
            self.samples[:, self.mask] * weights * window,
        )
        halves = [nufft.adjoint(detail * half) for half in (points[:, 1] < 0, points[:, 1] >= 0)]
        return halves, (weights * window.square()).sum() / (2 * halves[0][0].numel())


def sampled_along(samples: Tensor, trajectory: Tensor) -> Shots:
    """What a scan along `trajectory` would measure of Cartesian k-space ``(coil, ky, kx)``."""
    shape, trajectory = (samples.shape[1], samples.shape[2]), trajectory.to(samples.device)
    values = Nufft(trajectory.flatten(0, 1), shape).forward(ifft(samples))
    return Shots.along(values.unflatten(1, trajectory.shape[:2]), trajectory, shape)


def pooled(frames: Iterable[KSpace]) -> Shots:
    """The shots of all `frames`, as one scan."""
    first, *_ = shots = cast(list[Shots], list(frames))
    samples, trajectory = (
        torch.cat([f.samples for f in shots], 1),
        torch.cat([f.trajectory for f in shots]),
    )
    return first.holding(Shots.along(samples, trajectory, first.matrix))
