"""What the default method asks of its learned prior. `models.auto.PRIORS` lists the priors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

_BATCH_PIXELS = 2**17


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


def batches(planes: Tensor) -> Sequence[Tensor]:
    """``(plane, ..., y, x)``, in pieces that bound a network's working memory."""
    return planes.split(max(1, _BATCH_PIXELS // math.prod(planes.shape[-2:])))
