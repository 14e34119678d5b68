"""Scoring MRI methods on one scan, a slice or a series at a time."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import torch
from torch import Tensor

from unfoldr import progress
from unfoldr.core.lazy import Lazy
from unfoldr.core.metrics import Score
from unfoldr.errors import UnfoldrError, about
from unfoldr.mri.data.kspace import KSpace, Reconstruction, zero_filled
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.trust import add_lesions, held_out
from unfoldr.pipeline.method import Method
from unfoldr.pipeline.planes import blocks, check_frames, is_interleaved
from unfoldr.report.comparison import Exhibit, Result
from unfoldr.tasks.data.slices import is_full

_MOST_FRAMES_SHOWN = 100
_CPU = torch.device("cpu")


@dataclass
class _Tally:
    """One method's sums over the planes so far."""

    name: str
    method: Method
    score: Score
    seconds: list[float] = field(default_factory=list)
    contrasts: list[float] = field(default_factory=list)

    def timed(self, frames: Sequence[KSpace]) -> Iterator[Reconstruction]:
        results = self.method.series(frames)
        for _ in range(len(frames)):
            start = time.perf_counter()
            with about(self.name):
                result = next(results).to(_CPU)
            self.seconds.append(time.perf_counter() - start)
            yield result

    def pictures(self, frames: Sequence[KSpace]) -> Tensor:
        """Without counting the time."""
        return torch.stack([result.magnitude() for result in self.method.series(frames)]).cpu()


