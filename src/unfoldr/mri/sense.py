"""SENSE and l1-wavelet compressed sensing, regularised by the noise level."""

import itertools

from torch import Tensor

from unfoldr.core.operators import Product
from unfoldr.core.prox import soft_threshold
from unfoldr.core.solvers import fista
from unfoldr.core.wavelets import WaveletDictionary
from unfoldr.mri.calibration import solved_by
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.encoding import Sensitivities
from unfoldr.mri.problem import MISFIT, Problem, least_squares, muted_weights


def sense(kspace: KSpace) -> Reconstruction:
    """Minimise ``‖y − P V x‖² + λ‖x / w‖²`` (Pruessmann and others, 1999)."""
    return solved_by(_tikhonov, kspace)


def l1_wavelet(kspace: KSpace) -> Reconstruction:
    """Minimise ``½‖y − P V w x‖² + λ‖W x‖₁`` (Lustig and others, 2007).

    Each step shifts the wavelet grid, which averages its blocks away.
    """
    return solved_by(_sparse, kspace)


def _tikhonov(problem: Problem) -> tuple[Tensor, Tensor]:
    explained = Sensitivities(problem.maps.vectors).forward(least_squares(problem, 40))
    return explained, problem.floor(explained)


def _sparse(problem: Problem) -> tuple[Tensor, Tensor]:
    maps = Sensitivities(problem.maps.vectors * muted_weights(problem.maps)[:, None])
    strength = 0.25 * (problem.noise**2 + MISFIT**2).sqrt()
    rounds = itertools.count()

    def shrink(images: Tensor, step: Tensor | float) -> Tensor:
        count = next(rounds)
        shift = (count * 3 % 8, (count * 5 + count // 8) % 8)
        dictionary = WaveletDictionary(images.shape[-2:], shift)
        coefficients, wavelet = dictionary.adjoint(images), dictionary.wavelet
        sparse = soft_threshold(coefficients, step * strength)
        wavelet.corner(sparse, wavelet.levels).copy_(wavelet.corner(coefficients, wavelet.levels))
        return dictionary.forward(sparse)

    encoding = Product(problem.sampler, maps)
    explained = maps.forward(
        fista(encoding, problem.samples, shrink, iterations=60, step=problem.sampler.step)
    )
    return explained, problem.floor(explained)
