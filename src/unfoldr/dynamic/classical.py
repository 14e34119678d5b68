"""The classical l1-l1 solver over the MRI operator, with a wavelet dictionary."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from unfoldr.core.operators import Product
from unfoldr.core.wavelets import WaveletDictionary
from unfoldr.dynamic.calibration import CartesianSeries
from unfoldr.dynamic.operator import parts
from unfoldr.dynamic.series import TimeAverage
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.sequence.solvers import Solver

_ITERATIONS = 20
_SPARSITY, _CLOSENESS = 0.1, 0.3  # Times the noise.
_LEAST_NOISE = 0.005


def l1_l1_series(frames: Sequence[KSpace]) -> Sequence[Reconstruction]:
    """Minimise ``½‖y_t − P_t V D h_t‖² + λ₁‖h_t‖₁ + λ₂‖h_t − h_{t−1}‖₁`` for frame after frame.

    It runs forwards and then backwards, on two wavelet grids, and gives the mean of the two.
    """
    calibration = CartesianSeries.of(TimeAverage.of(frames), None)
    forwards = list(_sweep(calibration, frames, calibration.average_image, 0))
    backwards = list(_sweep(calibration, frames[::-1], forwards[-1], 3))
    pairs = zip(forwards, reversed(backwards), strict=True)
    return calibration.results(frames, [parts((first + second) / 2) for first, second in pairs])


def _sweep(
    calibration: CartesianSeries, frames: Sequence[KSpace], start: Tensor, shift: int
) -> Iterator[Tensor]:
    noise = max(float(calibration.still.noise), _LEAST_NOISE)
    solver = Solver("l1-l1", _ITERATIONS, _SPARSITY * noise, _CLOSENESS * noise, step=1.8)
    dictionary = WaveletDictionary(start.shape[-2:], (shift, shift))
    code = dictionary.adjoint(start)
    for frame in frames:
        problem = calibration.still.problem(calibration.still.white.apply(frame))
        encoding = Product(problem.sampler, calibration.sensitivities)
        (code,) = solver.codes(problem.samples[None], encoding, dictionary, code)
        yield dictionary.forward(code)
