"""SENSE and l1-wavelet compressed sensing on ESPIRiT's maps, regularised by the noise level."""

import itertools

from torch import Tensor

from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.operators import Product
from unfoldr.core.prox import soft_threshold
from unfoldr.core.solvers import fista
from unfoldr.core.wavelets import WaveletDictionary
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.encoding import Fourier, Problem, Sensitivities, pose

_MISFIT = 0.002  # What the maps miss acts like noise of this level.


def sense(kspace: KSpace) -> Reconstruction:
    """Minimise ``‖y − P V x‖² + λ‖x / w‖²`` (Pruessmann and others, 1999), for unit white noise."""
    problem, frame = pose(kspace)
    encoding, measured, weights = _encoding(problem)
    ridge = (problem.noise**2 + _MISFIT**2) / (0.1 * weights).square().clamp_min(1e-6)
    scale = (1 + ridge).rsqrt()  # A diagonal preconditioner.

    def normal(images: Tensor) -> Tensor:
        return scale * (encoding.adjoint(encoding.forward(scale * images)) + ridge * scale * images)

    images = scale * conjugate_gradients(normal, scale * encoding.adjoint(measured), 40)
    explained = encoding.inner.forward(images)
    return frame.outward(explained, problem.floor(explained))


def l1_wavelet(kspace: KSpace) -> Reconstruction:
    """Minimise ``½‖y − P V w x‖² + λ‖W x‖₁`` (Lustig and others, 2007), for unit white noise.

    Each step shifts the wavelet grid, which averages its blocks away.
    """
    problem, frame = pose(kspace)
    plain, measured, weights = _encoding(problem)
    maps = Sensitivities(problem.vectors * weights[:, None])
    strength = 0.25 * (problem.noise**2 + _MISFIT**2).sqrt()
    rounds = itertools.count()

    def shrink(images: Tensor, step: Tensor | float) -> Tensor:
        count = next(rounds)
        shift = (count * 3 % 8, (count * 5 + count // 8) % 8)
        dictionary = WaveletDictionary(problem.mask.shape, shift)
        coefficients, wavelet = dictionary.adjoint(images), dictionary.wavelet
        sparse = soft_threshold(coefficients, step * strength)
        wavelet.corner(sparse, wavelet.levels).copy_(wavelet.corner(coefficients, wavelet.levels))
        return dictionary.forward(sparse)

    images = fista(Product(plain.outer, maps), measured, shrink, iterations=60, step=1.0)
    explained = maps.forward(images)
    return frame.outward(explained, problem.floor(explained))


def _encoding(problem: Problem) -> tuple[Product, Tensor, Tensor]:
    """``P V``, the measured samples, and weights ``w`` that mute a second set with no signal."""
    fourier, maps = Fourier(problem.mask), Sensitivities(problem.vectors)
    weights = problem.weights() * (problem.shares / 0.01).clamp(0.1, 1).sqrt()[:, None, None]
    return Product(fourier, maps), fourier.forward(problem.images), weights
