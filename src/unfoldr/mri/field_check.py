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

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.arrays import like
from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import divided, peak_of, phase_of, power, total_power
from unfoldr.errors import UnfoldrError
from unfoldr.mri.calibration import calibrate
from unfoldr.mri.conditioning import mix
from unfoldr.mri.data.kspace import KSpace, zero_filled
from unfoldr.mri.effect import undone
from unfoldr.mri.off_resonance import FieldMap
from unfoldr.mri.problem import least_squares

_COILS, _STEPS, _RIDGE = 4, 8, 0.005
_SIDES = {2: 192, 3: 48}  # By the number of axes.
_EDGE_WEIGHT = 4  # A wrong field adds a tenth to the edges where it adds half to the misfit.
_MARGIN = 1.3  # Wrong signs score 1.7 times the true map or more, and chance gives up to 1.1.
_AIR = 0.1  # The share of the energy that blur, ghosts and noise leave outside an object.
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
    if not where.any():
        return False
    images = zero_filled(replace(_strongest(kspace), effects=(field,))).coil_images()
    energy = total_power(images)
    return bool(energy[like(where, energy)].sum() < _AIR * energy.sum())


@torch.no_grad()
def check_field(kspace: KSpace, field: FieldMap) -> bool:
    """Refuse a wrong `field`. Gives False if the calibration is as distorted as the scan itself."""
    few = _strongest(kspace)
    if not few.sampling.on_grid:
        shape = tuple(min(size, _SIDES[len(few.shape)]) for size in few.shape)
        score = cache(partial(_blurred_misfit, few.cropped(shape), field))
        _compare(field, score, lambda: score(1))
        if score(1) > _MARGIN * score(0):
            raise _refusal("without it")
        return True
    score = cache(partial(_left_phase, few, field))
    _compare(field, score, lambda: score(1))
    if few.coils == 1 or (few.reference is None and few.maps is None):
        return True
    score = cache(partial(_misfit, few, field))
    _compare(field, score, lambda: min(score(0), score(1)))
    return score(1) < score(0)


def _compare(field: FieldMap, score: Callable[[float], float], least: Callable[[], float]) -> None:
    """Unless the map clearly helps, no mistake may score clearly below the `least`."""
    if _MARGIN * score(1) < score(0):
        return
    factors = [f for f in _MISTAKES if f <= 1 or field.cycles < _SLIGHT]
    if _MARGIN * score(best := min(factors, key=score)) < least():
        raise _refusal(_MISTAKES[best])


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


def _under(kspace: KSpace, field: FieldMap, factor: float) -> KSpace:
    return replace(kspace, effects=(replace(field, hertz=factor * field.hertz),))


def _sense(kspace: KSpace) -> tuple[float, Tensor]:
    """The share of the energy that it leaves, and its image."""
    calibration = calibrate(kspace)
    problem = calibration.problem(calibration.scan)
    images = problem.sensitivities.forward(least_squares(problem, _STEPS, weight=_RIDGE))
    left = power(problem.samples - problem.sampler.forward(images)).sum()
    return float(left / power(problem.samples).sum()), total_power(images).sqrt()


def _misfit(kspace: KSpace, field: FieldMap, factor: float) -> float:
    return _sense(_under(kspace, field, factor))[0]


def _blurred_misfit(kspace: KSpace, field: FieldMap, factor: float) -> float:
    left, image = _sense(_under(kspace, field, factor))
    edges = sum((image - image.roll(1, axis)).square() for axis in range(image.ndim))
    return left * float(edges.sqrt().mean() / edges.mean().sqrt()) ** _EDGE_WEIGHT


def _left_phase(kspace: KSpace, field: FieldMap, factor: float) -> float:
    """How much smoother the images are at the first sample than at k = 0. A spin echo gives 1."""
    under = _under(kspace, field, factor)
    images = undone(*under.grid().encode(under)[:2])
    echo = field.seconds[tuple(size // 2 for size in field.seconds.shape)]
    turn = like(np.exp(-2j * np.pi * factor * echo * field.hertz).astype(np.complex64), images)
    return min(1.0, _roughness(images) / _roughness(images * turn)) ** _EDGE_WEIGHT


def _roughness(images: Tensor) -> float:
    """Their total variation, less that of each coil's mean slope of the phase."""
    edges = images.real.new_zeros(())
    for axis in (-2, -1):
        beside = images.roll(1, axis)
        slope = phase_of((images * beside.conj()).sum((-2, -1), keepdim=True))
        edges = edges + total_power(images - beside * slope)
    return float(edges.sqrt().sum()) + 1e-30
