"""A multiband series that barely changes, as in fMRI: slice-GRAPPA, less its error on the mean.

Frame t is ``G y_t + g_t (fill(m) − G m)``, for the kernels G, the mean m of some frames and a
complex gain g. A learned prior would shrink a faint activation, and hand a part of it to the other
bands. Here it only mends what all frames have in common, and each frame is linear in its samples.
"""

from collections.abc import Sequence
from dataclasses import replace

from unfoldr.dynamic.linear import best_gain
from unfoldr.dynamic.series import CYCLE, TimeAverage
from unfoldr.mri.data.kspace import KSpace, Reconstructor
from unfoldr.mri.grappa import grappa
from unfoldr.mri.slice_grappa import Group, Separated, after

_AVERAGED = 4 * CYCLE


class SteadyBands:
    """The state of such a series. Call it with each frame of one slice.

    Args:
        past: Frames of that slice, of which the first give the mean.
        fill: Separates the bands of the mean.
    """

    def __init__(self, past: Sequence[KSpace], fill: Reconstructor) -> None:
        first = past[0].mirrored()
        self._group, self._mean = Group.of(first), TimeAverage.of(past[:_AVERAGED]).mean()
        mean = after(self._group, replace(first, samples=self._mean))
        better, linear = fill(mean), grappa(mean)
        assert isinstance(better, Separated) and isinstance(linear, Separated)
        pairs = zip(better.bands, linear.bands, strict=True)
        self._errors = [ours.kspace - theirs.kspace for ours, theirs in pairs]

    def __call__(self, frame: KSpace) -> Separated:
        group = Group.of(after(self._group, frame))
        gain, linear = best_gain(self._mean, frame.samples), group.restored(group.separated())
        pairs = zip(linear.bands, self._errors, strict=True)
        bands = [replace(band, kspace=band.kspace + gain * error) for band, error in pairs]
        return Separated.of(bands, group)
