"""Find a scan's motion from coarse to fine, and keep it if the samples bear it out."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from unfoldr import progress
from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.filters import total_power
from unfoldr.core.fourier import at_most, fft, resize, space_of
from unfoldr.mri.conditioning import mix, whiten
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.plane import SMALLEST_ACS, USUAL_ACS
from unfoldr.mri.motion.poses import Poses, points_of
from unfoldr.mri.motion.search import Fit, Level
from unfoldr.mri.noncartesian.acs import fitted_acs

_COARSE = 32  # Here h is fitted if the coils seem to stay, and shots begin to be judged.
_SIDES = 16, 24, _COARSE, 64, 128, 256, 512
_MOST_PIXELS = 64**3  # Finer detail would take minutes, and adds little to the poses.
_ACS_SIDE = 40  # Its ball of samples holds the usual ACS.
_MISSED = 0.003  # The share of the signal's power that rough maps miss.
_COILS = 8
_STEPS, _TRIALS = 8, 3
_SETTLED = 0.02  # A level ends when a step moves tissue by less than this share of its pixel.
_DOUBTED = 1.25  # The misfit from which a shot counts for less, and is tried for leaving out.
# A shot's misfit times its error when held out, over the usual shot's. Tissue that leaves the view
# gives up to 5, and such shots do more harm lost. One with 30% of other anatomy gives 15.
_UNEXPLAINED = 8
_JUDGED_SIDE = 128  # Finer levels add little but noise to a misfit.


@dataclass(frozen=True)
class Motion:
    """What was found in a plane or a volume.

    Attributes:
        poses: About their mean. They are all zero if the samples show no motion.
        misfits: What its pose leaves of each shot, in power and over that of the usual shot.
        kept: The shots that are not left out.
        stayed: What coils that stay have added to the middle of the samples, if there is motion.
        reference: An ACS without the motion, if the plane's own is spoilt.
    """

    poses: Poses
    misfits: Tensor
    kept: Tensor
    stayed: Tensor | None = None
    reference: Tensor | None = None

    def applied(self, kspace: KSpace) -> KSpace:
        """The plane under this motion, as the methods take it."""
        if self.stayed is not None:
            samples = kspace.samples - resize(self.stayed, kspace.mask.shape).to(kspace.samples)
            kspace = replace(kspace, samples=samples, effects=(self.poses, *kspace.effects))
        if not self.kept.all():
            kspace = kspace.keeping(self.kept.numpy()[self.poses.shots])
        return kspace if self.reference is None else replace(kspace, reference=self.reference)


@torch.no_grad()
def find_motion(kspace: KSpace, shots: NDArray[np.integer], view: NDArray[Any]) -> Motion:
    """That of a scan on the CPU, with `shots` and a `view` as in `Poses`."""
    count, axes = int(shots.max()) + 1, len(view)
    lengths = torch.tensor(view / view.max(), dtype=torch.float32)
    poses = Poses(shots, lengths, torch.zeros(count, axes * (axes + 1) // 2))
    motion = Motion(poses, torch.ones(count), torch.ones(count, dtype=torch.bool))
    if count == 1 or not kspace.samples.any():
        return motion
    white = whiten(kspace)
    fit, still, kept = _searched(white.kspace, poses)
    weights, misfits = _weights(fit, kept)
    motion = replace(motion, misfits=misfits, kept=kept)
    for _ in range(2):  # Both go on, since each step also gains by the image and the maps.
        fit, still = fit.stepped(weights), still.stepped(weights, poses=False)
    if _shows_motion(fit, still, weights):
        values, mask = fit.known.values, torch.from_numpy(fit.level.sampling.mask)
        stayed = fit.stayed.new_zeros(len(fit.stayed), *mask.shape)
        stayed[:, mask] = fit.stayed
        poses = replace(poses, values=values).about(values[motion.kept].mean(0))
        motion = replace(motion, poses=poses, stayed=mix(white.backward[:, :_COILS], stayed))
    spoilt = motion.stayed is not None or not motion.kept.all()
    if spoilt and kspace.reference is None and kspace.maps is None:
        block = _reference(white.kspace, fit, motion)
        motion = replace(motion, reference=mix(white.backward, block))
    return motion


def _searched(scan: KSpace, poses: Poses) -> tuple[Fit, Fit, Tensor]:
    """The fits on the finest level, with poses and without, and the shots that they keep.

    Each goes its own way, since one that set out from the other's image would lag behind it.
    """
    centre, kept, fits = _centre(scan)[:_COILS], torch.ones(len(poses.values)) > 0, list[Fit]()
    scan, pixels = replace(scan, samples=scan.samples[:_COILS]), torch.tensor(scan.shape)
    sides = [side for side in _SIDES if (side * poses.view).minimum(pixels).prod() <= _MOST_PIXELS]
    sides = [side for side in sides if side < 2 * (pixels / poses.view).max() or side <= _COARSE]
    for side in progress.steps(sides, "Finding the motion"):
        level = Level(scan, poses, side)
        starts = [level.resized(each.known) for each in fits] or [level.first(centre)] * 2
        rough = kept[level.labels] / _rough(level)
        fit, still = (Fit(level, each).stepped(rough, maps=False, poses=False) for each in starts)
        # Only coils to spare can predict a shot.
        judging = _COARSE <= side <= _JUDGED_SIDE and scan.coils > 1.5 * scan.acceleration
        if judging:  # A shot may only have been in the wrong place.
            fit, kept = fit.registered(~kept, 1 / _rough(level)), torch.ones_like(kept)
        fit = _settled(fit, kept)
        for _ in range(_TRIALS * judging):
            if not (better := _without_worst(fit, kept, scan.acceleration)):
                break
            fit, kept = _settled(*better), better[1]
        for _ in range(2 if side <= 2 * _COARSE else 1):
            still = still.stepped(_weights(still, kept)[0], poses=False)
        fits = [fit, still]
    return fit, still, kept


def _settled(fit: Fit, kept: Tensor) -> Fit:
    """After steps on its level."""
    for step in range(_STEPS):
        sharing = fit.level.side == _COARSE and step < 3 and float(fit.known.staying) > 0.25
        last, fit = fit.known.values, fit.stepped(_weights(fit, kept)[0], sharing=sharing)
        moves = ((fit.known.values - last) * fit.poses.levers)[kept].square().sum(1)
        if fit.level.side * moves.mean().sqrt() < _SETTLED:
            break
    return fit


def _without_worst(fit: Fit, kept: Tensor, rate: float) -> tuple[Fit, Tensor] | None:
    """The fit and the shots without those that the others would predict better than they measure.

    A shot's own misfit proves little: the image takes up much of it, and spreads the rest. So the
    worst shots are held out, and with them the usual one, which shows the error of a prediction.
    """
    level, (weights, misfits) = fit.level, _weights(fit, kept)
    wrong = level.in_shots(total_power(fit.left) - total_power(fit.explained)) > 0
    order = [at for at in misfits.argsort(descending=True).tolist() if kept[at] and misfits[at] > 0]
    tried, usual = kept.clone(), order[len(order) // 2]
    for shot in order[: len(order) // 4]:
        if misfits[shot] > _DOUBTED:
            tried[shot] = False
            tried[shot] = not (wrong[shot] or _can_fill(level, tried, rate))
    if tried.equal(kept):
        return None
    tried[usual] = False
    for _ in range(2):
        fit = fit.stepped(weights * tried[level.labels], poses=False)
    errors = level.in_shots(fit.errors / level.in_rings(total_power(level.samples)))
    others = kept & (tried | (errors * misfits < _UNEXPLAINED * errors[usual]))
    return None if others.equal(kept) else (fit, others)


def _rough(level: Level) -> Tensor:
    """Each sample's variance, before there is a fit to tell it."""
    return 1 + _MISSED * level.in_rings(total_power(level.samples) / len(level.samples))


