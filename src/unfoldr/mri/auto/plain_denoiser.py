"""The denoiser with no memory, as the earliest stored models have it. It is not to change."""

from collections.abc import Sequence

from torch import Tensor

from unfoldr.mri.auto.denoiser import Block, Denoiser
from unfoldr.mri.auto.prior import Memory

_FLIPS: tuple[list[int], ...] = ([], [-1], [-2], [-2, -1])


class PlainDenoiser(Denoiser):
    """It has blocks on the way down, and sees the image flipped another way in each round."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(widths, 3, Block)

    def forward(
        self, image: Tensor, noise: Tensor, memory: Memory | None = None, index: int = 0
    ) -> Memory:
        flips = _FLIPS[index % len(_FLIPS)]
        return Memory(super().forward(image.flip(flips), noise.flip(flips)).estimate.flip(flips))

    def _inputs(self, image: Tensor, memory: Memory | None) -> list[Tensor]:
        return [image]

    def _encoded(self, features: Tensor, level: int, memory: Memory | None) -> Tensor:
        return self.encoders[level](features)
