"""The MRI encoding ``P S`` as linear operators: sensitivities S, then a sampled transform P.

Images are ``(set, *space)`` and coil images ``(coil, *space)``, where the space is ``(y, x)`` or
``(*joint, y, x)``. Joint axes hold planes that are solved together: frames, echoes or partitions.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import count
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.arguments import checked
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.core.operators import Operator, as_tensor, in_kind
from unfoldr.errors import UnfoldrError

_WIDEST_GAP = 6
_MOST_AT_ONCE = 2**22  # Larger coil images are summed one by one, which saves two copies of them.
_SLAB = 2**17  # So many values of coil images stay in a core's cache from one pass to the next.

Change = Callable[[Tensor, range | None], Tensor]
"""Acts on each pixel of coil images: all, or those in a range of the first axis of their space."""


class Sampler(Operator):
    """``P``: from coil images to samples, scaled so that ``PᴴP`` is close to a projection.

    Attributes:
        coverage: How fully it measures each point of the centred Cartesian grid, from 0 to 1.
        dims: The axes along which ``PᴴP`` mixes pixels. A fully sampled readout need not be one.
        effort: The factor on a solver's steps that makes up for ``PᴴP`` not being a projection.
        step: One over a bound on the eigenvalues of ``PᴴP``.
        redundant: Whether it has so many samples that no image explains most of their noise.
    """

    coverage: Tensor
    dims: tuple[int, ...]
    effort = 1.0
    step = 1.0
    redundant = False

    @cached_property
    def density(self) -> float:
        """The share of k-space that it measures: the mean eigenvalue of ``PᴴP``."""
        return float(self.coverage.float().mean())

    @cached_property
    def sample_shape(self) -> tuple[int, ...]:
        """That of one coil's samples."""
        return self.forward(self.coverage.to(torch.complex64)[None]).shape[1:]

    def around(self, change: Change, samples: Tensor) -> Tensor:
        """``P change(Pᴴ samples)``. Where the images fall into slabs, it takes one at a time."""
        return self.forward(change(self.adjoint(samples), None))

    def coarse(self, samples: Tensor, shape: tuple[int, int]) -> "tuple[Sampler, Tensor] | None":
        """The operator and the `samples` of the same images at a smaller `shape` ``(y, x)``.

        There are none if k-space has wide gaps, which take all of a solver's steps to close.
        """
        return None

    def __matmul__(self, other: Any) -> Any:
        # Only the transform can tell the maps of a volume from several sets of a plane's.
        if isinstance(other, Sensitivities) and len(self.dims) == 3:
            other = Sensitivities(other.maps, volume=True)
        return super().__matmul__(other)


