"""Gradient delays of radial scans, from the spokes themselves.

Each spoke is off by ``S · step``, for a symmetric S in samples (Peters and others, 2003). Where two
spokes truly cross, they agree in every coil. As in RING (Rosenzweig and others, 2019), that fixes
S. Here all the crossings are fitted at once, on spokes that are interpolated exactly.
"""

import torch
from torch import Tensor
from torch.nn import functional

from unfoldr.mri.noncartesian.shots import Shots

_MOST_SPOKES = 48
_REACH, _FINENESS = 8, 16  # Spokes are interpolated this many samples each way, this finely.
_STARTS = torch.linspace(-3, 3, 25).tolist()
_STEPS = 6
_LEAST_DELAY = 0.02
_LEAST_GAIN = 0.9  # The disagreement must fall to this share.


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
def gradient_delays(scan: Shots) -> Tensor | None:
    """S over (y, x). None if the shots are no whole spokes, are too few, or show no delay."""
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

    def differences(delays: Tensor) -> Tensor:
        """Between the two spokes of each pair, where they would cross, relative to their size."""
        moved = origins + steps @ _symmetric(delays)
        places = (inverses @ (moved[second] - moved[first])[..., None])[..., 0].T
        places = ((places + _REACH) * _FINENESS).clamp(0, 2 * _REACH * _FINENESS - 1e-6)
        one, other = (
            torch.lerp(
                values[spoke, at.long()],
                values[spoke, at.long() + 1],
                at.frac()[:, None].to(values),
            )
            for spoke, at in zip((first, second), places, strict=True)
        )
        return torch.view_as_real((one - other) / ((one + other).norm() + 1e-30)).flatten()

    def disagreement(delays: Tensor) -> float:
        return float(differences(delays).square().sum())

    delays = min((origins.new_tensor([by, by, 0]) for by in _STARTS), key=disagreement)
    for _ in range(_STEPS):  # Of Gauss and Newton.
        slopes = (
            torch.stack(
                [differences(delays + h) - differences(delays - h) for h in torch.eye(3) / 20], 1
            )
            * 10
        )
        curvature = slopes.T @ slopes
        damping = (1e-3 * curvature.trace() + 1e-12) * torch.eye(3)
        change = torch.linalg.solve(curvature + damping, slopes.T @ differences(delays))
        delays = min((delays - share * change for share in (1, 0.3, 0)), key=disagreement)
    clear = disagreement(delays) < _LEAST_GAIN * disagreement(0 * delays)
    return _symmetric(delays).float() if clear and delays.abs().max() > _LEAST_DELAY else None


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
