"""ESPIRiT sensitivity maps (Uecker and others, 2014), with thresholds set by the noise."""

import math
from collections.abc import Sequence
from itertools import product
from operator import ge

import torch
from torch import Tensor
from torch.nn import functional

from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import unit
from unfoldr.core.fourier import at_most, nearest, picked, positions
from unfoldr.mri.acs import WIDEST_ACS, gram_matrix, noise_edge, patches
from unfoldr.mri.maps import CoilMaps

USUAL_SIDE = 96
_COARSE = 32
_VOLUME_SIDE, _VOLUME_ACS = 24, 20
_BATCH_ENTRIES = 2**22
_SHIFTS = (0.0, 0.1) * 4  # With larger ones, a small eigenvalue would outgrow the second.


def espirit(
    block: Tensor, shape: tuple[int, ...], noise: float = 1.0, side: int = USUAL_SIDE
) -> CoilMaps:
    """Two sets of maps, or one for one coil, in phase with the image of the calibration data.

    Args:
        block: A fully sampled centre ``(coil, ky, kx)``.
        shape: The image's.
        noise: The standard deviation of the block's white noise.
        side: Maps are smooth, so they are solved on at most this many pixels, and interpolated.
    """
    return eigenmaps(block, shape, noise, side).phased_like(block.detach(), noise)


@torch.no_grad()
def eigenmaps(
    block: Tensor, shape: tuple[int, ...], noise: float, side: int, others: Sequence[Tensor] = ()
) -> CoilMaps:
    """Those of `espirit`, with any phase in each pixel. Each plane of a joint axis has its own.

    A `shape` of three sides takes a centre ``(coil, kz, ky, kx)``, and gives one set. A plane's
    `others` are the centres of further contrasts, which show the same coils.
    """
    if block.ndim > 1 + len(shape):
        return CoilMaps.stacked([eigenmaps(each, shape, noise, side) for each in block.unbind(1)])
    if len(block) == 1:
        vectors, values = block.new_ones(1, 1, *shape), block.real.new_ones(1, *shape)
    elif len(shape) == 3:
        vectors, values = _in_volume(for_linalg(at_most(block, _VOLUME_ACS, 3)), shape, noise)
    else:
        solved = (min(shape[0], side), min(shape[1], side))
        acs, *more = (for_linalg(at_most(each, WIDEST_ACS)) for each in (block, *others))
        vectors, values = _leading(_correlations(acs, noise, more), solved)
        for axis in (-1, -2):
            vectors, values = _interpolated(vectors, values, axis, shape[axis])
    unknown = block.real.new_zeros(())
    return CoilMaps(vectors.to(block.device), values.to(block.device), unknown, unknown)


def _in_volume(block: Tensor, shape: tuple[int, ...], noise: float) -> tuple[Tensor, Tensor]:
    """The kernels are found in three dimensions, and their eigenvectors in a few planes."""
    correlations, few = _correlations(block, noise), [min(n, _VOLUME_SIDE) for n in shape]
    kernels = torch.einsum("zk,abkyx->zabyx", _waves(few, correlations)[0], correlations)
    found = (_leading(kernel, (few[1], few[2])) for kernel in kernels)
    vectors, values = (torch.stack(each, -3)[:1] for each in zip(*found, strict=True))
    for axis in (-1, -2, -3):
        vectors, values = _interpolated(vectors, values, axis, shape[axis])
    return vectors, values


