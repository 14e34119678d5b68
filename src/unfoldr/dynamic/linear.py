"""Interleaved frames that barely change, as in fMRI: the time average plus each frame's change.

Frame t is ``g_t m + S c_t``, for the average m, a complex gain g and the maps S. Its change is

    c_t = argmin ‖y_t − P_t (g_t m + S c)‖² + λ ‖c − c_{t−1}‖²_{C⁻¹}.

That is linear in the change, so small activations keep their size. What the coils cannot unfold in
one frame is not damped, but follows with the next frames. The covariance C expects a change where
the average is bright, over a few pixels, and in its magnitude more than in its phase.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from unfoldr.core.cg import posterior_mean
from unfoldr.core.filters import blur, gaussian, peak_of, phase_of, total_power
from unfoldr.core.lazy import Lazy
from unfoldr.core.solvers import best_gain
from unfoldr.dynamic.calibration import CartesianSeries
from unfoldr.dynamic.operator import Normal, back_projected, joined, parts, samplers
from unfoldr.dynamic.series import CYCLE, TimeAverage
from unfoldr.dynamic.uncertainty import with_error_maps
from unfoldr.mri.data.kspace import KSpace, Reconstruction, Reconstructor

_DAMPING = 0.006  # λ, over the squared share that a frame measures. It trades lag for noise.
_PHASE_VARIANCE = 0.03  # Over that of the magnitude.
_DARK, _BRIGHT = 0.05, 0.33  # Between these shares of bright tissue, C follows the brightness.
_WIDTH, _SHARP = 1.3, 0.13  # The root of C blurs by so many pixels, but for this share.
_STEPS = 7  # Of conjugate gradients, times a frame's acceleration.


class _Change(NamedTuple):
    gain: Tensor
    image: Tensor


class LinearSeries:
    """The state of such a series. Call it with each frame in turn.

    Args:
        past: The frames that give the average, ending with the neighbour of the next one.
        fill: Completes the average, if some samples are in no frame.
    """

    def __init__(self, past: Sequence[KSpace], fill: Reconstructor) -> None:
        average = TimeAverage.of(past)
        whole = average.plane().mirrored()
        filled = fill(whole) if whole.has_gaps else Reconstruction(whole.samples)
        self._sampling, self.calibration = whole.sampling, CartesianSeries.of(average, None)
        image = joined(self.calibration.combined(filled.kspace))
        # A change that keeps step with the masks leaves ghosts in the average, and would be lost
        # with them. So of all that the maps cannot explain, only what is above the noise stays.
        misfit = self.calibration.misfit(whole, parts(image)).left.samples
        remainder = self.calibration.remainder(replace(average, total=misfit * average.counts))
        self._mean, image = filled.kspace - misfit + remainder, image.detach()
        # Filled samples lack the noise of a full frame, but for that of the change.
        lacking = float((whole.sampling.mask & ~average.mask).mean()) * (1 - 1 / whole.coils)
        self._floor = (filled.floor**2 + self.calibration.still.white.noise_power * lacking) ** 0.5
        self._along = parts(phase_of(image))
        self._variance = (blur(image.abs(), 1.0).clamp(_DARK, _BRIGHT)[:, None] / _BRIGHT) ** 2
        self._change = _Change(image.new_ones(()), torch.zeros_like(self._along))
        for frame in past[-CYCLE:]:
            self.step(frame)

    def __call__(self, frame: KSpace) -> Reconstruction:
        return self.result(frame, self.step(frame))

    def step(self, frame: KSpace) -> _Change:
        """Go on to `frame`."""
        gain, image = self._change
        left = frame.samples - self._estimate(self._change)
        more = best_gain(self._mean * frame.mask, left)
        left = (left - more * self._mean) * frame.mask
        problem = self.calibration.problem([replace(frame, samples=left)])
        normal, seen = Normal(samplers(problem), problem.maps.vectors), back_projected(problem)
        variance = problem.maps.weights**2 * self._variance

        def covariance(values: Tensor) -> Tensor:
            values = _smoothed(values)
            magnitude = self._along * (self._along * values).sum(-3, keepdim=True)
            return _smoothed(variance * magnitude.lerp(values, _PHASE_VARIANCE))

        share = problem.sampler.density
        damping, steps = _DAMPING * share**2, round(_STEPS / max(share, 1 / CYCLE))
        (update,) = posterior_mean(normal, covariance, damping, seen, steps, (1, 2, 3, 4))
        self._change = _Change(gain + more, image + update)
        return self._change

    def within(self, frame: KSpace) -> KSpace:
        """`frame` as a part of the series."""
        return replace(frame, sampling=replace(self._sampling, mask=frame.sampling.mask))

    def result(self, frame: KSpace, change: _Change) -> Reconstruction:
        """`frame`, completed by what its `step` gave."""
        return Reconstruction(self.within(frame).completed(self._estimate(change)), self._floor)

    def _estimate(self, change: _Change) -> Tensor:
        return change.gain * self._mean + self.calibration.spread(change.image)


def average_plus_change(
    frames: Sequence[KSpace], fill: Reconstructor, uncertainty: bool = False
) -> Iterable[Reconstruction]:
    """A stored series, with the average of all its frames."""
    series = LinearSeries(frames[::-1], fill)
    if not uncertainty:
        return map(series, frames)
    changes = list(map(series.step, frames))
    return with_error_maps(
        Lazy(series.within, frames),
        Lazy(lambda at: series.result(frames[at], changes[at]), range(len(frames))),
        series.calibration.still.white,
        lambda again: average_plus_change(again, fill),
    )


@torch.no_grad()
def change_and_signal(frames: Sequence[KSpace]) -> tuple[float, float]:
    """The RMS change about the time average, less a gain for each frame and noise; and its own RMS.

    Only samples that several frames measure can tell. The outer three quarters give the noise,
    which accounts for up to three of its standard errors.
    """
    average = TimeAverage.of(frames)
    repeated, mean = average.counts > 1, average.mean()
    if not repeated.any() or not (peak := peak_of(mean)):
        return 0.0, 0.0
    mean, scatter = mean / peak * repeated, torch.zeros_like(average.counts)
    for frame in frames:
        own, samples = mean * frame.mask, frame.samples / peak
        scatter += total_power(samples - best_gain(own, samples) * own)
    y, x = (torch.linspace(-1, 1, size, device=mean.device) for size in repeated.shape)
    order = torch.hypot(y[:, None], x)[repeated].argsort()
    variances = (scatter / (average.counts - 1))[repeated][order]
    inner, outer = variances.tensor_split([len(order) // 4])
    chance = 3 * (outer - outer.mean()).square().mean().sqrt() * len(inner) ** 0.5
    change = ((inner - outer.mean()).sum() - chance).clamp_min(0).sqrt()
    return peak * float(change), peak * float(total_power(mean).sum().sqrt())


def _smoothed(values: Tensor) -> Tensor:
    """The blur wraps round, and so is symmetric, as conjugate gradients need."""
    down, across = (gaussian(size, _WIDTH, values, True) for size in values.shape[-2:])
    return (down @ values @ across).lerp(values, _SHARP)
