"""What the default method asks of its learned prior. `models.auto.PRIORS` lists the priors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from unfoldr.core.filters import blur, phase_of
from unfoldr.mri.problem import Joint

_BATCH_PIXELS = 2**17
_GPU_BATCH_PIXELS = 2**22
_LONGEST_STACK = 16
_PASSES = 2
_SMOOTH = 3.5  # The blur, in pixels, that leaves the phase which training took out.
_VIEWS: tuple[tuple[list[int], bool], ...] = (
    ([], False),
    ([-2, -1], True),
    ([-1], False),
    ([-2], True),
)


class Memory(NamedTuple):
    """What one call leaves for the next round.

    Attributes:
        estimate: The denoised planes.
        features: Any that it wants again.
        doubt: A factor on the variance with which the next data step may change each pixel.
    """

    estimate: Tensor
    features: Sequence[Tensor] = ()
    doubt: Tensor | None = None


class Context(NamedTuple):
    """What a prior may use beside its planes.

    Attributes:
        joint: How the planes of a stack are related, if they are.
        depth: Each run of this many planes is a stack.
        index: The number of the round.
        evidence: In the rounds, four tensors like the planes: the dual, the zero-filled image,
            the first guess, and the scan's noise σ.
    """

    joint: Joint | None = None
    depth: int = 1
    index: int = 0  # type: ignore[assignment]
    evidence: Sequence[Tensor] = ()


ALONE = Context()


class Prior(nn.Module, ABC):
    """A denoiser of complex images, in which bright tissue is about 1 and the smooth phase is 0.

    Attributes:
        multiple: It pads the sides of its planes to a multiple of this.
        joins: Whether it has weights that only stacks use.
    """

    multiple, joins = 8, False

    @abstractmethod
    def forward(
        self, image: Tensor, noise: Tensor, memory: Memory | None = None, context: Context = ALONE
    ) -> Memory:
        """Denoise planes ``(batch, y, x)``.

        Args:
            image: The noisy planes.
            noise: The standard deviation of each complex pixel.
            memory: What the last round left of the same planes. It may lack its features.
            context: Which planes belong together, and what the rounds know of them.
        """

    def passes(
        self, image: Tensor, noise: Tensor, count: int = _PASSES, joint: Joint | None = None
    ) -> Tensor:
        """The estimate after `count` calls on the same planes ``(..., stack, y, x)``."""
        made = []
        for context, (planes, level) in pieces([image, noise], joint):
            memory = None
            for _ in range(count):
                memory = self(planes, level, memory, context)
            made.append(cast(Memory, memory).estimate)
        return torch.cat(made).view(image.shape)

    def averaged(self, image: Tensor, noise: Tensor, joint: Joint | None = None) -> Tensor:
        """Its best estimate outside the rounds: the mean over four flipped and turned views."""
        made = []
        for flips, turned in _VIEWS:
            view, level = (each.flip(flips) for each in (image, noise.expand(image.shape)))
            view = (
                self.passes(view.mT, level.mT, joint=joint).mT
                if turned
                else self.passes(view, level, joint=joint)
            )
            made.append(view.flip(flips))
        return torch.stack(made).mean(0)


def denoised(prior: Prior, images: Tensor, noise: Tensor, joint: Joint | None = None) -> Tensor:
    """Real or complex `images` ``(..., stack, y, x)`` of any scale and phase, without `noise`."""
    made = []
    for context, (batch, level) in pieces([images, noise], joint):
        batch = batch.to(torch.promote_types(batch.dtype, torch.float32))
        batch, level = (each.unflatten(0, (-1, context.depth)) for each in (batch, level))
        peak = batch.detach().abs().amax((1, 2, 3), keepdim=True)
        scale = torch.where(peak > 0, peak, 1)  # An empty plane stays so.
        noisy, level = (batch / scale).to(torch.complex64), (level / scale).float()
        if batch.is_complex():
            turn = _smooth_phase(noisy)
            change = prior.averaged(noisy * turn.conj(), level, joint) * turn - noisy
        else:  # It knows images whose air is 0, and noise that has an imaginary half too.
            noisy = noisy - blur(noisy.real, _SMOOTH).amin((1, 2, 3), keepdim=True)
            change = (prior.averaged(noisy, math.sqrt(2) * level, joint) - noisy).real
        made.append((batch + peak * change * (level > 0)).flatten(0, 1))
    return torch.cat(made).reshape(images.shape)


def _smooth_phase(images: Tensor) -> Tensor:
    """The mean slope is taken out first, since a steep one would cancel in the blur."""
    ramp = torch.ones_like(images)
    for axis in (-2, -1):
        slope = (images * images.roll(1, axis).conj()).sum((-2, -1), keepdim=True).angle()
        places = torch.arange(images.shape[axis], device=images.device).unsqueeze(-3 - axis)
        ramp = ramp * torch.exp(1j * slope * places)
    return ramp * phase_of(blur(images * ramp.conj(), _SMOOTH))


def pieces(
    fields: Sequence[Tensor], joint: Joint | None = None
) -> Iterator[tuple[Context, Sequence[Tensor]]]:
    """The `fields` ``(..., stack, y, x)`` as planes, in pieces that bound the working memory.

    All take the shape of the first. A piece holds whole stacks, or one even part of a long one.
    """
    shape = fields[0].shape
    planes = [each.expand(shape).reshape(-1, *shape[-2:]) for each in fields]
    depth = shape[-3] if joint and len(shape) > 2 else 1
    sizes: int | list[int] = depth * max(1, batch_size(planes[0]) // depth)
    if depth > _LONGEST_STACK:
        parts = -(-depth // _LONGEST_STACK)
        sizes = [(depth + part) // parts for part in range(parts)] * (len(planes[0]) // depth)
    for piece in zip(*(each.split(sizes) for each in planes), strict=True):
        yield Context(joint if depth > 1 else None, min(depth, len(piece[0]))), piece


def batch_size(planes: Tensor) -> int:
    """How many `planes` a network takes at once. A processor's cache holds fewer than a GPU."""
    return max(
        1, (_BATCH_PIXELS if planes.is_cpu else _GPU_BATCH_PIXELS) // planes[0].shape[-2:].numel()
    )
