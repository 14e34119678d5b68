"""SENSE and l1-wavelet compressed sensing.

Weights are free of the scan's scale: the noise is whitened, the maps S have unit norm, the
transform P is orthonormal, and bright tissue is 1. σ is the noise in those units, with a floor of
0.002 for what the maps miss. w is ESPIRiT's soft crop, which is 1 inside the object.
"""

import itertools
import math
from functools import partial

from torch import Tensor

from unfoldr.arguments import checked
from unfoldr.core.prox import soft_threshold
from unfoldr.core.solvers import fista
from unfoldr.core.wavelets import Wavelet, WaveletDictionary
from unfoldr.errors import UnfoldrError
from unfoldr.mri.calibration import solved_by
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.encoding import Sensitivities
from unfoldr.mri.problem import MISFIT, Problem, least_squares, muted_weights

_SETTLED = 1e-9  # Further steps then change the image by about a thousandth.


@checked
def sense(
    kspace: KSpace, regularisation: float | None = None, iterations: int | None = None
) -> Reconstruction:
    """Minimise ``‖y − P S x‖² + λ‖x / w‖²`` (Pruessmann and others, 1999).

    Args:
        kspace: A scan with an ACS, a reference scan or maps.
        regularisation: λ, by default ``100 σ²``. A full scan's image would shrink by ``1 + λ``.
        iterations: The steps of conjugate gradients: by default 40, or fewer if they settle.
    """
    _check(regularisation, iterations)
    return solved_by(partial(_tikhonov, regularisation, iterations), kspace)


@checked
def l1_wavelet(
    kspace: KSpace, regularisation: float | None = None, iterations: int | None = None
) -> Reconstruction:
    """Minimise ``½‖y − P S w x‖² + λ‖W x‖₁`` (Lustig and others, 2007).

    Each step shifts the grid of the wavelets W, which averages its blocks away.

    Args:
        kspace: A scan with an ACS, a reference scan or maps.
        regularisation: λ, the threshold as a share of bright tissue; by default ``σ / 4``.
        iterations: The steps of FISTA, by default 60.
    """
    _check(regularisation, iterations)
    return solved_by(partial(_sparse, regularisation, iterations or 60), kspace)


def _check(weight: float | None, iterations: int | None) -> None:
    if weight is not None and not 0 <= weight < math.inf:
        raise UnfoldrError(f"The regularisation is {weight}.", "Give 0 or more, such as 0.005.")
    if iterations is not None and iterations < 1:
        raise UnfoldrError(f"The number of iterations is {iterations}.", "Give 1 or more.")


def _tikhonov(weight: float | None, steps: int | None, problem: Problem) -> tuple[Tensor, Tensor]:
    images = least_squares(problem, steps or 40, weight=weight, enough=0 if steps else _SETTLED)
    explained = problem.sensitivities(images)
    return explained, problem.floor(explained)


def _sparse(weight: float | None, steps: int, problem: Problem) -> tuple[Tensor, Tensor]:
    weights = muted_weights(problem.maps)
    maps = Sensitivities(problem.maps.vectors * weights[:, None])
    strength = 0.25 * (problem.noise**2 + MISFIT**2).sqrt() if weight is None else weight
    rounds, axes = itertools.count(), max(2, len(problem.sampler.dims))
    wavelet = Wavelet(3, axes)

    def shrink(images: Tensor, step: Tensor | float) -> Tensor:
        count = next(rounds)
        shift = ((count + count // 4) % 8, count * 3 % 8, (count * 5 + count // 8) % 8)
        dictionary = WaveletDictionary(images.shape[-axes:], shift[-axes:], wavelet)
        coefficients = dictionary.adjoint(images)
        sparse = soft_threshold(coefficients, step * strength)
        wavelet.corner(sparse, wavelet.levels).copy_(wavelet.corner(coefficients, wavelet.levels))
        return dictionary.forward(sparse)

    # The smoothest patterns are free of the penalty, so only a guess can settle the unseen ones.
    start = None if problem.guess is None else maps.adjoint(problem.guess) / (weights**2 + 0.01)
    encoding, step = problem.sampler @ maps, problem.sampler.step
    images = fista(encoding, problem.samples, shrink, iterations=steps, step=step, start=start)
    explained = maps.forward(images)
    return explained, problem.floor(explained)