def score_scan(
    scan: Scan,
    name: str,
    methods: Mapping[str, Method],
    mask: MaskSpec | None,
    lesions: bool,
    exhibit: bool,
) -> tuple[list[Result], list[Exhibit]]:
    """Score against the scan itself if it is fully sampled, or else on held-out samples.

    With `exhibit`, also give the pictures of the slice with signal that is nearest the middle.
    """
    peaks, full = _survey(scan)
    if lesions and not full:
        raise UnfoldrError("The lesion test needs a fully sampled scan.", "Leave out --lesions.")
    if mask and not full:
        raise UnfoldrError(
            "The scan is undersampled already, so it has no reference to score a mask against.",
            "Leave out the mask's options to score it on held-out samples, or give a full scan.",
        )
    spec = mask or MaskSpec()
    if full:
        check_frames(scan, spec)
    tallies = [_Tally(label, method, Score(max(peaks))) for label, method in methods.items()]
    follows = any(method.joins for method in methods.values())
    together = (
        scan.time_axis == "time" or follows or (spec.changes if full else is_interleaved(scan))
    )
    shown = min(range(len(scan)), key=lambda at: (not peaks[at], abs(at - len(scan) // 2)))
    count, exhibits = len(scan.series()) if together else len(scan), []
    for indices, planes in progress.track(blocks(scan, together), name, count):
        seeds = [spec.seed + index for index in indices]
        frames, reference, pictures = planes, None, {}
        if full:
            masks = [spec.make(scan.shape, name, time) for time in range(len(planes))]
            frames = _masked(planes, masks)
            reference = torch.stack([zero_filled(plane).magnitude() for plane in planes])
            pictures = {
                tally.name: _score_full(scan, reference, frames, tally) for tally in tallies
            }
            if lesions:
                _score_lesions(scan, planes, masks, reference, pictures, tallies, seeds)
        else:
            _score_held_out(planes, tallies, seeds)
        if shown in indices:
            rate = frames[indices.index(shown)].sampling.acceleration
            if exhibit:
                pictures = pictures or {tally.name: tally.pictures(planes) for tally in tallies}
                exhibits = [_exhibit(scan, name, indices, reference, pictures)]
    return [_result(name, rate, tally, full) for tally in tallies], exhibits


def _survey(scan: Scan) -> tuple[list[float], bool]:
    """Each plane's peak, and whether all are fully sampled."""
    peaks, full = [], True
    for plane in scan:
        peaks.append(float(_scored(scan, zero_filled(plane).magnitude()).max()))
        full = full and is_full(plane)
    if not any(peaks):
        raise UnfoldrError("The scan holds only zeros.", "Score a scan with signal.")
    return peaks, full


def _masked(planes: Sequence[KSpace], masks: Sequence[Tensor]) -> Sequence[KSpace]:
    return Lazy(lambda at: planes[at].undersampled(masks[at]), range(len(planes)))


def _scored(scan: Scan, picture: Tensor) -> Tensor:
    """The part of a picture that counts. fastMRI scores a square as wide as its target."""
    picture = scan.picture(picture)
    height, width = picture.shape
    if scan.header.format == "fastmri" and not scan.header.simulated and height > width:
        return picture[(height - width) // 2 :][:width]
    return picture


def _score_full(scan: Scan, reference: Tensor, frames: Sequence[KSpace], tally: _Tally) -> Tensor:
    pictures = torch.stack([result.magnitude() for result in tally.timed(frames)])
    for truth, picture in zip(reference, pictures, strict=True):
        tally.score += Score.of(_scored(scan, truth), _scored(scan, picture), tally.score.peak)
    return pictures


def _score_lesions(
    scan: Scan,
    planes: Sequence[KSpace],
    masks: list[Tensor],
    reference: Tensor,
    pictures: dict[str, Tensor],
    tallies: list[_Tally],
    seeds: list[int],
) -> None:
    """Each frame of a series gets spots of its own, so they last for one frame."""
    visible = torch.zeros(scan.shape, dtype=torch.bool)
    scan.cropped(visible).fill_(True)
    spotted = Lazy(
        lambda at: add_lesions(planes[at], reference[at], visible, seeds[at]), range(len(planes))
    )
    frames = _masked(Lazy(lambda lesions: lesions.kspace, spotted), masks)
    changes = [tally.pictures(frames) - pictures[tally.name] for tally in tallies]
    for at, lesions in enumerate(spotted):
        true_change = zero_filled(lesions.kspace).magnitude() - reference[at]
        for tally, change in zip(tallies, changes, strict=True):
            tally.contrasts += lesions.kept(true_change, change[at])


def _score_held_out(planes: Sequence[KSpace], tallies: list[_Tally], seeds: list[int]) -> None:
    hidden = [held_out(plane, seed) for plane, seed in zip(planes, seeds, strict=True)]
    frames = _masked(planes, [~mask for mask in hidden])
    for tally in tallies:
        for plane, mask, result in zip(planes, hidden, tally.timed(frames), strict=True):
            truth, guess = (torch.view_as_real(k[:, mask]) for k in (plane.samples, result.kspace))
            tally.score += Score.of(truth, guess, tally.score.peak, structure=False)


def _exhibit(
    scan: Scan, name: str, indices: range, reference: Tensor | None, pictures: dict[str, Tensor]
) -> Exhibit:
    def shown(stack: Tensor) -> Tensor:
        return scan.picture(stack[:_MOST_FRAMES_SHOWN])

    return Exhibit(
        name,
        scan.label(indices[0], but=scan.time_axis if len(indices) > 1 else None),
        scan.header.simulated,
        None if reference is None else shown(reference),
        {label: shown(stack) for label, stack in pictures.items()},
    )


def _result(file: str, rate: float, tally: _Tally, full: bool) -> Result:
    score, facts = tally.score, (file, tally.name, rate, fmean(tally.seconds))
    if not score.pixels:
        raise UnfoldrError(
            "There is no reference, and nothing outside the centre to hold out.",
            "Score a fully sampled scan.",
        )
    if not full:
        return Result(*facts, held_out_nmse=score.nmse)
    contrast = fmean(tally.contrasts) if tally.contrasts else None
    return Result(*facts, score.psnr, score.ssim, score.nmse, contrast)
