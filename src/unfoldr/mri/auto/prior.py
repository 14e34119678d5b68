"""What the default method asks of its learned prior. `models.auto.PRIORS` lists the priors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unfoldr.core.filters import blur, phase_of

_BATCH_PIXELS = 2**17
_PASSES = 2
_SMOOTH = 3.5  # The blur, in pixels, that leaves the phase which training took out.
_VIEWS: tuple[tuple[list[int], bool], ...] = (
    ([], False),
    ([-2, -1], True),
    ([-1], False),
    ([-2], True),
)


class Memory(NamedTuple):
    """What one call leaves for the next: its estimate, and any features that it wants again."""

    estimate: Tensor
    features: Sequence[Tensor] = ()


class Prior(nn.Module, ABC):
    """A denoiser of complex images, in which bright tissue is about 1 and the smooth phase is 0."""

    @abstractmethod
    def forward(
        self, image: Tensor, noise: Tensor, memory: Memory | None = None, index: int = 0
    ) -> Memory:
        """Denoise neighbouring planes ``(batch, y, x)``.

        Args:
            image: The noisy planes.
            noise: The standard deviation of each complex pixel.
            memory: What the last round left of the same planes. It may lack its features.
            index: The number of the round.
        """

    def passes(self, image: Tensor, noise: Tensor, count: int) -> Tensor:
        """The estimate after `count` calls on the same image."""
        memory = self(image, noise)
        for _ in range(count - 1):
            memory = self(image, noise, memory)
        return memory.estimate

    def averaged(self, image: Tensor, noise: Tensor) -> Tensor:
        """Its best estimate outside the rounds: the mean over four flipped and turned views."""
        made = []
        for flips, turned in _VIEWS:
            view, level = (each.flip(flips) for each in (image, noise.expand(image.shape)))
            view = (
                self.passes(view.mT, level.mT, _PASSES).mT
                if turned
                else self.passes(view, level, _PASSES)
            )
            made.append(view.flip(flips))
        return torch.stack(made).mean(0)


def denoised(prior: Prior, images: Tensor, noise: Tensor) -> Tensor:
    """Real or complex `images` ``(..., y, x)`` of any scale and phase, without their `noise`."""
    planes, levels = (
        each.reshape(-1, *images.shape[-2:]) for each in (images, noise.expand(images.shape))
    )
    planes = planes.to(torch.promote_types(planes.dtype, torch.float32))
    made = []
    for batch, level in zip(batches(planes), batches(levels), strict=True):
        peak = batch.detach().abs().amax((1, 2), keepdim=True)
        scale = torch.where(peak > 0, peak, 1)  # An empty plane stays so.
        noisy, level = (batch / scale).to(torch.complex64), (level / scale).float()
        if batch.is_complex():
            turn = _smooth_phase(noisy)
            change = prior.averaged(noisy * turn.conj(), level) * turn - noisy
        else:  # It knows images whose air is 0, and noise that has an imaginary half too.
            noisy = noisy - blur(noisy.real, _SMOOTH).amin((1, 2), keepdim=True)
            change = (prior.averaged(noisy, math.sqrt(2) * level) - noisy).real
        made.append(batch + peak * change * (level > 0))
    return torch.cat(made).reshape(images.shape)


def _smooth_phase(images: Tensor) -> Tensor:
    """The mean slope is taken out first, since a steep one would cancel in the blur."""
    ramp = torch.ones_like(images)
    for axis in (-2, -1):
        slope = (images * images.roll(1, axis).conj()).sum((1, 2), keepdim=True).angle()
        places = torch.arange(images.shape[axis], device=images.device).unsqueeze(-3 - axis)
        ramp = ramp * torch.exp(1j * slope * places)
    return ramp * phase_of(blur(images * ramp.conj(), _SMOOTH))


def batches(planes: Tensor) -> Sequence[Tensor]:
    """``(plane, ..., y, x)``, in pieces that bound a network's working memory."""
    return planes.split(max(1, _BATCH_PIXELS // math.prod(planes.shape[-2:])))