def _reference(scan: KSpace, fit: Fit, motion: Motion) -> Tensor:
    """The ACS of all coils in the mean pose: the model, and what it leaves of the samples."""
    level, maps = Level(scan, motion.poses, _ACS_SIDE, _ACS_SIDE), fit.known.maps
    maps = torch.cat([maps, maps.new_zeros(scan.coils - len(maps), *maps.shape[1:])])
    fit = Fit(level, level.resized(fit.known)._replace(maps=maps, values=motion.poses.values))
    kept = motion.kept[level.labels]
    for _ in range(2):
        fit = fit.stepped(kept / _rough(level), poses=False)
    sampler, ridge, left = fit.sampler, 0.1, fit.sampler.adjoint(kept * fit.left)
    rest = conjugate_gradients(lambda x: sampler.adjoint(kept * sampler(x)) + ridge * x, left, 8)
    return at_most(fft(fit.images + (1 + ridge) * rest, level.dims), USUAL_ACS, len(level.dims))


def _centre(scan: KSpace) -> Tensor:
    """K-space whose coil images show the maps."""
    if scan.maps is not None:
        return fft(scan.maps[0], space_of(scan.maps[0]))
    if scan.sampling.on_grid:
        return scan.calibration(SMALLEST_ACS)
    return fitted_acs(scan)[0] if scan.reference is None else scan.reference


