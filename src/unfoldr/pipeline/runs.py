"""Which frames are calibrated once for each slice, as those of fMRI and diffusion scans are."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from unfoldr.core.filters import phase_of
from unfoldr.core.lazy import Lazy
from unfoldr.dynamic.linear import best_gain, change_and_signal
from unfoldr.dynamic.series import CYCLE
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.layout import groups
from unfoldr.mri.data.run import Run
from unfoldr.mri.data.scan import Scan
from unfoldr.pipeline.blocks import Block

Runs = dict[Hashable, Run]

# The RMS change over the RMS signal. Hearts give 7% and more, and a head that lies still 1%.
# EPI is no cine, so its head may move. Diffusion volumes differ by as much as their signal.
_STEADY, _STEADY_EPI = 0.03, 0.3


def may_have_runs(scan: Scan, earlier: Runs | None) -> bool:
    """Only EPI is known to be one before its frames are seen, as a part of a stream must be."""
    if scan.bands > 1 or scan.shots or scan.decoupled:
        return False
    frames = scan.axes.get(scan.time_axis or "", 1)
    return frames >= CYCLE or bool(scan.header.epi and (frames > 1 or earlier is not None))


def in_runs(scan: Scan, earlier: Runs | None = None) -> Iterator[Block]:
    """Each plane as a block, slice by slice, so that few calibrations are held at a time.

    Args:
        scan: The scan.
        earlier: For the parts of a stream, the runs of their slice so far.
    """
    for indices in groups(scan, [scan.time_axis]):
        frames, key = Lazy(scan.__getitem__, indices), scan.label(indices[0], but=scan.time_axis)
        run = None if earlier is None else earlier.get(key)
        for at, frame in zip(indices, frames, strict=True):
            if at == indices[0] and not (run and _alike(frame, run.first)):
                run = _run(scan, frame, frames)
                if run and earlier is not None:
                    earlier[key] = run
            yield Block(
                [at], [replace(frame, run=run) if run and _alike(frame, run.first) else frame]
            )


def _run(scan: Scan, first: KSpace, frames: Sequence[KSpace]) -> Run | None:
    plain = not (first.effects or first.samples.requires_grad)
    if not (plain and first.mirrored().has_gaps and first.samples.any()):
        return None
    places = np.unique(np.linspace(0, len(frames) - 1, CYCLE).astype(int))
    some = [first, *(frames[at] for at in places[1:].tolist())]
    epi, weighted = bool(scan.header.epi), bool(scan.header.diffusion)
    change, signal = change_and_signal(some) if all(_alike(f, first) for f in some) else (1, 0)
    if weighted or change > (_STEADY_EPI if epi else _STEADY) * signal:
        return Run(first, steady=False) if epi and first.reference is not None else None
    turned = (f.samples * phase_of(best_gain(f.samples, first.samples)) for f in some)
    return Run(first, steady=True, mean=sum(turned) / len(some))


def _alike(frame: KSpace, first: KSpace) -> bool:
    """Whether they have one mask, and the same reference scan if any."""
    own, theirs = frame.reference, first.reference
    same = own is theirs or (own is not None and theirs is not None and torch.equal(own, theirs))
    sized = frame.samples.shape == first.samples.shape
    return same and sized and np.array_equal(frame.sampling.mask, first.sampling.mask)
