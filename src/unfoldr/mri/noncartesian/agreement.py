"""Whether a trajectory explains the samples.

Shots overlap near the centre of k-space, so there they must agree with one object of bounded size.
Real scans never agree exactly. So the likelihood of `support` is not judged by its own value, but
beside that of the same samples with their shots shuffled, or in one of the usual orders.

Each test refuses on evidence, so noise and point sources pass. So does a trajectory that is only
rotated or mirrored, since it explains the samples as those of a rotated or mirrored object.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import norm
from numpy.typing import NDArray

from unfoldr.core.filters import power, total_power
from unfoldr.mri.data.masks import SPOKES
from unfoldr.mri.data.trajectory import NonCartesian, evenly, spoke_steps
from unfoldr.mri.noncartesian.designs import angles
from unfoldr.mri.noncartesian.support import box, levelled, surprise

UNRELATED = "where its shots overlap, they agree no better than if shuffled"
"""The weakest evidence, which wrong gradient delays give too."""

_ABOVE_NOISE = 20  # Signal has this many times the median's power, which bounds the noise.
_CENTRE = 4  # In cycles. A gradient delay moves the peak of k-space no further.
_UNEVEN = 100  # In power. No change of contrast sets a few shots so far above most.
_SHOTS, _POINTS = {2: 20, 3: 36}, 256  # By the axes: shots overlap less in a volume.
_SPACING = 0.45  # In cycles. Closer samples of a shot only repeat each other.
_VIEWS = {2: (0.35, 0.6, 1.1, 2.1), 3: (0.35, 0.6, 1.1)}  # A larger volume would explain anything.
_MISFITS = (1e-3, 6e-3, 0.03, 0.15, 0.8)
_SHUFFLES, _LEAST_SHUFFLED = 3, 6
_EVIDENCE = 0.6  # In log-likelihood per sample. Chance gives up to 0.4, and real scans 1.2 to 4.
_CERTAIN = 2.5  # Spokes in a wrong order gain under 1.5, so other orders need no trying.
_EXPLAINED = 0.03  # The share of their power that real scans leave unexplained, beyond noise.
_NAMED = 0.04  # The same for another order, whose gradient delays are not fitted.
_DRIFT = 10  # A part of the object may change this much more than the whole, which k = 0 shows.


class _Fit(NamedTuple):
    """Log-likelihood per sample, its gain over shuffled shots, and the power left beyond noise."""

    likelihood: float
    gain: float
    left: float


def disagreement(samples: NDArray[Any], sampling: NonCartesian, frame: int) -> str | None:
    """The evidence against the trajectory, if any. The shots pool frames of `frame` shots."""
    samples, points = samples / abs(samples).max(), sampling.points
    if evidence := _misplaced_peak(samples, sampling):
        return evidence
    # Frames that repeat their shots say no more of the trajectory, and their contrast may differ.
    repeated = np.array_equal(points[:frame], points[-frame:])
    used = np.flatnonzero(sampling.mask[: frame if repeated else None].any(1))
    samples, points = samples[:, used], points[used]
    radii = norm(points, axis=2)
    if len(used) < 3 or np.median(radii.min(1)) > _CENTRE / 2:
        return None  # The shots do not meet at the centre, and so need not overlap.
    central = total_power(samples) * (radii < _CENTRE)
    peaks, middles = np.sort(central.max(1)), samples[:, range(len(used)), central.argmax(1)]
    if peaks[-2] > _UNEVEN * np.median(peaks):
        return "only a few shots cross the centre of k-space, as with Cartesian lines"
    if len(middles) > len(used) and 4 * middles.var(0).mean() < np.median(middles.var(1)):
        return "at k = 0 the coils agree and the shots differ, as if those axes were swapped"
    allowed = _EXPLAINED + _DRIFT * _drift(abs(middles))

    few = evenly(len(used), _SHOTS[points.shape[2]])
    samples, points = samples[:, few], points[few].astype(float)
    if not (centre := Centre.of(samples, points)):
        return None
    if (given := centre.fit()).gain > _CERTAIN and spoke_steps(points) is not None:
        return None
    if points.shape[2] == 2:
        # An order that only rotates the whole trajectory is the given one.
        ends = np.arctan2(*points[:, radii.mean(0).argmax()].T)
        turns = {kind: angles(kind, frame, len(sampling.mask))[used[few]] - ends for kind in SPOKES}
        # A spiral is not its own mirror image.
        turns["radial360, reversed"] = -turns["radial360"] - 2 * ends
        others = {
            kind: centre.turned(by).fit()
            for kind, by in turns.items()
            if np.exp(1j * by).var() > 1e-4
        }
        # Spokes agree alike in both senses of rotation, and then the first is named.
        kind, other = max(others.items(), key=lambda each: round(each[1].likelihood, 2))
        better = min(other.likelihood - given.likelihood, other.gain - max(given.gain, 0))
        if better > _EVIDENCE and other.left < _NAMED:
            return f"the shots agree far better at the angles of {kind}"
    # A round object looks the same to all shots, so a close fit needs no gain.
    fits = chain([given], map(Centre.fit, _excused(centre, samples, points)))
    agree = len(few) < _LEAST_SHUFFLED or any(f.gain > _EVIDENCE or f.left < allowed for f in fits)
    return None if agree else UNRELATED


def _misplaced_peak(samples: NDArray[Any], sampling: NonCartesian) -> str | None:
    """The strongest samples belong at the centre, give or take delays and off-resonance."""
    radii, powers = norm(sampling.used, axis=1), power(samples)
    energy, coils = powers.sum(0)[sampling.mask], powers.sum((1, 2))
    top = energy.argsort()[-max(16, (radii < 1).sum()) :]
    away, reach = np.median(radii[top]), norm(sampling.points, axis=2).max()
    if np.median(energy[top]) > _ABOVE_NOISE * np.median(energy) and away > max(_CENTRE, reach / 4):
        return f"the strongest lie {away / reach:.0%} of the way out from k = 0"
    if len(coils) > samples.shape[2] and coils.max() > _UNEVEN * np.median(coils) > 0:
        return "their peak lies along the coils, and not along the shots"
    return None


def _drift(middles: NDArray[Any]) -> float:
    """The share of the power at k = 0, that changes slowly from shot to shot.

    `middles` are magnitudes ``(coil, shot)``. No angle changes them, so the object must.
    """
    whole, sudden = middles.var(1, ddof=1).sum(), np.median(np.square(np.diff(middles)).sum(0))
    return float(max(whole - 4 * sudden, 0) / max(np.square(middles).sum(0).mean(), 1e-30))


class Centre(NamedTuple):
    """The innermost samples ``(coil, shot, sample)``, their points, and noise's share of them."""

    samples: NDArray[Any]
    points: NDArray[Any]
    noise: float

    @classmethod
    def of(cls, samples: NDArray[Any], points: NDArray[Any]) -> "Centre | None":
        """None if too few stand above the noise."""
        energy, radii = total_power(samples), np.median(norm(points, axis=2), 0)
        floor, level = np.median(energy[energy > 0]), energy.mean(0)
        steps = np.median(norm(np.diff(points, axis=1, prepend=points[:, :1]), axis=2), 0)
        spaced = np.diff(steps.cumsum() // _SPACING, prepend=-1) > 0
        kept = np.flatnonzero(spaced & energy.all(0) & (level > _ABOVE_NOISE * floor))
        kept = kept[radii[kept].argsort(stable=True)[: _POINTS // len(points)]]
        if len(kept) < 3:
            return None
        return cls(samples[..., kept], points[:, kept], float(np.mean(floor / level[kept])))

    def turned(self, by: NDArray[Any]) -> "Centre":
        """With each shot rotated by its own angle."""
        k = self.points @ [1j, 1] * np.exp(1j * by[:, None])
        return self._replace(points=np.stack([k.imag, k.real], -1))

    @property
    def values(self) -> NDArray[Any]:
        radii = np.tile(norm(self.points, axis=2).mean(0), len(self.points))
        return levelled(self.samples.reshape(len(self.samples), -1), radii)

    def fit(self) -> _Fit:
        (_, shots, count), points, values = (
            self.samples.shape,
            np.concatenate(self.points),
            self.values,
        )
        own, generator = np.arange(len(points)).reshape(shots, count), np.random.default_rng(0)
        orders = [own, *(generator.permutation(own) for _ in range(_SHUFFLES))]
        values = np.stack([values[:, order.ravel()] for order in orders])
        fits = [surprise(values, box(points * view), _MISFITS) for view in _VIEWS[len(points.T)]]
        costs, left = np.concatenate(fits, 1)
        lowest, *shuffled = costs.min(0)
        gain = float(np.median(shuffled) - lowest)
        return _Fit(-lowest, gain, left[costs[:, 0].argmin(), 0] - 2 * self.noise)


def _excused(centre: Centre, samples: NDArray[Any], points: NDArray[Any]) -> Iterator[Centre]:
    """The centre without the flaws of sound scans: unsteady shots, a spike, or a late readout."""
    phases = np.angle(np.linalg.svd(centre.samples[..., 0], full_matrices=False).Vh[0])
    levels = norm(centre.samples, axis=(0, 2))
    yield centre._replace(samples=centre.samples * (np.exp(-1j * phases) / levels)[:, None])
    quiet = levels.argsort()[:-1]
    yield centre._replace(samples=centre.samples[:, quiet], points=centre.points[quiet])
    for delay in (1, 2, 3):
        for early, late in ((slice(-delay), slice(delay, None))[::way] for way in (1, -1)):
            if shifted := Centre.of(samples[..., early], points[:, late]):
                yield shifted
