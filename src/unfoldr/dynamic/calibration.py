"""One noise model and one set of coil maps for a whole series, from its time average."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unfoldr.core.filters import blur, power
from unfoldr.dynamic.operator import SeriesProblem, joined, parts
from unfoldr.dynamic.series import WIDEST_CENTRE, Lazy, TimeAverage
from unfoldr.mri.auto.admm import FOLDED, UnrolledAdmm
from unfoldr.mri.calibration import at_most
from unfoldr.mri.conditioning import Whitened, mix, whiten
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.encoding import Frame, Problem, Sensitivities, pose
from unfoldr.mri.espirit import SMALLEST_CENTRE


@dataclass(frozen=True)
class Calibration:
    """How the frames of a series become a `SeriesProblem`, and the way back.

    Attributes:
        still: The time average, posed as a scan of its own.
        start: Its picture, as one frame.
    """

    history: TimeAverage
    white: Whitened
    frame: Frame
    still: Problem
    maps: Sensitivities
    start: Tensor

    def problem(self, frames: Iterable[KSpace]) -> SeriesProblem:
        seen, masks = zip(
            *((self.combined(each.samples), self.frame.region(each.mask)) for each in frames),
            strict=True,
        )
        vectors, noise = self.maps.vectors, self.still.noise
        weights = self.still.weights()[: len(vectors), None]
        return SeriesProblem(
            torch.stack(seen), torch.stack(masks), vectors, weights, self.start, noise
        )

    def combined(self, samples: Tensor) -> Tensor:
        """From the scanner's k-space to an image ``(set, 2, y, x)``."""
        return parts(self.maps.adjoint(self.coil_images(samples)))

    def spread(self, image: Tensor) -> Tensor:
        """The inverse of `combined`."""
        return mix(self.white.backward, self.frame.kspace(self.maps.forward(joined(image))))

    def misfit(self, kspace: KSpace, image: Tensor) -> KSpace:
        """What `image` leaves unexplained of its frame's samples."""
        return replace(kspace, samples=(kspace.samples - self.spread(image)) * kspace.mask)

    def remainder(self, misfits: TimeAverage) -> Tensor:
        """What the maps miss in all frames alike: the mean misfit, if it is above the noise."""
        mean = misfits.average()
        noises = blur(power(mix(self.white.forward, mean.detach())).mean(0) * misfits.counts, 2.0)
        return mean * (1 - 1 / noises.clamp_min(1))

    def result(
        self, kspace: KSpace, image: Tensor, remainder: Tensor | float = 0.0
    ) -> Reconstruction:
        """The frame `kspace`, completed by its estimated `image`."""
        kspace = self.history.within(kspace)
        mask, missing = map(self.frame.region, (kspace.mask, kspace.sampling.missing))
        own = self.still._replace(
            images=self.coil_images(kspace.samples), mask=mask, missing=missing
        )
        explained = self.maps.forward(joined(image))
        white = self.frame.outward(explained, own.floor(explained))
        result = replace(self.white, original=kspace).restore(white)
        return replace(result, kspace=result.kspace + remainder * kspace.sampling.missing)

    def results(self, frames: Sequence[KSpace], images: Sequence[Tensor]) -> Lazy[Reconstruction]:
        """Those of a whole series."""
        remainder = self.remainder(TimeAverage.of(map(self.misfit, frames, images)))
        return Lazy(lambda at: self.result(frames[at], images[at], remainder), range(len(frames)))

    def coil_images(self, samples: Tensor) -> Tensor:
        """From the scanner's k-space to the problem's virtual coils."""
        return self.frame.inward(mix(self.white.forward, samples))


@torch.no_grad()
def calibrate(history: TimeAverage, spatial: UnrolledAdmm | None) -> Calibration:
    """The `spatial` network, if there is one, fills the samples that no frame has measured."""
    white = whiten(history.latest)
    average = replace(white.kspace, samples=mix(white.forward, history.average()))
    block = at_most(average.calibration(SMALLEST_CENTRE), WIDEST_CENTRE)
    still, frame = pose(replace(average, reference=block), history.mask)
    maps = Sensitivities(still.vectors[: 2 if still.shares.min() > FOLDED else 1])
    images = still.images
    if spatial is not None and _has_gaps(still):
        images, _ = spatial.to(images.device)(still)
    return Calibration(history, white, frame, still, maps, parts(maps.adjoint(images))[None])


def _has_gaps(still: Problem) -> bool:
    """A few lines that a random mask never drew are left to the temporal network."""
    return bool(still.missing.float().mean() > 0.2)
