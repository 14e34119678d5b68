"""GRAPPA (Griswold and others, 2002) for any Cartesian mask, with nothing to tune.

A missing sample is a linear mix of the measured samples around it in all coils, with weights
fitted on the calibration region. The kernel spans the mask's gaps.

The best regularisation depends on where a sample lies. If its neighbours have the signal power p,
and calibration patches scaled to unit power have the covariance G, then the estimate with the
least expected error regularises G by σ²/p. So the faint edges of k-space are damped, and the
centre is not.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import blur, power
from unfoldr.core.fourier import at_most
from unfoldr.mri.acs import patches
from unfoldr.mri.conditioning import first_whitened, whiten
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.plane import SMALLEST_ACS
from unfoldr.mri.data.run import run_of
from unfoldr.mri.data.sampling import line_axis
from unfoldr.mri.slice_grappa import Group

_MOST_PATTERNS = 2000  # Irregular masks get a smaller kernel, as each pattern costs a fit.
_FARTHEST = 3  # A longer kernel overfits, and carries the bright centre into faint lines.
_LEAST_FIT = 7  # Samples, for a kernel that reaches two.
_BATCH_ENTRIES = 2**22
_DAMPING = 0.6  # Less than all of σ²/p, since the calibration data brings noise of its own.
_LESS_DAMPED = 1  # Levels, in a steady run. Damping would shrink a small activation.
_LEAST_SPARE = 0.02  # The share of the patches that a fit is taken to leave for its check.
_SECOND_HAND = -1  # The least ridge level for sources that were filled in, and so are not exact.

Pair = tuple[int, int]


class _Batch(NamedTuple):
    """Kernels, and the samples `at` that they fill from `sources` of the padded, flat k-space.

    Samples go through their kernel in tiles, which makes one batched product of it all. Each
    kernel has some `tiles`, and each sample one of their `slots`. Each sample also has the
    noise that is `passed` on to it, and its expected `error`.
    """

    weights: Tensor
    tiles: Tensor
    sources: Tensor
    slots: Tensor
    at: tuple[Tensor, Tensor]
    passed: Tensor
    error: Tensor

    def fill(self, samples: Tensor, flat: Tensor) -> None:
        sources = flat.index_select(0, self.sources.flatten()).view(*self.sources.shape[:2], -1)
        values = sources @ self.weights.repeat_interleave(self.tiles, 0)
        samples[:, *self.at] = values.flatten(0, 1).index_select(0, self.slots).T


class _Fitted(NamedTuple):
    """A plane's result, and for a steady run what makes that of its other frames."""

    result: Reconstruction
    error: Tensor
    reach: Pair
    passes: list[tuple[Tensor, list[_Batch]]]


def grappa(kspace: KSpace) -> Reconstruction:
    """Fill the gaps of `kspace`. On a multiband scan, this is split slice-GRAPPA."""
    if kspace.bands:
        group = Group.of(kspace)
        return group.restored(group.separated())
    white = whiten(kspace)
    return white.restore(white_grappa(white.kspace))


def white_grappa(kspace: KSpace) -> Reconstruction:
    """For noise that is white with unit variance."""
    return _filled(kspace).result


def grappa_with_error(kspace: KSpace) -> tuple[Reconstruction, Tensor]:
    """`white_grappa`, and the squared error ``(ky, kx)`` to expect of it, over all coils."""
    fitted = _filled(kspace)
    (error := fitted.error.clone())[kspace.sampling.extent] *= _optimism(kspace, fitted.reach)
    return fitted.result, error


def _filled(kspace: KSpace) -> _Fitted:
    if not (run := run_of(kspace)):
        return _fitted(kspace, _grams(kspace))
    first = first_whitened(run, kspace)
    grams = run.once("patches", lambda: _grams(first))
    if not run.steady:
        return _fitted(kspace, grams)
    fitted = run.once("kernels", lambda: _fitted(first, grams, steady=True))
    inside = (filled := kspace.samples.clone())[:, *first.sampling.extent]
    for known, batches in fitted.passes:
        flat = _flat(inside, known, fitted.reach)
        for batch in batches:
            batch.fill(inside, flat)
    return fitted._replace(result=replace(fitted.result, kspace=filled))


