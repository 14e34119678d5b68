"""ESPIRiT sensitivity maps (Uecker and others, 2014), with thresholds set by the noise."""

import math

import torch
from torch import Tensor

from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import unit
from unfoldr.mri.acs import at_most, patches
from unfoldr.mri.maps import CoilMaps

WIDEST_ACS = 48

_COARSE = 40
_SHIFTS = (0.0, 0.4) * 4


@torch.no_grad()
def espirit(block: Tensor, shape: tuple[int, int], noise: float = 1.0) -> CoilMaps:
    """Two sets of maps, or one for one coil, from a fully sampled centre ``(coil, ky, kx)``.

    `shape` is the picture's, and `noise` is the standard deviation of the block's white noise.
    """
    block = at_most(block, WIDEST_ACS)
    if len(block) == 1:
        vectors, values = block.new_ones(1, 1, *shape), block.real.new_ones(1, *shape)
    else:
        vectors, values = _leading(_correlations(for_linalg(block), noise), shape)
    maps = CoilMaps(vectors.to(block.device), values.to(block.device), block.real.new_ones(()))
    return maps.phased_like(block)


def _correlations(block: Tensor, noise: float) -> Tensor:
    """The projector on the signal's patches, as a convolution ``(coil, coil, ky, kx)``."""
    coils = len(block)
    height, width = (
        min(6 if coils <= 12 else 5, max(size // 3 + 1, 3), size - 2) for size in block.shape[1:]
    )
    rows = patches(block, (height, width)).to(torch.complex128)
    values, vectors = torch.linalg.eigh(rows.T @ rows.conj())
    # The singular values of pure noise end at σ(√rows + √columns).
    edge = 1.3 * noise * sum(math.sqrt(size) for size in rows.shape)
    kept = int((values > max(edge**2, 0.002**2 * float(values[-1]))).sum())
    # With no null space left, every direction would pass for signal.
    basis = vectors[:, -min(max(kept, 1), int(0.8 * rows.shape[1])) :].to(block.dtype)
    projector = (basis @ basis.mH).reshape(height, width, coils, height, width, coils)
    projector = projector.flip(3, 4).permute(0, 1, 2, 5, 3, 4)
    sums = block.new_zeros(coils, coils, 2 * height - 1, 2 * width - 1)
    for row in range(height):
        for column in range(width):
            sums[..., row : row + height, column : column + width] += projector[row, column]
    return sums / (height * width)


def _leading(correlations: Tensor, shape: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """The two leading eigenvectors and eigenvalues of each pixel's matrix.

    They are solved exactly on a coarse grid. Subspace iteration with each pixel's own matrix then
    refines them, a band of rows at a time; its shifts damp the middle of the spectrum.
    """
    coarse = (min(shape[0], _COARSE), min(shape[1], _COARSE))
    down, across = _waves(coarse, correlations)
    exact = torch.linalg.eigh((down @ correlations @ across.T).permute(2, 3, 0, 1))[1]
    start = exact[..., [-1, -2]].permute(3, 2, 0, 1)
    rows, columns = (
        ((_positions(size, start) * few / size).round().long() + few // 2) % few
        for size, few in zip(shape, coarse, strict=True)
    )
    down, across = _waves(shape, correlations)
    halfway = correlations @ across.T
    bands = []
    for band in torch.arange(shape[0], device=start.device).split(
        max(1, 2**19 // halfway[:, :, 0].numel())
    ):
        matrices = down[band] @ halfway
        basis = start[:, :, rows[band]][..., columns].contiguous()
        for shift in _SHIFTS:
            basis = _times(matrices, basis, shift)
            basis = _orthonormal(basis) if shift else basis
        bands.append(_ritz(basis, _times(matrices, basis, 0.0)))
    vectors, values = (torch.cat(parts, -2) for parts in zip(*bands, strict=True))
    return vectors, values


def _waves(shape: tuple[int, int], kernel: Tensor) -> list[Tensor]:
    """For each axis, the matrix that takes the taps of `kernel` to the pixels."""
    angles = (
        torch.outer(_positions(size, kernel), _positions(taps, kernel)) / size
        for size, taps in zip(shape, kernel.shape[2:], strict=True)
    )
    return [torch.exp(2j * math.pi * angle).to(kernel) for angle in angles]


def _positions(size: int, like: Tensor) -> Tensor:
    return torch.arange(size, device=like.device) - size // 2


def _times(matrices: Tensor, basis: Tensor, shift: float) -> Tensor:
    result = basis * -shift
    for coil in range(len(matrices)):
        result.addcmul_(matrices[:, coil], basis[:, None, coil])
    return result


def _orthonormal(pair: Tensor) -> Tensor:
    first = unit(pair[0])
    return torch.stack([first, unit(pair[1] - first * (first.conj() * pair[1]).sum(0))])


def _ritz(pair: Tensor, product: Tensor) -> tuple[Tensor, Tensor]:
    """Rotate a pair of vectors, within their plane, onto the eigenvectors."""
    diagonal = (pair.conj() * product).sum(1).real
    coupling = (pair[0].conj() * product[1]).sum(0)
    half, size = (diagonal[0] - diagonal[1]) / 2, coupling.abs()
    angle = torch.atan2(size, half) / 2
    cosine, sine = angle.cos(), torch.polar(angle.sin(), -coupling.angle())
    rotated = [cosine * pair[0] + sine * pair[1], cosine * pair[1] - sine.conj() * pair[0]]
    mean, radius = diagonal.mean(0), torch.hypot(half, size)
    return torch.stack(rotated), torch.stack([mean + radius, mean - radius])
