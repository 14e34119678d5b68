"""Whether a trajectory explains the samples.

Shots overlap near the centre of k-space, so there they must agree with one object of bounded size.
Real scans never agree exactly. So the likelihood of `support` is not judged by its own value, but
beside that of the same samples with their shots shuffled, or in one of the usual orders.

Each test refuses on evidence, so noise and point sources pass. So does a trajectory that is only
rotated or mirrored, since it explains the samples as those of a rotated or mirrored object.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from unfoldr.core.filters import power
from unfoldr.errors import UnfoldrError
from unfoldr.mri.noncartesian.delays import spoke_steps
from unfoldr.mri.noncartesian.designs import SPOKES, angles
from unfoldr.mri.noncartesian.shots import Shots
from unfoldr.mri.noncartesian.support import ABOVE_NOISE, box, levelled, surprise

_SHOTS, _POINTS = 20, 256
_SPACING = 0.45  # In cycles. Closer samples of a shot only repeat each other.
_VIEWS = (0.35, 0.6, 1.1, 2.1)
_MISFITS = (1e-3, 6e-3, 0.03, 0.15, 0.8)
_SHUFFLES, _LEAST_SHUFFLED = 3, 6
_EVIDENCE = 0.6  # In log-likelihood per sample. Chance gives up to 0.4, and real scans 1.2 to 4.
_CERTAIN = 2.5  # Spokes in a wrong order gain under 1.5, so other orders need no trying.
_EXPLAINED = 0.03  # The share of their power that real scans leave unexplained, beyond noise.


class _Fit(NamedTuple):
    """The log-likelihood per sample over that of shuffled shots, and whether little is left."""

    gain: float
    close: bool


@torch.no_grad()
def check_trajectory(scan: Shots, frame: int) -> None:
    """Refuse a trajectory that is not the samples'. The `scan` pools frames of `frame` shots."""
    if evidence := _misplaced_peak(scan) or _disagreement(scan, frame):
        raise UnfoldrError(
            f"The trajectory does not explain the samples: {evidence}.",
            "Give this scan's own trajectory, centred on k = 0 and in the order of its shots and "
            "samples; check an array's axes with --axes. A Cartesian scan takes no trajectory.",
        )


def _misplaced_peak(scan: Shots) -> str | None:
    """The strongest samples belong at the centre, give or take a gradient delay."""
    radii, samples = scan.points.norm(dim=1), scan.samples[:, scan.mask]
    energy = power(samples / samples.abs().max()).sum(0)
    top = energy.topk(min(max(16, int((radii < 1).sum())), len(energy)))
    away = radii[top.indices].median()
    if top.values.median() > ABOVE_NOISE * energy.median() and away > max(4, radii.max() / 4):
        return f"the strongest lie {away / radii.max():.0%} of the way to the edge of k-space"
    return None


def _disagreement(scan: Shots, frame: int) -> str | None:
    # Frames that repeat their shots say no more of the trajectory, and their contrast may differ.
    repeated = torch.equal(scan.trajectory[:frame], scan.trajectory[-frame:])
    used = scan.mask[: frame if repeated else None].any(1).nonzero()[:, 0].cpu()
    if len(used) < 3:
        return None
    used = used[torch.linspace(0, len(used) - 1, min(len(used), _SHOTS)).round().long()]
    samples, trajectory = scan.samples.cpu()[:, used], scan.trajectory.cpu()[used].double()
    samples = samples / samples.abs().max()
    if not (centre := _Centre.of(samples, trajectory)):
        return None
    if (given := centre.fit()).gain > _CERTAIN and spoke_steps(trajectory) is not None:
        return None
    ends = torch.atan2(*trajectory[:, -1].T)
    orders = {kind: angles(kind, frame, len(scan.trajectory))[used] for kind in SPOKES}
    orders["radial360, reversed"] = -orders["radial360"]  # A spiral is not its own mirror image.
    for kind, wanted in orders.items():
        rival = centre.turned(wanted - ends).fit()
        if rival.close and rival.gain > max(given.gain, 0) + _EVIDENCE:
            return f"the shots agree far better at the angles of {kind}"
    # A round object looks the same to all shots, and a shuffle of a few changes little.
    if given.close or given.gain > _EVIDENCE or len(used) < _LEAST_SHUFFLED:
        return None
    if any(each.fit().gain > _EVIDENCE for each in _excused(centre, samples, trajectory)):
        return None
    return "where its shots overlap, they agree no better than if they were shuffled"


class _Centre(NamedTuple):
    """The innermost samples ``(coil, shot, sample)``, their points, and noise's share of them."""

    samples: Tensor
    points: Tensor
    noise: float

    @classmethod
    def of(cls, samples: Tensor, trajectory: Tensor) -> "_Centre | None":
        """None if too few stand above the noise."""
        energy, radii = power(samples).sum(0), trajectory.norm(dim=2).median(0).values
        noise = energy[energy > 0].median() / energy.mean(0)
        steps = trajectory.diff(dim=1, prepend=trajectory[:, :1]).norm(dim=2).median(0).values
        spaced = (steps.cumsum(0) / _SPACING).floor().diff(prepend=-steps.new_ones(1)) > 0
        kept = (spaced & (energy > 0).all(0) & (noise < 1 / ABOVE_NOISE)).nonzero()[:, 0]
        kept = kept[radii[kept].argsort()[: _POINTS // len(trajectory)]]
        if len(kept) < 3:
            return None
        return cls(samples[..., kept], trajectory[:, kept], float(noise[kept].mean()))

    def turned(self, by: Tensor) -> "_Centre":
        """With each shot rotated by its own angle."""
        k = torch.view_as_complex(self.points.flip(-1)) * (1j * by[:, None]).exp()
        return self._replace(points=torch.view_as_real(k).flip(-1))

    def fit(self) -> _Fit:
        shots, points = len(self.points), self.points.flatten(0, 1)
        radii = self.points.norm(dim=2).mean(0).repeat(shots)
        values = levelled(self.samples.flatten(1), radii).unflatten(0, (shots, -1))
        generator = torch.Generator().manual_seed(0)
        shuffled = (
            values[torch.randperm(shots, generator=generator, device="cpu")]
            for _ in range(_SHUFFLES)
        )
        values = torch.stack([values, *shuffled]).flatten(1, 2)
        boxes = (box(points, view, view) for view in _VIEWS)
        fits = [surprise(values, each, misfit) for each in boxes for misfit in _MISFITS]
        costs, left = (torch.stack(each) for each in zip(*fits, strict=True))
        lowest, best = costs.min(0)
        close = left[best[0], 0] < _EXPLAINED + 2 * self.noise
        return _Fit(float(lowest[1:].median() - lowest[0]), bool(close))


def _excused(centre: _Centre, samples: Tensor, trajectory: Tensor) -> Iterator[_Centre]:
    """The centre without the flaws of sound scans: a signal that changes, or a late readout."""
    signs = torch.linalg.svd(centre.samples[..., 0], full_matrices=False).Vh[0].sgn()
    levels = power(centre.samples).sum((0, 2)).sqrt()
    yield centre._replace(samples=centre.samples * (signs.conj() / levels)[:, None])
    for delay in (1, 2, 3):
        for early, late in ((slice(-delay), slice(delay, None))[::way] for way in (1, -1)):
            if shifted := _Centre.of(samples[..., early], trajectory[:, late]):
                yield shifted
