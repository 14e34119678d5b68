"""The ghosts that remain in multiband EPI, where each band has its own.

A correction of the summed lines can only take out the mean phase between the polarities. What is
left is taken to be linear along the readout, and is fitted so that the separated bands best explain
their sum. Each frame's ghosts are then computed from its bands, and subtracted.
"""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from unfoldr.core.arrays import like
from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import total_power
from unfoldr.core.fourier import fft, ifft
from unfoldr.mri.data.bands import Bands
from unfoldr.mri.data.kspace import KSpace, Reconstruction

_FITS, _PASSES = 3, 2
_EXPECTED = 0.1  # Radians. What the samples hardly show is held to about this.


class BandGhosts:
    """The phases that a whitened `scan` shows under the kernels `separate`, for its whole run."""

    @torch.no_grad()
    def __init__(self, scan: KSpace, separate: Callable[[Tensor], Reconstruction]) -> None:
        self._bands, self._mask, self._separate = cast(Bands, scan.bands), scan.mask, separate
        x = torch.linspace(-1, 1, scan.shape[1], device=scan.mask.device)
        signs = like(cast(Any, self._bands.polarity), x)[:, None]
        each_band = torch.eye(len(self._bands), device=x.device)[..., None, None]
        terms = torch.cat([each_band * signs * x**degree for degree in (0, 1)])
        energy = total_power(scan.samples)
        weights = (energy + energy[scan.mask].median()) ** -0.25  # The peak would rule the fit.
        found, self._factors = x.new_zeros(len(terms)), x.new_zeros(())

        def unexplained(samples: Tensor) -> Tensor:
            left = samples - self._bands.summed(separate(samples).kspace) * scan.mask
            return torch.view_as_real(left * weights).flatten()

        lines = self._lines(scan.samples)
        slopes = torch.stack([unexplained(self._summed(1j * term * lines)) for term in terms])
        for _ in range(_FITS):
            left = unexplained(scan.samples - self(scan.samples))
            ridge = left.square().sum() / scan.mask.sum() / _EXPECTED**2 + 1e-20
            system = slopes @ slopes.T + ridge * torch.eye(len(terms), device=x.device)
            right = slopes @ left - ridge * found
            found += torch.linalg.solve(for_linalg(system), for_linalg(right)).to(x)
            self._factors = torch.exp(1j * torch.tensordot(found, terms, 1)) - 1

    def __call__(self, samples: Tensor) -> Tensor:
        """The ghosts in a frame's `samples`."""
        ghosts = torch.zeros_like(samples)
        for _ in range(_PASSES):
            ghosts = self._summed(self._lines(samples - ghosts) * self._factors)
        return ghosts

    def _lines(self, samples: Tensor) -> Tensor:
        return ifft(self._separate(samples).kspace, [-1])

    def _summed(self, lines: Tensor) -> Tensor:
        return fft(self._bands.summed(lines), [-1]) * self._mask
