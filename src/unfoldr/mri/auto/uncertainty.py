"""The expected error of a reconstruction, by a parametric bootstrap.

The completed k-space is taken for the truth and scanned again, with fresh noise, through the same
mask moved onto the samples that were filled in, or the trajectory rotated. Where the method then
fails to find its own result again, it is likely to have erred the first time. That takes in
aliasing, noise amplification and detail that the prior cannot vouch for.

It misses a smooth false patch, which the method would find again. `smooth_doubt` adds those.
"""

from dataclasses import replace

import torch
from torch import Tensor

from unfoldr.core.filters import blur, total_power
from unfoldr.core.fourier import at_most, ifft, resize
from unfoldr.mri.calibration import Calibration
from unfoldr.mri.conditioning import mix
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.effect import with_signal
from unfoldr.mri.problem import least_squares
from unfoldr.mri.reference import GUIDED_SIDE

_GAIN = 1.15  # A result is a little smoother than the truth, and so easier to find again.
_REACH = 2.5  # In pixels.
_STEPS = 30
_DOUBTED, _PATCH = 1.7, 2.0  # The factor on a distance, and the blur that leaves its patches.


@torch.no_grad()
def rescanned(kspace: KSpace, result: Reconstruction, mixing: Tensor, seed: int = 0) -> KSpace:
    """The `result` for `kspace`, scanned again. `mixing` turns unit white noise into the scan's."""
    generator, shape = torch.Generator().manual_seed(seed), (mixing.shape[1], *kspace.shape)
    white = torch.randn(shape, dtype=torch.complex64, generator=generator, device="cpu")
    noise, moved = mix(mixing, white.to(result.kspace.device)), kspace.sampling.moved()
    if kspace.effects:  # The result does not hold the samples, so all of them are measured anew.
        return with_signal(kspace.scanned(noise, moved), result.kspace)
    return kspace.scanned(kspace.completed(result.kspace + noise), moved)


@torch.no_grad()
def error_map(
    result: Reconstruction, repeat: Reconstruction, deviation: float, missing: float
) -> Tensor:
    """The RMS error ``(y, x)`` to expect of the image, for samples with noise of `deviation`."""
    first, second = (Reconstruction(r.kspace / deviation).magnitude() for r in (result, repeat))
    scatter = blur((second - first).square(), _REACH)
    # No method can know the noise of the missing samples; half of it shows in a magnitude.
    return deviation * (_GAIN**2 * scatter + missing / 2).sqrt()


@torch.no_grad()
def smooth_doubt(calibration: Calibration, result: Reconstruction) -> Tensor:
    """The smooth error ``(y, x)`` of a `result` that a small ACS, or none, cannot rule out.

    The result, in the virtual coils, is compared with the first guess and with least squares
    on the samples alone. Where it leaves both, it rests on the prior only. The doubt follows the
    geometric mean of the two distances, and errs on the high side.
    """
    grid, white = calibration.grid, calibration.white
    if (guess := calibration.first_guess()) is None:
        return result.kspace.real.new_zeros(())
    problem = replace(calibration.problem(calibration.scan), guess=None)
    alone = problem.sensitivities(least_squares(problem, _STEPS, 1.0)) * calibration.scale
    distances = []
    for images in (alone, guess):
        apart = at_most(grid.consistent(calibration.scan, images) - result.kspace, GUIDED_SIDE)
        apart = ifft(resize(mix(white.backward / white.deviation, apart), grid.matrix))
        distances.append(blur(total_power(blur(apart, _PATCH)), _REACH).sqrt())
    return _DOUBTED * white.deviation * (distances[0] * distances[1]).sqrt()
