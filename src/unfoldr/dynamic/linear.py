"""Interleaved frames that barely change, as in fMRI: the time average plus GRAPPA of the change.

That is linear in the change, so small activations keep their size, and a frame's noise is its own.
The average needs no filling, so what stands still leaves no aliasing to flicker with the mask.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import torch

from unfoldr.core.filters import power
from unfoldr.core.lazy import Lazy
from unfoldr.dynamic.series import TimeAverage, with_reference
from unfoldr.dynamic.uncertainty import with_error_maps
from unfoldr.mri.conditioning import mix, whiten
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.grappa import grappa_with_error

_STILL = 0.05  # The RMS change, over the RMS signal.


@torch.no_grad()
def is_still(frames: Sequence[KSpace]) -> bool:
    """Whether repeated samples differ by little more than their noise."""
    average = TimeAverage.of(frames)
    forward, repeats = whiten(average.latest).forward, (average.counts - 1).clamp_min(0)
    mean = mix(forward, average.mean())
    scatter = sum(float(power((mix(forward, f.samples) - mean) * f.mask).sum()) for f in frames)
    noise, signal = len(mean) * repeats.sum(), (power(mean) * repeats).sum()
    # The estimate of the noise is itself good to about a fifth.
    return bool(
        (repeats > 0).sum() > 0.5 * (average.counts > 0).sum()
        and scatter - 1.2 * noise < _STILL**2 * signal
    )


def average_plus_change(frames: Sequence[KSpace], uncertainty: bool) -> Iterable[Reconstruction]:
    """A `SeriesReconstructor` for frames whose gaps the coils alone can fill."""
    average, lent = TimeAverage.of(frames), with_reference(frames)
    white = whiten(average.latest)
    mean = mix(white.forward, average.mean())

    def solve(frame: KSpace) -> Reconstruction:
        own = white.apply(frame)
        change = replace(own, samples=(own.samples - mean) * own.mask, reference=own.calibration(1))
        filled, _ = grappa_with_error(change, power_of=own.samples)
        return replace(white, original=frame).restore(replace(filled, kspace=mean + filled.kspace))

    if not uncertainty:
        return map(solve, lent)
    again = partial(average_plus_change, uncertainty=False)
    return with_error_maps(lent, Lazy(solve, lent), white, again)
