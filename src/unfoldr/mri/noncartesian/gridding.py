"""The non-uniform transform in torch's own operations, which keep a GPU's tensors where they are.

It interpolates from a grid twice as fine, with the kernel of Barnett and others (2019).
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from unfoldr.core.fourier import fft, ifft, positions, resize

_TAPS = 6
_STEEPNESS = 2.3 * _TAPS
_NODES = 200


class Gridding:
    """From images ``(count, y, x)`` of this `shape` to their samples ``(count, point)``."""

    def __init__(self, points: Tensor, shape: tuple[int, int]) -> None:
        self._shape, self._fine = shape, (2 * shape[0], 2 * shape[1])
        (rows, down), (columns, across) = map(_taps, 2 * points.T, self._fine)
        self._cells = (rows[:, :, None] * self._fine[1] + columns[:, None]).flatten(1)
        self._weights = (down[:, :, None] * across[:, None]).flatten(1)
        self._gain = 2 / torch.outer(*(_roll_off(side, points) for side in shape))
        # The adjoint gathers too. Adding to the cells in parallel would round anew in each run.
        cells, order = self._cells.flatten().sort(stable=True)
        everywhere = torch.arange(math.prod(self._fine), device=cells.device, dtype=cells.dtype)
        starts = torch.searchsorted(cells, everywhere, out_int32=True)
        self._transposed = (order // _TAPS**2).int(), self._weights.flatten()[order], starts

    def forward(self, images: Tensor) -> Tensor:
        spectrum = fft(resize(images * self._gain, self._fine))
        return _weighted_sums(spectrum.flatten(1), self._cells, self._weights)

    def adjoint(self, samples: Tensor) -> Tensor:
        spectrum = _weighted_sums(samples, *self._transposed).unflatten(1, self._fine)
        return resize(ifft(spectrum), self._shape) * self._gain


def _weighted_sums(
    values: Tensor, places: Tensor, weights: Tensor, starts: Tensor | None = None
) -> Tensor:
    """For each row of `places`, or each run of them from one of `starts` to the next."""
    table = torch.view_as_real(values.T.resolve_conj().contiguous()).flatten(1)
    sums = functional.embedding_bag(places, table, starts, mode="sum", per_sample_weights=weights)
    return torch.view_as_complex(sums.unflatten(1, (-1, 2))).T.contiguous()


def _taps(places: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The cells around `places` along one axis of the fine grid, and their weights."""
    near = (places[:, None] - _TAPS / 2).ceil() + torch.arange(_TAPS, device=places.device)
    return (near.int() + size // 2) % size, _kernel(places[:, None] - near)


def _kernel(distance: Tensor) -> Tensor:
    return (_STEEPNESS * ((1 - (2 * distance / _TAPS).square()).clamp_min(0).sqrt() - 1)).exp()


def _roll_off(size: int, like: Tensor) -> Tensor:
    """The kernel's transform at each pixel along an axis."""
    nodes = positions(_NODES, like) * (_TAPS / _NODES)
    waves = (torch.outer(positions(size, like) / size, nodes) * math.pi).cos()
    return (waves * _kernel(nodes)).sum(1) * (_TAPS / _NODES)
