"""Whether a trajectory explains the samples.

Shots overlap near the centre of k-space, so there they must agree with one object of bounded size.
Real scans never agree exactly. So the likelihood of `support` is not judged by its own value, but
beside that of the same samples with their shots shuffled, or in one of the usual orders.

Each test refuses on evidence, so noise and point sources pass. So does a trajectory that is only
rotated or mirrored, since it explains the samples as those of a rotated or mirrored object.
"""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from unfoldr.core.filters import power
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.kspace import Shots
from unfoldr.mri.data.masks import SPOKES
from unfoldr.mri.noncartesian.delays import spoke_steps
from unfoldr.mri.noncartesian.designs import angles
from unfoldr.mri.noncartesian.support import ABOVE_NOISE, box, levelled, surprise

_CENTRE = 4  # In cycles. A gradient delay moves the peak of k-space no further.
_UNEVEN = 100  # In power. No change of contrast sets a few shots so far above most.
_SHOTS, _POINTS = 20, 256
_SPACING = 0.45  # In cycles. Closer samples of a shot only repeat each other.
_VIEWS = (0.35, 0.6, 1.1, 2.1)
_MISFITS = (1e-3, 6e-3, 0.03, 0.15, 0.8)
_SHUFFLES, _LEAST_SHUFFLED = 3, 6
_EVIDENCE = 0.6  # In log-likelihood per sample. Chance gives up to 0.4, and real scans 1.2 to 4.
_CERTAIN = 2.5  # Spokes in a wrong order gain under 1.5, so other orders need no trying.
_EXPLAINED = 0.03  # The share of their power that real scans leave unexplained, beyond noise.
_DRIFT = 10  # A part of the object may change this much more than the whole, which k = 0 shows.


class _Fit(NamedTuple):
    """Log-likelihood per sample, its gain over shuffled shots, and the power left beyond noise."""

    likelihood: float
    gain: float
    left: float


def unexplained(evidence: str) -> UnfoldrError:
    return UnfoldrError(
        f"The trajectory does not explain the samples: {evidence}.",
        "Give this scan's own trajectory, centred on k = 0 and in the samples' order; check an "
        "array's axes with --axes. A Cartesian scan takes no trajectory.",
    )


@torch.no_grad()
def shots_agree(scan: Shots, frame: int) -> bool:
    """Whether shots agree where they overlap. The `scan` pools frames of `frame` shots.

    A trajectory is refused here if the samples show what is wrong with it.
    """
    _check_peak(scan)
    # Frames that repeat their shots say no more of the trajectory, and their contrast may differ.
    repeated = torch.equal(scan.trajectory[:frame], scan.trajectory[-frame:])
    used = scan.mask[: frame if repeated else None].any(1).nonzero()[:, 0].cpu()
    samples, trajectory = scan.samples.cpu()[:, used], scan.trajectory.cpu()[used].double()
    radii = trajectory.norm(dim=2)
    if len(used) < 3 or radii.amin(1).median() > _CENTRE / 2:
        return True  # The shots do not meet at the centre, and so need not overlap.
    samples = samples / samples.abs().max()
    peaks, places = (power(samples).sum(0) * (radii < _CENTRE)).max(1)
    if peaks.topk(2).values[1] > _UNEVEN * peaks.median():
        raise unexplained("only a few shots cross the centre of k-space, as with Cartesian lines")
    middles = samples[:, range(len(used)), places]
    if len(middles) > len(used) and 4 * middles.var(0).mean() < middles.var(1).median():
        raise unexplained(
            "at k = 0 the coils agree and the shots differ, as if those axes were swapped"
        )
    allowed = _EXPLAINED + _DRIFT * _drift(middles.abs())

    few = torch.linspace(0, len(used) - 1, min(len(used), _SHOTS)).round().long()
    samples, trajectory = samples[:, few], trajectory[few]
    if not (centre := _Centre.of(samples, trajectory)):
        return True
    if (given := centre.fit()).gain > _CERTAIN and spoke_steps(trajectory) is not None:
        return True
    ends = torch.atan2(*trajectory[:, radii.mean(0).argmax()].T)
    orders = {kind: angles(kind, frame, len(scan.trajectory))[used[few]] for kind in SPOKES}
    orders["radial360, reversed"] = -orders["radial360"]  # A spiral is not its own mirror image.
    for kind, wanted in orders.items():
        rival = centre.turned(wanted - ends).fit()
        better = min(rival.likelihood - given.likelihood, rival.gain - max(given.gain, 0))
        if rival.left < _EXPLAINED and better > _EVIDENCE:
            raise unexplained(f"the shots agree far better at the angles of {kind}")
    # A round object looks the same to all shots, so a close fit needs no gain.
    fits = chain([given], map(_Centre.fit, _excused(centre, samples, trajectory)))
    return len(few) < _LEAST_SHUFFLED or any(f.gain > _EVIDENCE or f.left < allowed for f in fits)


def _check_peak(scan: Shots) -> None:
    """The strongest samples belong at the centre, give or take delays and off-resonance."""
    radii, samples = scan.trajectory[scan.mask].norm(dim=1), scan.samples[:, scan.mask]
    energy, coils = map(power(samples / samples.abs().max()).sum, (0, 1))
    top = energy.topk(min(max(16, int((radii < 1).sum())), len(energy)))
    away, reach = radii[top.indices].median(), scan.trajectory.norm(dim=2).max()
    if top.values.median() > ABOVE_NOISE * energy.median() and away > max(_CENTRE, reach / 4):
        raise unexplained(f"the strongest lie {away / reach:.0%} of the way out from k = 0")
    if len(coils) > scan.mask.shape[1] and coils.max() > _UNEVEN * coils.median() > 0:
        raise unexplained("their peak lies along the coils, and not along the shots")


def _drift(middles: Tensor) -> float:
    """The share of the power at k = 0, that changes slowly from shot to shot.

    `middles` are magnitudes ``(coil, shot)``. No angle changes them, so the object must.
    """
    whole, sudden = middles.var(1).sum(), middles.diff().square().sum(0).median()
    return float(
        (whole - 4 * sudden).clamp_min(0) / middles.square().sum(0).mean().clamp_min(1e-30)
    )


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
        gain, own = lowest[1:].median() - lowest[0], left[best[0], 0]
        return _Fit(-float(lowest[0]), float(gain), float(own) - 2 * self.noise)


def _excused(centre: _Centre, samples: Tensor, trajectory: Tensor) -> Iterator[_Centre]:
    """The centre without the flaws of sound scans: unsteady shots, a spike, or a late readout."""
    signs = torch.linalg.svd(centre.samples[..., 0], full_matrices=False).Vh[0].sgn()
    levels = power(centre.samples).sum((0, 2)).sqrt()
    yield centre._replace(samples=centre.samples * (signs.conj() / levels)[:, None])
    quiet = levels.argsort()[:-1]
    yield centre._replace(samples=centre.samples[:, quiet], points=centre.points[quiet])
    for delay in (1, 2, 3):
        for early, late in ((slice(-delay), slice(delay, None))[::way] for way in (1, -1)):
            if shifted := _Centre.of(samples[..., early], trajectory[:, late]):
                yield shifted
