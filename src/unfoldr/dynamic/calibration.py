"""One `Calibration` for a whole series, from its time average."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unfoldr.core.filters import blur, power
from unfoldr.core.lazy import Lazy
from unfoldr.dynamic.operator import SeriesProblem, joined, parts
from unfoldr.dynamic.series import WIDEST_CENTRE, TimeAverage
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.calibration import Calibration, calibrate
from unfoldr.mri.conditioning import mix
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.encoding import Sensitivities

_FEW_GAPS = 0.2  # Lines that a random mask never drew are left to the temporal network.


@dataclass(frozen=True)
class SeriesCalibration:
    """How the frames of a series become a `SeriesProblem`, and the way back.

    Attributes:
        still: The calibration of the time `average`.
        maps: Its sets that hold signal.
        start: The picture of the average, as one frame.
    """

    average: TimeAverage
    still: Calibration
    maps: Sensitivities
    start: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, average: TimeAverage, spatial: UnrolledAdmm | None) -> "SeriesCalibration":
        """The `spatial` network, if there is one, fills the samples that no frame has measured."""
        still = calibrate(average.latest, average.mean(), average.mask, WIDEST_CENTRE)
        maps, problem = (
            Sensitivities(still.maps.vectors[: still.maps.needed]),
            still.problem(still.scan),
        )
        images = problem.start
        if spatial is not None and problem.missing > _FEW_GAPS:
            images, _ = spatial.to(images.device)(problem)
        return cls(average, still, maps, parts(maps.adjoint(images))[None])

    def problem(self, frames: Iterable[KSpace]) -> SeriesProblem:
        problems = map(self.still.problem, map(self.still.white.apply, frames))
        seen, samplers = zip(
            *((parts(self.maps.adjoint(each.images)), each.sampler) for each in problems),
            strict=True,
        )
        vectors = self.maps.vectors
        weights = self.still.maps.weights()[: len(vectors), None]
        return SeriesProblem(
            torch.stack(seen), samplers, vectors, weights, self.start, self.still.noise
        )

    def combined(self, samples: Tensor) -> Tensor:
        """From the scanner's Cartesian k-space to an image ``(set, 2, y, x)``."""
        return parts(self.maps.adjoint(self.still.images(samples)))

    def spread(self, image: Tensor) -> Tensor:
        """The inverse of `combined`."""
        return self.still.kspace(self.maps.forward(joined(image)))

    def misfit(self, kspace: KSpace, image: Tensor) -> KSpace:
        """What `image` leaves unexplained of its frame's samples."""
        return replace(kspace, samples=(kspace.samples - self.spread(image)) * kspace.mask)

    def remainder(self, misfits: TimeAverage) -> Tensor:
        """What the maps miss in all frames alike: the mean misfit, if it is above the noise."""
        mean = misfits.mean()
        white = mix(self.still.white.forward, mean.detach())
        return mean * (1 - 1 / blur(power(white).mean(0) * misfits.counts, 2.0).clamp_min(1))

    def result(
        self, kspace: KSpace, image: Tensor, remainder: Tensor | float = 0.0
    ) -> Reconstruction:
        """The frame `kspace`, completed by its estimated `image`."""
        kspace, explained = self.average.within(kspace), self.maps.forward(joined(image))
        white = replace(self.still.white, original=kspace)
        result = white.restore(
            self.still.solved(white.apply(kspace), lambda own: (explained, own.floor(explained)))
        )
        return replace(result, kspace=result.kspace + remainder * kspace.sampling.missing)

    def results(self, frames: Sequence[KSpace], images: Sequence[Tensor]) -> Lazy[Reconstruction]:
        """Those of a whole series."""
        remainder = self.remainder(TimeAverage.of(map(self.misfit, frames, images)))
        return Lazy(lambda at: self.result(frames[at], images[at], remainder), range(len(frames)))
