"""Coil combination that keeps the phase and adds no noise floor: ``Σ_c conj(s_c) x_c``."""

from collections.abc import Iterable

import torch
from torch import Tensor

from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import blur, divided, peak_of, phase_of, total_power, unit
from unfoldr.core.fourier import at_most, ifft, space_of
from unfoldr.mri.acs import low_resolution
from unfoldr.mri.conditioning import mix

_START_WIDTH = 32


def phase_reference(planes: Iterable[Tensor]) -> Tensor:
    """The virtual coil ``(1, coil)`` whose phase counts as zero: the strongest principal component.

    One for all the `planes` ``(coil, ky, kx)`` of a scan keeps the phase smooth across them.
    """
    rows = [for_linalg(plane.detach()).flatten(1).to(torch.complex128) for plane in planes]
    spread = torch.stack([each @ each.mH for each in rows]).sum(0)
    strongest = torch.linalg.eigh(spread)[1][:, -1:]
    return (strongest * phase_of(strongest[strongest.abs().argmax()]).conj()).mH


def merged(first: Tensor, second: Tensor) -> Tensor:
    """Coil images ``(coil, y, x)`` that stand for two of one slice, whatever their contrasts.

    In each pixel the fainter takes the phase of the brighter, and both count by their size. So the
    signal's power adds up, and the noise stays as it was.
    """
    scale = max(peak_of(first), peak_of(second)) or 1.0
    one, other = divided(first, scale), divided(second, scale)
    turn, ours, theirs = phase_of((one * other.conj()).sum(0)), total_power(one), total_power(other)
    share = theirs / (ours + theirs).clamp_min(1e-30)
    weight = torch.where(share > 0.5, turn.conj(), 1)
    return torch.addcmul(
        first * (weight * (1 - share).sqrt()), second, weight * turn * share.sqrt()
    )


def combination_maps(samples: Tensor, reference: Tensor) -> Tensor:
    """Unit-norm maps ``(coil, [z,] y, x)`` of complete k-space, in phase with the `reference` coil.

    They are the leading eigenvectors of the coils' local covariance (Walsh and others, 2000), by
    the power method. Unlike blurred images, that does not cancel where the object's phase jumps.
    """
    if len(samples) == 1 or not samples.any():
        return torch.full_like(samples, len(samples) ** -0.5)
    samples, shape = divided(samples, peak_of(samples)), samples.shape[1:]
    images, reach = ifft(samples, space_of(samples)), max(2, max(shape) / 80)

    def step(maps: Tensor) -> Tensor:
        return blur(images * (maps * images.conj()).sum(0), reach)

    # A step cancels where the phase of its start turns fast, so the two start from other phases.
    first = step(unit(low_resolution(at_most(samples, _START_WIDTH, len(shape)), shape), 0))
    return in_phase(merged(first, step(in_phase(first, reference))), reference)


def in_phase(maps: Tensor, reference: Tensor) -> Tensor:
    """`maps` at unit norm, with the phase that makes the `reference` coil's sensitivity real."""
    return unit(maps * phase_of(mix(reference, maps)).conj(), 0)
