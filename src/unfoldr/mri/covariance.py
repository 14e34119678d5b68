"""The covariance of a scan's noise, exactly enough for a noise map."""

import math

import torch
from torch import Tensor

from unfoldr.core.filters import divided, peak_of
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.sampling import line_axis
from unfoldr.mri.data.scan import Position, Scan
from unfoldr.mri.fine_detail import (
    as_points,
    matrix_power,
    quiet_level,
    shown_covariance,
    whitening,
)
from unfoldr.mri.noncartesian.acs import crowding, fitted_acs

_SURVEYED = 3
# The deviation that a scan may show, over that of a true noise scan. Signal can only raise it.
_BELIEVED = 0.8, 12.0


class ScanNoise:
    """That of each plane of a scan, once it has been `noted`.

    A noise scan gives it, at the scan's level if that cannot be its own. Otherwise the faintest of
    a few planes gives the correlations, and each plane its own level.
    """

    def __init__(self, scan: Scan) -> None:
        self._roots: dict[tuple[int, ...], Tensor] = {}
        self._covariance: Tensor | None = None
        self._level = self._gain = 1.0
        if planes := [plane for plane in scan.survey(_SURVEYED) if plane.samples.any()]:
            self._learn(min(planes, key=lambda plane: peak_of(plane.samples)))

    def noted(self, kspace: KSpace, position: Position) -> KSpace:
        """Measure a plane, unless that is done, and pass it on."""
        if (key := tuple(position.values())) not in self._roots:
            self._roots[key] = _root(self._of(kspace)).to(torch.complex64)
        return kspace

    def root(self, position: Position) -> Tensor:
        """The matrix ``(coil, coil)`` that turns unit white noise into that of a plane."""
        return self._roots[tuple(position.values())]

    def _of(self, kspace: KSpace) -> Tensor:
        if not kspace.samples.any():
            return torch.zeros(kspace.coils, kspace.coils, dtype=torch.complex128)
        covariance = self._learn(kspace) if self._covariance is None else self._covariance
        if kspace.noise is not None and kspace.noise.any():
            return kspace.noise.to(covariance) * self._gain
        return covariance * (quiet_level(kspace, covariance) / self._level)

    def _learn(self, kspace: KSpace) -> Tensor:
        self._covariance = shown = noise_covariance(kspace)
        self._level = quiet_level(kspace, shown) or 1.0
        if kspace.noise is not None and kspace.noise.any():
            white = whitening(kspace.noise.to(shown))
            gain = float(torch.linalg.eigvalsh(white @ shown @ white.mH).median())
            self._gain = 1.0 if _BELIEVED[0] ** 2 < gain < _BELIEVED[1] ** 2 else gain
        return shown


@torch.no_grad()
def noise_covariance(kspace: KSpace) -> Tensor:
    """``E[n nᴴ]`` of one sample across coils, in double precision, from the samples alone."""
    shown, sampling = shown_covariance(kspace), kspace.sampling
    in_lines = sampling.on_grid and line_axis(kspace.mask[sampling.extent]) is not None
    return shown if in_lines else _bounded(shown, kspace)


def _bounded(covariance: Tensor, kspace: KSpace) -> Tensor:
    """With its strongest directions cut down to the noise power that SENSE leaves of the samples.

    That matters where signal reaches every cell: under scattered masks, or with no oversampling.
    """
    path, (values, vectors) = as_points(kspace.sampling), torch.linalg.eigh(covariance)
    if not (scale := float(values.mean().sqrt())):
        return covariance
    bound = fitted_acs(KSpace(divided(kspace.samples, scale), path))[1] * scale
    most = kspace.coils * bound**2 / crowding(path)
    # The level at which all the stronger ones would have to be cut, for each in turn.
    levels = (most - values.cumsum(0) + values) / torch.arange(len(values), 0, -1).to(values)
    return (vectors * values.clamp_max(levels.max())) @ vectors.mH


def _root(covariance: Tensor) -> Tensor:
    return matrix_power(covariance, 0.5, 0, math.inf)
