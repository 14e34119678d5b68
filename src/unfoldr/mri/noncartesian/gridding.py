"""Kaiser-Bessel gridding as a sparse matrix (Beatty, Nishimura and Pauly, 2005).

FINUFFT works out its kernel again for each coil and each step. In two dimensions the kernel's
values fit in memory, and a solver that stores them is two to four times as fast.
"""

import math
import warnings
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.arrays import as_numpy
from unfoldr.core.fourier import central, resize
from unfoldr.mri.noncartesian.nufft import Nufft

MOST_POINTS = 2**19
"""Each takes 600 bytes."""

_WIDTH, _OVERSAMPLING = 6, 1.25  # They leave an error of 3e-4, far below that of any maps.
_BETA = math.pi * math.sqrt((_WIDTH * (1 - 0.5 / _OVERSAMPLING)) ** 2 - 0.8)
_BATCH = 8  # With more images at a time, their grids fall out of the cache.

# Torch says once that this layout is in beta, and once that nobody chose whether to check it.
with warnings.catch_warnings(action="ignore"):
    torch.sparse_csr_tensor([0, 1], [0], [1.0], (1, 1), device="cpu")


class Gridding(Nufft):
    """A `Nufft` in two dimensions, for a transform that is applied many times."""

    def _apply(self, values: Tensor, adjoint: bool) -> Tensor:
        own, other = (self.shape, (len(self.points),))[:: -1 if adjoint else 1]
        leading, transform = values.shape[: -len(own)], self._spread if adjoint else self._read
        stack = values.to("cpu", torch.complex64).reshape(math.prod(leading), *own)
        made, *more = map(transform, stack.split(_BATCH))
        made = torch.cat([made, *more]) if more else made
        return made.reshape(*leading, *other).to(values.device)

    def _read(self, images: Tensor) -> Tensor:
        spectra = torch.fft.fft2(resize(images * self._gains, self._grid))
        return _times(self._matrices[0], spectra.flatten(1)).T.contiguous()

    def _spread(self, samples: Tensor) -> Tensor:
        spectra = _times(self._matrices[1], samples).unflatten(0, self._grid)
        images = torch.fft.ifft2(spectra, dim=(0, 1), norm="forward").movedim(-1, 0)
        return images[:, *map(central, self._grid, self.shape)] * self._gains

    @cached_property
    def _grid(self) -> list[int]:
        from scipy.fft import next_fast_len

        return [8 * next_fast_len(math.ceil(size * _OVERSAMPLING / 8), True) for size in self.shape]

    @cached_property
    def _gains(self) -> Tensor:
        """One over the kernel's transform."""
        gains = []
        for size, side in zip(self.shape, self._grid, strict=True):
            root = np.sqrt(_BETA**2 - (np.pi * _WIDTH / side * (np.arange(size) - size // 2)) ** 2)
            gains.append(root * math.exp(_BETA) / (np.sinh(root) * _WIDTH * size**0.5))
        return torch.from_numpy(np.outer(*gains).astype(np.complex64))

    @cached_property
    def _matrices(self) -> list[Tensor]:
        """From the grid to the points, and back. Their signs centre the image."""
        from scipy import sparse, special

        places = (as_numpy(self.points) * np.divide(self._grid, self.shape))[..., None]
        near = np.ceil(places - _WIDTH / 2).astype(np.int32) + np.arange(_WIDTH, dtype=np.int32)
        away = ((near - places) * (2 / _WIDTH)).astype(np.float32)
        bell = special.i0(_BETA * np.sqrt((1 - away**2).clip(0))) * math.exp(-_BETA)
        weights = np.where(near % 2, -bell, bell)
        at = near % np.array(self._grid, np.int32)[:, None]
        entries = weights[:, 0, :, None] * weights[:, 1, None]
        columns = at[:, 0, :, None] * self._grid[1] + at[:, 1, None]
        starts = np.arange(len(at) + 1, dtype=np.int32) * _WIDTH**2
        shape = len(at), math.prod(self._grid)
        matrix = sparse.csr_array((entries.ravel(), columns.ravel(), starts), shape)
        matrix.sort_indices()
        parts = [(m.indptr, m.indices, m.data, m.shape) for m in (matrix, matrix.T.tocsr())]
        with torch.sparse.check_sparse_tensor_invariants(False):
            return [torch.sparse_csr_tensor(*each, device="cpu") for each in parts]


def _times(matrix: Tensor, rows: Tensor) -> Tensor:
    """A real `matrix` times each of the complex `rows`, as columns."""
    # Torch transposes real channels three times as fast as complex rows. The bits stay the same.
    channels = rows.resolve_conj().contiguous().view(torch.float64)[None, :, None]
    columns = channels.contiguous(memory_format=torch.channels_last)[0, :, 0].T
    pairs = columns.reshape(-1).view(torch.float32).view(len(columns), -1)
    return (matrix @ pairs).view(rows.dtype)
