"""``AᴴA`` with no Fourier transform, for frames of every R-th line and a few more.

Such a comb folds R pixels onto each other, which is an R×R matrix for each place, whatever the
number of coils. Each further line adds one product with a wave for each coil.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from unfoldr.mri.encoding import Fourier, Sampler

_WIDEST_STRIDE = 16
_MOST_FURTHER = 8  # With more lines than this beside the combs, transforms are quicker.
_MOST_WAVES = 2**23  # Numbers.


class CombNormal:
    """It maps complex images ``(time, set, y, x)``.

    Args:
        lines: The measured lines ``(time, x)``, counted from k = 0.
        vectors: The sensitivities ``(set, coil, 1, y, x)``.
    """

    def __init__(self, lines: Tensor, stride: int, vectors: Tensor) -> None:
        size = lines.shape[1]
        offsets, further = _split(lines, stride)
        self._turns = _waves(offsets, stride)[:, None, :, None]
        self._couplings = _couplings(vectors, stride)
        places = further.any(0).nonzero()[:, 0]
        self._used = further[:, places].repeat(1, vectors.shape[1]).to(vectors.dtype) / size
        waves = vectors.permute(3, 1, 2, 0, 4).contiguous() * _waves(places, size)[:, None]
        self._waves = waves.flatten(3).flatten(1, 2)

    @classmethod
    def of(cls, samplers: Sequence[Sampler], vectors: Tensor) -> "CombNormal | None":
        """That of these frames, if they are sampled so."""
        if not all(isinstance(each, Fourier) and each.dims == (-1,) for each in samplers):
            return None
        lines = torch.fft.ifftshift(torch.stack([each.coverage[0] for each in samplers]), -1)
        for stride in range(2, _WIDEST_STRIDE + 1):
            if lines.shape[1] % stride == 0 and _whole(lines, stride).any(1).all():
                count = int(_split(lines, stride)[1].any(0).sum())
                small = count <= _MOST_FURTHER and count * vectors.numel() <= _MOST_WAVES
                return cls(lines, stride, vectors) if small else None
        return None

    def __call__(self, images: Tensor) -> Tensor:
        stride = self._turns.shape[2]
        segments = images.unflatten(-1, (stride, -1)).transpose(2, 3)
        folded = (segments.flatten(3) * self._turns).flatten(1, 2)
        result = self._couplings[0] * folded[:, :1]
        for coupling, segment in zip(self._couplings[1:], folded.split(1, 1)[1:], strict=True):
            result.addcmul_(coupling, segment)
        result = result.unflatten(1, (-1, stride)).mul_(self._turns.conj()).view(segments.shape)
        rows = images.permute(2, 0, 1, 3).flatten(2)
        samples = (rows @ self._waves.mT) * self._used
        further = (samples.conj() @ self._waves).unflatten(2, (-1, stride, segments.shape[-1]))
        return (further.permute(1, 2, 0, 3, 4).conj() + result.transpose(2, 3)).flatten(3)


@lru_cache(maxsize=1)
def _couplings(vectors: Tensor, stride: int) -> Tensor:
    """The matrix of each place. A stream asks for it frame after frame."""
    folded = vectors[:, :, 0].unflatten(-1, (stride, -1)).permute(1, 0, 3, 2, 4)
    folded = folded.flatten(3).flatten(1, 2)
    couplings = folded.new_zeros(folded.shape[1], *folded.shape[1:])
    for coil in folded:
        couplings.addcmul_(coil[:, None], coil.conj() * (1 / stride))
    return couplings


def _whole(lines: Tensor, stride: int) -> Tensor:
    """For each frame and offset, whether all of that comb was measured."""
    return lines.unflatten(1, (-1, stride)).all(1)


def _split(lines: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """The offset of each frame's comb, and its other lines."""
    offsets = _whole(lines, stride).byte().argmax(1)
    return offsets, lines & (
        torch.arange(lines.shape[1], device=lines.device) % stride != offsets[:, None]
    )


def _waves(frequencies: Tensor, size: int) -> Tensor:
    turns = torch.outer(frequencies, torch.arange(size, device=frequencies.device)) % size
    return torch.exp(turns * (-2j * math.pi / size))
