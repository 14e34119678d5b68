"""What every calibrated method needs first: white noise, few coils, and a known scale."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unfoldr.core.filters import power
from unfoldr.mri.kspace import KSpace, Reconstruction
from unfoldr.mri.noise import estimate_noise

MOST_COILS = 16


@dataclass(frozen=True)
class Whitened:
    """A scan in virtual coils whose noise is white with unit variance, and the way back.

    Virtual coils are principal components, so a large array keeps only its strongest ones.
    """

    kspace: KSpace
    original: KSpace
    backward: Tensor
    """``(coil, virtual coil)``."""
    noise_power: float
    """The variance of an original sample, summed over coils."""

    def restore(self, result: Reconstruction) -> Reconstruction:
        """Go back to the scanner's coils, so that scale and shading stay as measured."""
        estimate = self.original.completed(mix(self.backward, result.kspace))
        return Reconstruction(estimate, result.floor / self.kspace.coils * self.noise_power)


def whiten(kspace: KSpace, most_coils: int = MOST_COILS) -> Whitened:
    """Whiten by the noise scan if there is one, and otherwise by the noise that the data shows."""
    peak = float(torch.view_as_real(kspace.samples).abs().max())
    unit = _mixed(kspace, torch.eye(kspace.coils).to(kspace.samples) / peak)
    with torch.no_grad():
        if kspace.noise is None:
            covariance = estimate_noise(unit).to(torch.complex128)
        else:
            covariance = kspace.noise.to(torch.complex128) / peak**2
        variances, axes = torch.linalg.eigh(covariance)
        # Dead and duplicated channels have no noise, and simulated data may have none at all.
        least = 1e-8 * float(power(unit.samples).mean())
        deviations = variances.clamp_min(max(1e-3 * float(variances.mean()), least)).sqrt()
        forward, backward = axes.mH / deviations[:, None], axes * deviations
        flat = unit.samples.flatten(1)
        spread = forward @ (flat @ flat.mH).to(forward.dtype) @ forward.mH
        components = torch.linalg.eigh(spread)[1].flip(1)[:, :most_coils]
    return Whitened(
        _mixed(unit, (components.mH @ forward).to(torch.complex64)),
        kspace,
        (backward @ components * peak).to(torch.complex64),
        float(variances.sum()) * peak**2,
    )


def mix(matrix: Tensor, samples: Tensor) -> Tensor:
    """Apply `matrix` along the coil axis of ``(coil, y, x)``."""
    return (matrix @ samples.flatten(1)).unflatten(1, samples.shape[1:])


def _mixed(kspace: KSpace, matrix: Tensor) -> KSpace:
    reference = None if kspace.reference is None else mix(matrix, kspace.reference)
    return replace(kspace, samples=mix(matrix, kspace.samples), reference=reference, noise=None)