@torch.no_grad()
def _optimism(kspace: KSpace, reach: Pair) -> Tensor:
    """How far the misfit understates each error, as a kernel can learn a small ACS by heart.

    This is generalised cross-validation (Golub, Heath and Wahba, 1979).
    """
    block, box = _block(kspace), (2 * reach[0] + 1, 2 * reach[1] + 1)
    known = kspace.mask[extent := kspace.sampling.extent]
    share = float(known.float().mean())  # The sources are about this share of a patch.
    values = torch.linalg.eigvalsh(for_linalg(_gram(block, box))).to(known.device).flip(0)
    values = share * values[: round(share * len(values))].clamp_min(0)
    levels, which = _ridges(kspace.samples[:, *extent], known).unique(return_inverse=True)
    freedom = (values / (values + 4.0 ** levels[:, None])).sum(1)
    return (1 - freedom / len(patches(block[:1], box))).clamp_min(_LEAST_SPARE)[which] ** -2


def _grams(kspace: KSpace) -> Callable[[Pair], Tensor]:
    return cache(partial(_gram, _block(kspace)))


def _block(kspace: KSpace) -> Tensor:
    return at_most(kspace.calibration(SMALLEST_ACS), 96)


def _fitted(kspace: KSpace, gram: Callable[[Pair], Tensor], steady: bool = False) -> _Fitted:
    extent, passes, filled = kspace.sampling.extent, [], kspace.samples.clone()
    passed, error = filled.real.new_zeros(2, *kspace.shape)
    inside, known = filled[:, *extent], kspace.mask[extent].clone()
    # The fit sees a step outwards from k = 0 only as far as the ACS lies on both sides of it.
    both_sides = kspace.centre(_LEAST_FIT) if kspace.reference is None else _block(kspace)
    reach, ridges = _reach(known, both_sides), _ridges(inside, known) - _LESS_DAMPED * steady
    # Gaps wider than the kernel close from their sides, over several passes.
    while not known.all():
        before, flat, kept = known.clone(), _flat(inside, known, reach), []
        for batch in _batches(before, reach, ridges, gram, kspace.coils):
            batch.fill(inside, flat)
            known[batch.at] = True
            passed[extent][batch.at], error[extent][batch.at] = batch.passed, batch.error
            kept += [batch] * steady
        passes.append((before, kept))
        ridges = ridges.clamp_min(_SECOND_HAND)
    lacking = kspace.coils - passed[extent][~kspace.mask[extent]]
    silence = lacking.sum().clamp_min(0) / passed.numel()
    return _Fitted(Reconstruction(filled, float(silence.sqrt())), error, reach, passes)