def _weights(fit: Fit, kept: Tensor) -> tuple[Tensor, Tensor]:
    """Each sample's weight, and each shot's misfit.

    What the maps miss grows with the signal, so each ring of k-space has a variance of its own.
    Shots have Huber's weights, since steeper ones would make good shots fit ever worse.
    """
    level, signal = fit.level, total_power(fit.explained) + 1e-9
    variances = level.in_rings(fit.errors, kept[level.labels])
    variances = variances.clamp_min(fit.errors.median().clamp_min(0.1))
    usual = variances * (signal / level.in_rings(signal)).clamp_min(1)
    misfits = level.in_shots((fit.errors / usual).sqrt()).square()
    misfits = misfits / misfits[misfits > 0].median()
    trust = kept * (_DOUBTED / misfits).clamp_max(1).sqrt()
    return trust[level.labels] / variances, misfits


def _can_fill(level: Level, kept: Tensor, rate: float) -> bool:
    """Whether coils could fill in the other shots. A band does more harm lost than wrong."""
    points, held = points_of(level.sampling), kept[level.labels]
    lost = points[~held][:: 1 + (~held).sum() // 1000]
    gaps = KDTree(points[held], balanced_tree=False).query(lost)[0]
    return bool(np.quantile(gaps, 0.98) <= 1.5 * rate)


def _shows_motion(fit: Fit, still: Fit, weights: Tensor) -> bool:
    """Whether the poses explain the samples better than none, all over k-space.

    What the maps miss is not noise, but is much the same within a small patch. So the sum of the
    patches' gains is set against their own scatter, in which p needless parameters reach √p / 2.
    Poses can also take up a part of it, so a gain counts only beyond half of what is left of it.
    """
    patches = (fit.level.waves / 4).floor().unique(dim=0, return_inverse=True)[1]
    theirs, ours, noise = (patches.bincount(e * weights) for e in (still.errors, fit.errors, 1))
    # Far less than the noise is left only where no sample is spare, as with one coil. But on a
    # trajectory, streaks have passed for noise.
    if fit.level.sampling.on_grid:
        theirs, ours = theirs.maximum(noise / 4), ours.maximum(noise / 4)
    doubtful = torch.minimum(theirs - ours, (ours - noise) / 2).clamp_min(0)
    gains = (theirs - ours - doubtful) / (theirs + ours + 1e-9)
    return bool(gains.sum() > (3 + math.sqrt(fit.known.values.numel()) / 2) * gains.norm())