@checked
class Fourier(Sampler):
    """The sampled Cartesian transform, centred and orthonormal: ``fft(images)[..., mask]``.

    It maps images ``(..., *mask.shape)`` to the measured samples alone, ``(..., sample)``. So the
    samples of centred k-space are ``kspace[..., mask]``.

    Args:
        mask: ``(ky, kx)``, or ``(kz, ky, kx)`` for a transform in three dimensions.
        hybrid: Saves time if the mask is made of whole columns. ``y`` is then not transformed, and
            the samples are ``(..., y, column)``, as `measured` makes them.
    """

    def __init__(self, mask: Tensor | NDArray[Any], hybrid: bool = False) -> None:
        self.coverage = mask = as_tensor(mask) != 0
        if mask.ndim not in (2, 3):
            raise UnfoldrError(
                f"The mask has the shape {tuple(mask.shape)}.", "Give (ky, kx) or (kz, ky, kx)."
            )
        self._hybrid = hybrid and mask.ndim == 2 and bool((mask == mask[0]).all())
        self._pattern = mask[0] if self._hybrid else mask
        self.dims = tuple(range(-self._pattern.ndim, 0))
        # Shifting and scaling the few samples takes half the time of a centred transform.
        sides = torch.tensor(self._pattern.shape, device=mask.device)
        at = (self._pattern.nonzero() - sides // 2) % sides
        turns = (at * (sides // 2) % sides / sides).sum(1)
        self._places = (at * (sides.prod() // sides.cumprod(0))).sum(1)
        self._factors = torch.exp(2j * math.pi * turns) * self._pattern.numel() ** -0.5
        self.sample_shape = (*mask.shape[: self._hybrid], len(at))

    def forward(self, images: Tensor) -> Tensor:
        expect_shape("images", images, self.coverage.shape, "End their shape with the mask's.")
        return self._forward(images)

    def _forward(self, images: Tensor) -> Tensor:
        spectrum = torch.fft.fftn(images, dim=self.dims).flatten(self.dims[0])
        places = self._places.expand(*spectrum.shape[:-1], -1)
        return spectrum.gather(-1, places).mul_(self._factors)

    def adjoint(self, samples: Tensor) -> Tensor:
        expect_shape(
            "samples", samples, self.sample_shape, "Of centred k-space, give kspace[..., mask]."
        )
        return self._adjoint(samples)

    def _adjoint(self, samples: Tensor) -> Tensor:
        samples = samples * self._factors.conj()
        spectrum = samples.new_zeros(*samples.shape[:-1], self._pattern.numel())
        spectrum.scatter_(-1, self._places.expand_as(samples), samples)
        spectrum = spectrum.unflatten(-1, self._pattern.shape)
        return torch.fft.ifftn(spectrum, dim=self.dims, norm="forward")

    def around(self, change: Change, samples: Tensor) -> Tensor:
        if samples.ndim < 3 or not samples.is_cpu:
            return super().around(change, samples)
        size = samples[..., 0].numel() * self._pattern.numel()
        slabs, made = samples.chunk(max(1, size // (_SLAB * torch.get_num_threads())), 1), []
        for first, slab in zip(count(0, slabs[0].shape[1]), slabs):
            at = range(first, first + slab.shape[1])
            made.append(self._forward(change(self._adjoint(slab), at)))
        return torch.cat(made, 1)

    @in_kind
    def measured(self, kspace: Tensor) -> Tensor:
        """The samples of centred `kspace`, as `forward` gives them of its images."""
        samples = kspace[..., self._pattern]
        return (ifft(samples, [-2]) if self._hybrid else samples).contiguous()

    def coarse(self, samples: Tensor, shape: tuple[int, int]) -> tuple[Sampler, Tensor] | None:
        mask = self.coverage
        if min(mask.shape[-2:]) > 2 * _WIDEST_GAP:
            rows = mask.reshape(-1, *mask.shape[-2:]).any(0).unfold(0, _WIDEST_GAP + 1, 1).any(-1)
            if not rows.unfold(1, _WIDEST_GAP + 1, 1).any(-1).all():
                return None
        kspace = samples.new_zeros(*samples.shape[: -len(self.sample_shape)], *mask.shape)
        samples = samples * math.sqrt(math.prod(shape) / math.prod(mask.shape[-2:]))
        kspace[..., self._pattern] = fft(samples, [-2]) if self._hybrid else samples
        sampler = Fourier(resize(mask, shape), self._hybrid)
        return sampler, sampler.measured(resize(kspace, shape))


class Stacked(Sampler):
    """One sampler for each frame or echo of coil images ``(coil, part, y, x)``.

    Its samples are ``(coil, sample)``, with those of the `parts` one after another.
    """

    def __init__(self, parts: Sequence[Sampler]) -> None:
        self.parts, self.dims = parts, max((part.dims for part in parts), key=len)
        self.effort = max(part.effort for part in parts)
        self.step = min(part.step for part in parts)
        self.redundant = any(part.redundant for part in parts)

    @cached_property
    def coverage(self) -> Tensor:  # type: ignore[override]
        return torch.stack([part.coverage for part in self.parts])

    @staticmethod
    def joined(samples: Sequence[Tensor]) -> Tensor:
        """From the samples of each part to its own."""
        return torch.cat([each.flatten(1) for each in samples], 1)

    def split(self, samples: Tensor) -> list[Tensor]:
        """The inverse of `joined`."""
        shapes = [part.sample_shape for part in self.parts]
        pieces = samples.split([math.prod(shape) for shape in shapes], 1)
        return [each.unflatten(1, shape) for each, shape in zip(pieces, shapes, strict=True)]

    def forward(self, images: Tensor) -> Tensor:
        return self.joined([p(each) for p, each in zip(self.parts, images.unbind(1), strict=True)])

    def adjoint(self, samples: Tensor) -> Tensor:
        pairs = zip(self.parts, self.split(samples), strict=True)
        return torch.stack([part.adjoint(each) for part, each in pairs], 1)

    def around(self, change: Change, samples: Tensor) -> Tensor:
        made = []
        for at, (part, each) in enumerate(zip(self.parts, self.split(samples), strict=True)):
            made.append(part(change(part.adjoint(each)[:, None], range(at, at + 1))[:, 0]))
        return self.joined(made)

    def coarse(self, samples: Tensor, shape: tuple[int, int]) -> tuple[Sampler, Tensor] | None:
        pairs = zip(self.parts, self.split(samples), strict=True)
        made = [coarse for part, each in pairs if (coarse := part.coarse(each, shape))]
        if len(made) < len(self.parts):
            return None
        return Stacked([part for part, _ in made]), self.joined([each for _, each in made])


@checked
class Sensitivities(Operator):
    """``S``: from images to coil images ``(..., coil, *space)``. Any leading axes are a stack.

    Args:
        maps: One set ``(coil, y, x)``, for images ``(..., y, x)``; or ``(set, coil, *space)``, for
            images ``(..., set, *space)``. A joint axis of length 1 is shared by all its planes.
        volume: Read four axes as one set ``(coil, z, y, x)``. A 3-D `Fourier` does that by itself.

    Attributes:
        vectors: The maps, always with an axis of sets.
        single: Whether the images have no such axis.
    """

    def __init__(self, maps: Tensor | NDArray[Any], volume: bool = False) -> None:
        maps = as_tensor(maps)
        self.maps = maps.to(torch.promote_types(maps.dtype, torch.complex64))
        if maps.ndim < 3 + volume:
            raise UnfoldrError(
                f"The maps have the shape {tuple(maps.shape)}.",
                f"Give ([set,] coil, {'z, ' * volume}y, x).",
            )
        self.single = maps.ndim == 3 + volume
        self.vectors = self.maps[None] if self.single else self.maps
        self.axis = 1 - self.vectors.ndim
        self._slabs: dict[range, Sensitivities] = {}

    def slab(self, at: range) -> "Sensitivities":
        """Those of a range of the first axis of their space, unless its planes share them."""
        if self.vectors.shape[2] == 1:
            return self
        if at not in self._slabs:
            self._slabs[at] = Sensitivities(self.vectors[:, :, at.start : at.stop])
            self._slabs[at]._conjugates = self._conjugates[:, :, at.start : at.stop]
        return self._slabs[at]

    @cached_property
    def _conjugates(self) -> Tensor:
        return self.vectors.conj().resolve_conj()

    def forward(self, images: Tensor) -> Tensor:
        sets, _, *space = self.vectors.shape
        wanted = [*[sets] * (not self.single), *(size if size > 1 else None for size in space)]
        expect_shape("images", images, wanted, "Give the maps' shape, without their axis of coils.")
        first, *others = (
            [images.unsqueeze(self.axis)] if self.single else images.split(1, self.axis)
        )
        result = self.vectors[0] * first
        for vector, image in zip(self.vectors[1:], others, strict=True):
            result.addcmul_(vector, image)
        return result

    def adjoint(self, images: Tensor) -> Tensor:
        coils, *space = self.vectors.shape[1:]
        wanted = [coils, *(size if size > 1 else None for size in space)]
        expect_shape(
            "coil images", images, wanted, "Give samples and maps of the same coils and matrix."
        )
        images = images.unsqueeze(self.axis - 1)
        if images.is_cpu and images.numel() > _MOST_AT_ONCE:
            pairs = zip(self.vectors.unbind(1), images.unbind(self.axis), strict=True)
            result = reduce(Tensor.add_, (vector.conj() * image for vector, image in pairs))
        else:
            result = (self._conjugates * images).sum(self.axis)
        return result.squeeze(self.axis) if self.single else result


def expect_shape(name: str, values: Tensor, ending: Sequence[int | None], remedy: str) -> None:
    """Broadcasting would turn many a wrong shape into a wrong image. None is any length."""
    pairs = zip(values.shape[::-1], ending[::-1], strict=False)
    if values.ndim < len(ending) or any(wanted not in (size, None) for size, wanted in pairs):
        sizes = ", ".join("any" if size is None else str(size) for size in ending)
        raise UnfoldrError(
            f"The {name} have the shape {tuple(values.shape)}, and must be (..., {sizes}).", remedy
        )
