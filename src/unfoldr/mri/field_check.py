"""Whether a field map explains a scan's samples better than none, or than its usual mistakes.

Any field explains nearly all of the samples, by a blurred or a warped image. So each kind of
sampling is judged by what it can show. On a trajectory that is SENSE's misfit and the sharpness of
its edges. Cartesian lines only move the image, which a separate calibration would notice; and a
gradient echo has gathered the field's phase by the time that it reaches k = 0.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.arrays import as_numpy, like
from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import divided, peak_of, phase_of, power, total_power
from unfoldr.errors import UnfoldrError
from unfoldr.mri.calibration import calibrate
from unfoldr.mri.conditioning import mix
from unfoldr.mri.data.kspace import KSpace, zero_filled
from unfoldr.mri.effect import undone
from unfoldr.mri.off_resonance import FieldMap, Values
from unfoldr.mri.problem import Problem, least_squares

_COILS, _RIDGE = 4, 0.005
_STEPS, _CARTESIAN_STEPS = 8, 20
_SIDES = {2: 192, 3: 48}  # By the number of axes.
_EDGE_WEIGHT = 4  # A wrong field adds a tenth to the edges where it adds half to the misfit.
_PHASE_WEIGHT = 3  # A spin echo's own phase can make up 5% of its edges.
_HELPS = 0.97  # Of the score with no map. Wrong maps give 1.02 or more.
_FOCUSES = 0.985  # Likewise, where either has its best offset. True maps give 0.98 or less.
_MARGIN = 1.3  # Wrong signs score 1.7 times the true map or more, and chance gives up to 1.1.
_AIR = 0.25, 0.1  # What ghosts and noise leave in it: of the energy, and of tissue's power.
_OFFSETS = np.linspace(-2, 2, 25)  # In cycles a shot.
_SLIGHT = 0.1  # Cycles. A map that turns the phase by less may be in kHz or ppm.
_MISTAKES = {
    -1: "with the other sign",
    1 / (2 * math.pi): "if it is in rad/s",
    100: "if it is in ppm",
    1000: "if it is in kHz",
}


@torch.no_grad()
def lacks_signal(kspace: KSpace, field: FieldMap, where: NDArray[np.bool_]) -> bool:
    """Whether there is only air `where` a map is zero, which then stands for unknown."""
    if where.all() or not where.any():
        return False
    images = zero_filled(replace(_strongest(kspace), effects=(field,))).coil_images()
    energy = as_numpy(total_power(images))
    air, tissue = energy[where], energy[~where]
    return bool(air.sum() < _AIR[0] * energy.sum() and air.mean() < _AIR[1] * tissue.mean())


@torch.no_grad()
def missed_offset(kspace: KSpace, field: FieldMap) -> float:
    """The Hz that a map lacks, after a drift or an unwrapping, if it focuses a scan only with them.

    A map that helps as it is stays so, since bright fat would draw the focus to itself.
    """
    if kspace.sampling.on_grid or not (duration := float(np.ptp(field.seconds))):
        return 0.0
    blurs = partial(_gridded_blurs, _small(_strongest(kspace)), field)
    if blurs(1, [0]) < _HELPS * blurs(0, [0]):
        return 0.0
    given, plain = (blurs(factor, _OFFSETS / duration) for factor in (1, 0))
    return (
        float(_OFFSETS[given.argmin()] / duration) if given.min() < _FOCUSES * plain.min() else 0.0
    )


@torch.no_grad()
def check_field(kspace: KSpace, field: FieldMap) -> bool:
    """Refuse a wrong `field`. Gives False if the calibration is as distorted as the scan itself."""
    few = _strongest(kspace)
    slight = abs(field.hertz).max() * np.ptp(field.seconds) < _SLIGHT
    mistakes = [factor for factor in _MISTAKES if factor <= 1 or slight]

    def compare(score: Callable[[float], float], factors: list[float]) -> None:
        """A map that helps at all is accepted, though it may be far from perfect."""
        if score(1) < _HELPS * score(0):
            return
        best = min(factors, key=score)
        if _MARGIN * score(best) < score(1) and score(best) < _MARGIN * score(0):
            raise _refusal(_MISTAKES.get(best, "without it"))

    if not few.sampling.on_grid:
        few = _small(few)
        (plain,), (given,) = (_gridded_blurs(few, field, by, [0]) for by in (0, 1))
        if given > _HELPS * plain:  # Mostly gridding alone shows that it helps.
            compare(cache(lambda by: _blurred_misfit(_under(few, field, by))), [*mistakes, 0])
        return True
    if few.coils == 1 or (few.reference is None and few.maps is None):
        compare(cache(lambda by: _left_phase(_undone(_under(few, field, by)), field, by)), mistakes)
        return True
    calibration = calibrate(_under(few, field, 0))

    @cache
    def fit(factor: float) -> tuple[float, Tensor]:
        problem = calibration.problem(_under(calibration.scan, field, factor))
        return _sense(replace(problem, guess=None), _CARTESIAN_STEPS)

    compare(cache(lambda by: _left_phase(fit(by)[1], field, by)), mistakes)
    compare(lambda by: fit(by)[0], [-1])
    return fit(1)[0] < fit(0)[0]


def _refusal(way: str) -> UnfoldrError:
    return UnfoldrError(
        f"The samples are explained better {way}.",
        "Give it in Hz, for a signal that goes as exp(-2πi f t), and check the times' units.",
    )


def _strongest(kspace: KSpace) -> KSpace:
    """In a few virtual coils, at unit scale."""
    samples = divided(kspace.samples.detach(), peak_of(kspace.samples))
    rows = for_linalg(samples[:, kspace.mask])
    coils = torch.linalg.eigh(rows @ rows.mH)[1][:, -_COILS:].mH
    maps = None if kspace.maps is None else torch.stack([mix(coils, m) for m in kspace.maps])
    few = replace(kspace, samples=mix(coils, samples), maps=maps, noise=None)
    if kspace.bands:  # Its reference is that of one band.
        return replace(few, bands=None, reference=None)
    return few.with_references(partial(mix, coils))


def _small(kspace: KSpace) -> KSpace:
    return kspace.cropped(tuple(min(size, _SIDES[len(kspace.shape)]) for size in kspace.shape))


def _gridded_blurs(kspace: KSpace, field: FieldMap, factor: float, offsets: Any) -> Values:
    """The `_blur` of the conjugate-phase image, with each of these `offsets` in Hz on the map."""
    sampler, samples, _ = kspace.grid().encode(_under(kspace, field, factor))
    seconds = field.seconds[kspace.sampling.mask.nonzero()[1]]
    turns = np.exp(2j * np.pi * np.outer(offsets, seconds)).astype(np.complex64)
    images = (sampler.adjoint(samples * like(turn, samples)) for turn in turns)
    return np.array([_blur(total_power(each).sqrt()) for each in images])


def _under(kspace: KSpace, field: FieldMap, factor: float) -> KSpace:
    return replace(kspace, effects=(replace(field, hertz=factor * field.hertz),))


def _undone(kspace: KSpace) -> Tensor:
    return undone(*kspace.grid().encode(kspace)[:2])


def _sense(problem: Problem, steps: int) -> tuple[float, Tensor]:
    """The share of the energy that it leaves, and its coil images."""
    images = problem.sensitivities.forward(least_squares(problem, steps, weight=_RIDGE))
    left = power(problem.samples - problem.sampler.forward(images)).sum()
    return float(left / power(problem.samples).sum()), images


def _blurred_misfit(kspace: KSpace) -> float:
    calibration = calibrate(kspace)
    left, images = _sense(calibration.problem(calibration.scan), _STEPS)
    return left * _blur(total_power(images).sqrt()) ** _EDGE_WEIGHT


def _blur(image: Tensor) -> float:
    """The mean of its slopes over their RMS, which is the lower the sharper its edges are."""
    edges = torch.stack([image - image.roll(1, at) for at in range(image.ndim)]).square().sum(0)
    return float(edges.sqrt().mean() / edges.mean().sqrt())


def _left_phase(images: Tensor, field: FieldMap, factor: float) -> float:
    """How much smoother `images` are at the first sample than at k = 0. A spin echo gives 1."""
    echo = field.seconds[tuple(size // 2 for size in field.seconds.shape)]
    turn = like(np.exp(-2j * np.pi * factor * echo * field.hertz).astype(np.complex64), images)
    return min(1.0, _roughness(images) / _roughness(images * turn)) ** _PHASE_WEIGHT


def _roughness(images: Tensor) -> float:
    """Their total variation, less that of each coil's mean slope of the phase."""
    edges = images.real.new_zeros(())
    for axis in (-2, -1):
        beside = images.roll(1, axis)
        slope = phase_of((images * beside.conj()).sum((-2, -1), keepdim=True))
        edges = edges + total_power(images - beside * slope)
    return float(edges.sqrt().sum()) + 1e-30