def _reach(known: Tensor, block: Tensor) -> Pair:
    """How far the kernel looks each way: across the gaps, if the calibration region allows.

    The more coils there are, the fewer neighbours it needs.
    """
    least = 3 if len(block) <= 12 else 2 if len(block) <= 32 else 1
    reach = []
    for lines, size in zip((known.T, known), block.shape[1:], strict=True):
        line, place = lines.nonzero().T
        gaps = place.diff()[line.diff() == 0] - 1
        gap = int(np.quantile(gaps[gaps > 0].cpu(), 0.9)) if (gaps > 0).any() else 0
        reach.append(min(max(gap, least), _FARTHEST, (size - 1) // 3, lines.shape[1] // 2))
    while max(reach) > 2 and len(_patterns(known, (reach[0], reach[1]))[0]) > _MOST_PATTERNS:
        reach = [min(side, max(reach) - 1) for side in reach]
    return reach[0], reach[1]


def _ridges(samples: Tensor, known: Tensor) -> Tensor:
    """σ²/p around each sample, as a whole power of 4 so that samples can share their weights."""
    local = blur(power(samples).mean(0), 2.0) / blur(known.float(), 2.0).clamp_min(1e-6)
    ridge = _DAMPING / (local.detach() - 0.5).clamp_min(0.05)
    return (ridge.log2() / 2).round().clamp_min(-10).long()


def _padded(values: Tensor, known: Tensor, reach: Pair) -> Tensor:
    """Pad ``(..., ky, kx)``. Wrapping a fully sampled axis spares its ends kernels of their own."""
    values = values.reshape(-1, *known.shape)
    for axis, sides in enumerate([(0, 0, reach[0], reach[0]), (reach[1], reach[1], 0, 0)]):
        full = line_axis(known) == 1 - axis
        values = functional.pad(values, sides, "circular" if full else "constant")
    return values


def _flat(samples: Tensor, known: Tensor, reach: Pair) -> Tensor:
    """The padded samples as ``(place, coil)``."""
    return _padded(samples, known, reach).flatten(1).T.contiguous()


def _patterns(known: Tensor, reach: Pair) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """The distinct patterns of known neighbours, and which one each missing sample has."""
    window = (2 * reach[0] + 1, 2 * reach[1] + 1)
    padded = _padded(known, known, reach)[0].cpu().numpy()
    around = np.lib.stride_tricks.sliding_window_view(padded, window)[~known.cpu().numpy()]
    bits = np.packbits(around.reshape(-1, window[0] * window[1]), axis=1)
    keys = bits.view(f"V{bits.shape[1]}")[:, 0]
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return around[first], which


def _batches(
    known: Tensor, reach: Pair, ridges: Tensor, gram: Callable[[Pair], Tensor], coils: int
) -> Iterator[_Batch]:
    """Those that fill each missing sample that has a known neighbour."""
    stride = known.shape[1] + 2 * reach[1]
    rows, columns = (~known).nonzero().T
    places = (rows + reach[0]) * stride + columns + reach[1]
    for box, (offsets, levels, members, kernel) in _kernels(known, reach, ridges, coils):
        weights, misfits = _weights(gram(box), box[1], offsets, 4.0**levels)
        counts = kernel.bincount()
        tile = max(1, len(members) // (4 * len(counts)))
        tiles = -(-counts // tile)
        slack = tiles * tile - counts
        slots = torch.arange(len(members), device=known.device) + (slack.cumsum(0) - slack)[kernel]
        sources = places.new_zeros(int(tiles.sum()) * tile, offsets.shape[1])
        steps = offsets[..., 0] * stride + offsets[..., 1]
        sources[slots] = places[members, None] + steps[kernel]
        at = (rows[members], columns[members])
        passed = power(weights.detach()).sum((1, 2))
        error = misfits.detach() * _DAMPING / 4.0**levels
        sources = sources.unflatten(0, (-1, tile))
        yield _Batch(weights, tiles, sources, slots, at, passed[kernel], error[kernel])


def _kernels(
    known: Tensor, reach: Pair, ridges: Tensor, coils: int
) -> Iterator[tuple[Pair, list[Tensor]]]:
    """Batches of kernels with the same bounding box and number of sources.

    Yields the box; each kernel's offsets and ridge level; and the missing samples that use these
    kernels, sorted by kernel, with the kernel of each.
    """
    patterns, pattern = _patterns(known, reach)
    level = ridges[~known].cpu().numpy()
    patterns[:, reach[0], reach[1]] = True
    spans = [np.logical_or.reduce(patterns, axis) for axis in (2, 1)]
    sides = [on.shape[1] - on.argmax(1) - on[:, ::-1].argmax(1) for on in spans]
    patterns[:, reach[0], reach[1]] = False
    shapes, shape = np.unique(np.stack([*sides, patterns.sum((1, 2))]), axis=1, return_inverse=True)
    order = np.lexsort((level, pattern, shape[pattern]))
    groups = np.split(order, np.bincount(shape[pattern]).cumsum()[:-1])
    for (height, width, count), group in zip(shapes.T.tolist(), groups, strict=True):
        if not count:
            continue
        # A batch's memory goes to its sources, or with many patterns to their square systems.
        exponent = 2 if len(np.unique(pattern[group])) > 64 else 1
        size = max(64, _BATCH_ENTRIES // (count * max(coils, 16)) ** exponent)
        for start in range(0, len(group), size):
            members = group[start : start + size]
            new = np.diff(pattern[members], prepend=-1) | np.diff(level[members], prepend=0) != 0
            offsets = np.argwhere(patterns[pattern[members[new]]])[:, 1:] - reach
            parts = (offsets.reshape(-1, count, 2), level[members[new]], members, new.cumsum() - 1)
            yield (height, width), [torch.from_numpy(part).to(known.device) for part in parts]


def _gram(block: Tensor, box: Pair) -> Tensor:
    """G for patches of this size. Patches near the noise count for less."""
    rows = patches(block, box)
    rows = rows * (power(rows).mean(1, keepdim=True) + 30).rsqrt()
    gram = rows.mH @ rows
    return gram / gram.diagonal().real.mean().clamp_min(1e-30)


def _weights(gram: Tensor, width: int, offsets: Tensor, ridges: Tensor) -> tuple[Tensor, Tensor]:
    """``(kernel, source × coil, coil)`` for sources at `offsets`, and each one's misfit."""
    places = functional.pad(offsets, (0, 0, 0, 1))
    places = places - places.amin(1, keepdim=True)
    coils = len(gram) // (width * (int(places[..., 0].max()) + 1))
    first = (places[..., :1] * width + places[..., 1:]) * coils
    index = (first + torch.arange(coils, device=first.device)).flatten(1)
    sources, targets = index[:, :-coils], index[:, -coils:]
    system, right = (gram[sources[..., None], part[:, None]] for part in (sources, targets))
    system.diagonal(dim1=1, dim2=2).add_(ridges[:, None])
    weights = torch.linalg.solve(for_linalg(system), for_linalg(right)).to(right.device)
    left = gram.diagonal()[targets].sum(1) - (right.conj() * weights).sum((1, 2))
    return weights, left.real.clamp_min(0)
