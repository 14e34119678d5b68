"""Gradient delays and eddy currents of radial scans, from the spokes themselves.

Each spoke is off by ``S · step``, for a symmetric S in samples (Peters and others, 2003), and
eddy currents give it a phase ``ψ · direction``. Where two spokes truly cross, they agree in every
coil. As in RING (Rosenzweig and others, 2019), that fixes S, and here ψ too. All the crossings are
fitted at once, on spokes that are interpolated exactly.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from unfoldr.core.filters import power
from unfoldr.mri.data.kspace import Shots

_MOST_SPOKES = 48
_REACH, _FINENESS = 8, 16  # Spokes are interpolated this many samples each way, this finely.
_STARTS = torch.linspace(-3, 3, 25).tolist()
_STEPS = 6
_BASIN = 0.5  # Starts within this many samples lead to the same fit.
_LEAST_ERROR = 0.02
_LEAST_GAIN = 0.9  # The disagreement must fall to this share.


class GradientErrors(NamedTuple):
    """S in samples, and ψ in radians, both over (y, x)."""

    delays: Tensor
    phase: Tensor

    def corrected(self, samples: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """The samples ``(coil, shot, sample)`` of spokes, and where they were truly measured."""
        if (steps := spoke_steps(points)) is None:
            return samples, points
        turns = (-1j * (functional.normalize(steps) @ self.phase.to(steps))).exp()
        return samples * turns[:, None].to(samples), points + (steps @ self.delays.to(steps))[
            :, None
        ]

    def __str__(self) -> str:
        (y, both), (_, x) = self.delays
        phase = f"; and a phase of up to {self.phase.norm():.2f} rad" * bool(self.phase.any())
        return f"x {x:.2f}, y {y:.2f}, xy {both:.2f} samples{phase}"


def spoke_steps(trajectory: Tensor) -> Tensor | None:
    """For straight spokes through the centre, each one's step ``(shot, 2)`` there. Else None."""
    if trajectory.shape[1] < 8:
        return None
    span = trajectory[:, -1] - trajectory[:, 0]
    directions = span / span.norm(dim=1, keepdim=True).clamp_min(1e-9)
    aside = trajectory[..., 0] * directions[:, 1:] - trajectory[..., 1] * directions[:, :1]
    if aside.abs().max() > 1.5 or span.norm(dim=1).min() < 8:
        return None
    return directions * trajectory.diff(dim=1).norm(dim=2).median()


@torch.no_grad()
def gradient_errors(scan: Shots) -> GradientErrors | None:
    """None if the shots are no whole spokes, are too few, or show no error."""
    used = scan.mask.any(1).nonzero()[:, 0].cpu()
    used = used[torch.linspace(0, len(used) - 1, min(len(used), _MOST_SPOKES)).round().long()]
    trajectory, samples = scan.trajectory.cpu().double()[used], scan.samples.cpu()[:, used]
    middles, length = trajectory.norm(dim=2).argmin(1), trajectory.shape[1]
    if (
        steps := spoke_steps(trajectory)
    ) is None or not _REACH <= middles.min() <= middles.max() < length - _REACH:
        return None
    directions = functional.normalize(steps)
    first, second = ((directions @ directions.T).abs() < 0.8).triu().nonzero().T
    if len(first) < 6:
        return None
    origins, values = trajectory[range(len(used)), middles], _interpolated(samples, middles)
    inverses = torch.stack([steps[first], -steps[second]], 2).inverse()

    def differences(errors: Tensor) -> Tensor:
        """Between the two spokes of each pair, where they would cross, relative to their size."""
        moved = origins + steps @ _symmetric(errors)
        turns = (-1j * (directions @ errors[3:])).exp()[:, None]
        places = (inverses @ (moved[second] - moved[first])[..., None])[..., 0].T
        places = ((places + _REACH) * _FINENESS).clamp(0, 2 * _REACH * _FINENESS - 1e-6)
        one, other = (
            turns[spoke]
            * torch.lerp(
                values[spoke, at.long()],
                values[spoke, at.long() + 1],
                at.frac()[:, None].to(values),
            )
            for spoke, at in zip((first, second), places, strict=True)
        )
        return torch.view_as_real((one - other) / ((one + other).norm() + 1e-30)).flatten()

    def disagreement(errors: Tensor) -> float:
        return float(differences(errors).square().sum())

    none = origins.new_zeros(5)
    # Unequal delays are too far from equal ones for the fit, but show in where each spoke peaks.
    peaks = power(values).sum(2).argmax(1) / _FINENESS - _REACH
    y, x = directions.T
    terms = torch.stack([y * y, x * x, 2 * y * x, y, x], 1)
    peaked = torch.cat([(terms.pinverse() @ -peaks.double())[:3], none[3:]])
    equal = min((origins.new_tensor([by, by, 0, 0, 0]) for by in _STARTS), key=disagreement)
    delayed = _gauss_newton(differences, equal, 3)
    if (peaked - delayed).abs().max() > _BASIN:
        other = _gauss_newton(differences, peaked, 3)
        delayed = other if disagreement(other) < _LEAST_GAIN * disagreement(delayed) else delayed
    best = none
    for errors in (delayed, _gauss_newton(differences, delayed, 5)):
        if disagreement(errors) < _LEAST_GAIN * disagreement(best):
            best = errors
    if best.abs().max() < _LEAST_ERROR:
        return None
    return GradientErrors(_symmetric(best).float(), best[3:].float())


def _gauss_newton(differences: Callable[[Tensor], Tensor], start: Tensor, free: int) -> Tensor:
    """Lower the `differences` by the first `free` entries of `start`."""
    errors, units = start, torch.eye(free, len(start), dtype=start.dtype)
    for _ in range(_STEPS):
        pairs = [differences(errors + h) - differences(errors - h) for h in units / 20]
        slopes = 10 * torch.stack(pairs, 1)
        curvature = slopes.T @ slopes
        damping = (1e-3 * curvature.trace() + 1e-12) * torch.eye(free)
        change = torch.linalg.solve(curvature + damping, slopes.T @ differences(errors)) @ units
        trials = [errors - share * change for share in (1, 0.3, 0)]
        errors = min(trials, key=lambda trial: float(differences(trial).norm()))
    return errors


def _interpolated(samples: Tensor, middles: Tensor) -> Tensor:
    """``(shot, place, coil)`` about each spoke's middle sample, by the shift theorem."""
    turns = 2j * torch.pi * torch.fft.fftfreq(samples.shape[2], dtype=torch.float64)
    places = torch.arange(-_REACH * _FINENESS, _REACH * _FINENESS + 1) / _FINENESS
    spectra = (
        torch.fft.fft(samples.to(torch.complex128) / samples.abs().max())
        * (middles[:, None] * turns).exp()
    )
    return (spectra @ (turns[:, None] * places).exp()).permute(1, 2, 0)


def _symmetric(entries: Tensor) -> Tensor:
    return entries[[0, 2, 2, 1]].reshape(2, 2)
