"""Spikes: single samples that a discharge has hit, each of which stripes the whole image.

A spike has 5 times the magnitude of all around it. More than 256 in a plane count as signal.
"""

from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from unfoldr.core.arrays import as_numpy, like
from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import divided, peak_of, total_power
from unfoldr.mri.data.kspace import KSpace

_STANDS_OUT = 25.0  # In power, over the largest sample around it.
_REACH = 3  # Along its own line a spike rings, so the samples nearer than this say nothing.
_FAR = 8
_CORE = 32  # Samples that are beside one of this many largest belong to the echo's peak.
_EXAMPLES = 1500
_NEIGHBOURS = 96  # Counting each coil.
_MOST = 256
_MOST_SUSPECTS = 4 * _MOST


@torch.no_grad()
def find_spikes(kspace: KSpace) -> Tensor:
    """The mask of samples that dwarf those around them, and those around their mirror image.

    A peak that belongs to the object, as tagging gives, has skirts and a twin at −k.
    """
    mask = kspace.mask
    if min(kspace.shape) < 2 * _FAR or int(mask.sum()) < 8 * _CORE:
        return torch.zeros_like(mask)
    energy = total_power(divided(kspace.samples, peak_of(kspace.samples)))
    if not (energy > _STANDS_OUT * _on_lines_nearby(energy)).any():
        return torch.zeros_like(mask)
    level = _around(energy)
    suspects = (energy > _STANDS_OUT * level).nonzero()[:_MOST_SUSPECTS]
    twins = kspace.sampling.at_minus_k(as_numpy(energy), as_numpy(suspects), _REACH)
    level[*suspects.T] = level[*suspects.T].maximum(like(twins, level))
    core = energy.flatten().topk(_CORE).values[-1]
    peaks = (energy > _STANDS_OUT * level) & (level > 0) & (level < core)
    if not 0 < int(peaks.sum()) <= _MOST:
        return torch.zeros_like(mask)
    beside = _widened(peaks.float(), 1, _REACH - 1) > 0
    return beside & (energy > 2 * _widened(level * peaks, 1, _REACH - 1))


def without_spikes(kspace: KSpace, spikes: Tensor) -> KSpace:
    """Each of the `spikes` is predicted from its neighbours in all coils, as in GRAPPA.

    On a trajectory it is left out, since no method needs it in place.
    """
    if not kspace.sampling.on_grid:
        return kspace.undersampled(~spikes)
    samples, sound = kspace.samples * ~spikes, kspace.mask & ~spikes
    scale = float(samples.detach().abs().max())
    known = for_linalg(samples.detach()) / scale
    for place in spikes.nonzero().tolist():
        guess = _predicted(known, sound.to(known.device), *place)
        samples[:, *place] = guess.to(samples) * scale
    return replace(kspace, samples=samples)


def _around(energy: Tensor) -> Tensor:
    """The largest value on the lines nearby, and further along the sample's own."""
    own = (_widened(energy, 1, 2).roll(by * (_REACH + 2), 1) for by in (-1, 1))
    return reduce(torch.maximum, own, _on_lines_nearby(_widened(energy, 1)))


def _on_lines_nearby(values: Tensor) -> Tensor:
    """A spiral may have so few shots that a step comes round to its own."""
    steps = (by for by in range(-_FAR, _FAR + 1) if by % len(values))
    return reduce(torch.maximum, (values.roll(by, 0) for by in steps), torch.zeros_like(values))


def _widened(values: Tensor, axis: int, by: int = _REACH) -> Tensor:
    rows = functional.pad(values.movedim(axis, 1), (by, by))
    return rows.unfold(1, 2 * by + 1, 1).amax(2).movedim(1, axis)


def _predicted(samples: Tensor, sound: Tensor, row: int, column: int) -> Tensor:
    """By a kernel that is fitted on the nearest places with the same neighbours measured."""
    steps = torch.arange(-2, 3, device=sound.device)
    offsets = torch.cartesian_prod(steps, torch.arange(-4, 5, device=sound.device))
    here, shape = (torch.tensor(pair, device=sound.device) for pair in ((row, column), sound.shape))
    offsets = offsets[sound[*((here + offsets) % shape).T]]
    nearest = offsets.square().sum(1).argsort(stable=True)
    offsets = offsets[nearest[: max(4, _NEIGHBOURS // len(samples))]]
    usable = sound.clone()
    for offset in (-offsets).tolist():
        usable &= sound.roll(offset, (0, 1))
    places = usable.nonzero()
    places = places[(places - here).square().sum(1).argsort(stable=True)[:_EXAMPLES]]
    if len(places) < 2 * len(offsets) * len(samples) or not len(offsets):
        return torch.zeros_like(samples[:, row, column])
    spots = (torch.cat([here[None], places])[:, None] + offsets) % shape
    sources = samples[:, spots[..., 0], spots[..., 1]].permute(1, 0, 2).flatten(1)
    asked, sources = sources[0], sources[1:]
    weights = 1 / sources.norm(dim=1, keepdim=True).maximum(asked.norm()).clamp_min(1e-12)
    sources, targets = sources * weights, samples[:, *places.T].T * weights
    normal = sources.mH @ sources
    normal.diagonal().add_(1e-3 * normal.diagonal().real.mean() + 1e-12)
    return asked @ torch.linalg.solve(normal, sources.mH @ targets)
