"""Noise whitening and coil compression, which every calibrated method needs first."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import power
from unfoldr.mri.acs import noise_edge
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.run import Run, run_of
from unfoldr.mri.noise import at_scans_level, estimate_noise, has_null_space, null_space_power

FEW_COILS = 16
"""Arrays of up to this many coils are not compressed. The networks learned on no more."""


@dataclass(frozen=True)
class Whitened:
    """A scan in virtual coils whose noise is white with unit variance, and the way back.

    Virtual coils are principal components, and a large array keeps those above the noise.

    Attributes:
        forward, backward: The matrices from the original coils to the virtual ones, and back.
        noise_power: The variance of an original sample, summed over coils.
    """

    kspace: KSpace
    original: KSpace
    forward: Tensor
    backward: Tensor
    noise_power: float

    @property
    def deviation(self) -> float:
        """The standard deviation of an original sample, in an average coil."""
        return (self.noise_power / self.original.coils) ** 0.5

    @property
    def gain(self) -> float:
        """From a noise floor in the virtual coils to that in the original ones."""
        return (self.noise_power / self.kspace.coils) ** 0.5

    def apply(self, kspace: KSpace) -> KSpace:
        """Another plane from the same coils, in the virtual ones."""
        return _mixed(kspace, self.forward)

    def sharing(self, kspace: KSpace) -> "Whitened":
        """The same whitening, of another plane that these coils saw with this noise."""
        return replace(self, kspace=_white(kspace, self.forward), original=kspace)

    def restore(self, result: Reconstruction, put_back: bool = True) -> Reconstruction:
        """Go back to the scanner's coils, and with `put_back` to their very samples."""
        estimate = mix(self.backward, result.kspace)
        estimate = self.original.completed(estimate) if put_back else estimate
        return Reconstruction(estimate, result.floor * self.gain)


def whiten(kspace: KSpace, ghosted: bool = False) -> Whitened:
    """Whiten by the noise scan if there is one, and otherwise by `estimate_noise`; once a run."""
    if (run := run_of(kspace)) and not ghosted:
        first = _of_run(run, kspace)
        samples = mix(first.forward, kspace.samples)
        own = replace(first.kspace, samples=samples, sampling=kspace.sampling, run=run)
        return replace(first, kspace=own, original=kspace)
    with torch.no_grad():
        flat = for_linalg(kspace.samples[:, kspace.mask]).to(torch.complex128)
        scale = float(power(flat).mean().sqrt())
        spread = flat @ flat.mH
        # Dead and doubled channels hold nothing of their own, and would pass for free of noise.
        energies, axes = torch.linalg.eigh(spread)
        live = axes[:, energies > 1e-11 * energies[-1]]
        plain = _mixed(replace(kspace, maps=None).to(live.device), live.mH / scale)
        if kspace.noise is None:
            covariance = estimate_noise(plain, ghosted, live).to(live) * scale**2
        else:
            given = live.mH @ kspace.noise.to(live) @ live / scale**2
            covariance = at_scans_level(given, plain, ghosted) * scale**2
        variances, axes = torch.linalg.eigh(covariance)
        deviations = variances.clamp_min(
            max(1e-3 * float(variances.mean()), 1e-8 * scale**2)
        ).sqrt()
        forward, backward = (live @ axes / deviations).mH, live @ axes * deviations
        energies, axes = torch.linalg.eigh(forward @ spread @ forward.mH)
        strongest = axes.flip(1)[
            :, : max(FEW_COILS, int((energies > noise_edge(flat.shape)).sum()))
        ]
        forward, backward = (
            m.to(kspace.samples) for m in (strongest.mH @ forward, backward @ strongest)
        )
    return Whitened(_white(kspace, forward), kspace, forward, backward, float(variances.sum()))


def first_whitened(run: Run, frame: KSpace) -> KSpace:
    """The first frame of the `run` of a `frame`, in their virtual coils."""
    return _of_run(run, frame).kspace


def _of_run(run: Run, frame: KSpace) -> Whitened:
    return run.once("whitening", lambda: whiten(run.first.to(frame.samples.device)))


def mix(matrix: Tensor, samples: Tensor) -> Tensor:
    """Apply `matrix` along the coil axis of ``(coil, y, x)``."""
    return (matrix.to(samples) @ samples.flatten(1)).unflatten(1, samples.shape[1:])


def _white(kspace: KSpace, forward: Tensor) -> KSpace:
    unit = torch.eye(len(forward), dtype=forward.dtype, device=forward.device)
    white = replace(_mixed(kspace, forward), noise=unit)
    if white.reference is not None and has_null_space(white.reference):
        return white.with_references(_at_unit_noise)
    return white


def _at_unit_noise(reference: Tensor) -> Tensor:
    """A separate scan has a gain and a noise level of its own. Its bands share them."""
    reference = reference / reference.abs().max().clamp_min(1e-30)
    planes = reference.detach().reshape(len(reference), -1, *reference.shape[-2:]).unbind(1)
    return reference / null_space_power(for_linalg(max(planes, key=torch.norm))) ** 0.5


def _mixed(kspace: KSpace, matrix: Tensor) -> KSpace:
    kspace = kspace.with_references(partial(mix, matrix))
    maps = None if kspace.maps is None else torch.stack([mix(matrix, each) for each in kspace.maps])
    samples = mix(matrix, kspace.samples)
    return replace(kspace, samples=samples, noise=None, maps=maps)