def _correlations(block: Tensor, noise: float, others: Sequence[Tensor] = ()) -> Tensor:
    """The projector on the signal's patches, as a convolution ``(coil, coil, [kz,] ky, kx)``."""
    coils, axes = len(block), block.ndim - 1
    widest = 4 if axes == 3 else 6 if coils <= 12 else 5
    kernel = [min(widest, max(size // 3 + 1, 3), size - 2) for size in block.shape[1:]]
    fitting = (each for each in others if all(map(ge, each.shape[1:], kernel)))
    rows = torch.cat([patches(each, kernel) for each in (block, *fitting)])
    edge, wide = noise**2 * noise_edge(rows.shape), len(rows) < rows.shape[1]
    values, vectors = torch.linalg.eigh(gram_matrix(rows.T if wide else rows.conj(), edge))
    kept = int((values > max(edge, 0.002**2 * float(values[-1]))).sum())
    # With no null space left, every direction would pass for signal.
    basis = vectors[:, -min(max(kept, 1), int(0.8 * rows.shape[1])) :]
    if wide:  # The smaller Gram matrix gave the singular vectors of the other side.
        basis = functional.normalize(rows.T.to(basis) @ basis, dim=0)
    basis = basis.to(block.dtype)
    projector = (basis @ basis.mH).reshape(*kernel, coils, *kernel, coils)
    projector = projector.movedim(-1, axes + 1).flip(*range(-axes, 0))
    sums = block.new_zeros(coils, coils, *(2 * size - 1 for size in kernel))
    for place in product(*map(range, kernel)):
        ranges = (slice(at, at + size) for at, size in zip(place, kernel, strict=True))
        sums[:, :, *ranges] += projector[place]
    return sums / math.prod(kernel)


def _leading(correlations: Tensor, shape: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """The two leading eigenvectors and eigenvalues of each pixel's matrix.

    They are solved exactly on a coarse grid. Subspace iteration with each pixel's own matrix then
    refines them; its shifts damp the low end of the spectrum.
    """
    coils = len(correlations)
    side = min(_COARSE, math.isqrt(_COARSE**3 // coils))  # Each pixel costs the coils cubed.
    coarse = (min(shape[0], side), min(shape[1], side))
    down, across = _waves(coarse, correlations)
    exact = torch.linalg.eigh((down @ correlations @ across.T).permute(2, 3, 0, 1))[1]
    basis = nearest(exact[..., [-1, -2]].permute(3, 2, 0, 1), shape).contiguous()
    down, across = _waves(shape, correlations)
    lines, rows = correlations @ across.T, max(1, _BATCH_ENTRIES // (coils**2 * shape[1]))
    bands = zip(down.split(rows), basis.split(rows, 2), strict=True)
    vectors, values = zip(*(_refined(waves @ lines, band) for waves, band in bands), strict=True)
    return torch.cat(vectors, 2), torch.cat(values, 1)


def _refined(matrices: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    for shift in _SHIFTS:
        basis = _times(matrices, basis, shift)
        basis = _orthonormal(basis) if shift else basis
    return _ritz(basis, _times(matrices, basis, 0.0))


def _interpolated(vectors: Tensor, values: Tensor, axis: int, size: int) -> tuple[Tensor, Tensor]:
    """Linear interpolation along an axis, to `size` pixels.

    Eigenvectors have any phase and may change places, so the nearer one is mixed with its
    projection on the farther.
    """
    if (few := values.shape[axis]) == size:
        return vectors, values
    places = positions(size, values) * few / size + few // 2
    offset = places - (near := places.round())
    way = offset.abs().reshape(-1, *[1] * (-1 - axis))
    picks = [at.long() % few for at in (near, near + offset.sign())]
    own, others = (picked(vectors, axis, at) for at in picks)
    first, second = (picked(values, axis, at) for at in picks)
    mixed = (own * (1 - way).to(own.dtype)).addcmul_(
        others, (others.conj() * own).sum(1, True) * way
    )
    return _orthonormal(mixed), torch.lerp(first, second, way)


def _waves(shape: Sequence[int], kernel: Tensor) -> list[Tensor]:
    """For each axis, the matrix that takes the taps of `kernel` to the pixels."""
    angles = (
        torch.outer(positions(size, kernel), positions(taps, kernel)) / size
        for size, taps in zip(shape, kernel.shape[2:], strict=True)
    )
    return [torch.exp(2j * math.pi * angle).to(kernel) for angle in angles]


def _times(matrices: Tensor, basis: Tensor, shift: float) -> Tensor:
    result = basis * -shift
    for coil in range(len(matrices)):
        result.addcmul_(matrices[:, coil], basis[:, None, coil])
    return result


def _orthonormal(pair: Tensor) -> Tensor:
    """By Gram and Schmidt. Of a parallel pair, one pass leaves rounding errors along the first."""
    first, *others = unit(pair[0], 0), *pair[1:]
    for _ in range(2):
        others = [unit(each - first * (first.conj() * each).sum(0), 0) for each in others]
    return torch.stack([first, *others])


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
