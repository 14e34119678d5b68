"""Scoring MRI methods on one scan, slice by slice."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean

import torch
from torch import Tensor

from unfoldr import progress
from unfoldr.core.metrics import Score
from unfoldr.errors import UnfoldrError, about
from unfoldr.mri.kspace import KSpace, Reconstruction, zero_filled
from unfoldr.mri.masks import MaskSpec
from unfoldr.mri.scan import Scan
from unfoldr.mri.trust import add_lesions, held_out
from unfoldr.pipeline.methods import Method
from unfoldr.report.comparison import Exhibit, Result
from unfoldr.tasks.slices import is_full


@dataclass
class _Tally:
    """One method's sums over the slices so far."""

    name: str
    method: Method
    score: Score
    seconds: list[float] = field(default_factory=list)
    contrasts: list[float] = field(default_factory=list)

    def timed(self, kspace: KSpace) -> Reconstruction:
        start = time.perf_counter()
        with about(self.name):
            result = self.method(kspace)
        self.seconds.append(time.perf_counter() - start)
        return result


def score_scan(
    scan: Scan, name: str, methods: Mapping[str, Method], spec: MaskSpec, lesions: bool
) -> tuple[list[Result], Exhibit]:
    """Score against the scan itself if it is fully sampled, or else on held-out samples."""
    peaks, full = [], True
    for plane in scan:
        peaks.append(float(_scored(scan, zero_filled(plane).magnitude()).max()))
        full = full and is_full(plane)
    if not any(peaks):
        raise UnfoldrError("The scan holds only zeros.", "Score a scan with signal.")
    if lesions and not full:
        raise UnfoldrError("The lesion test needs a fully sampled scan.", "Leave out --lesions.")
    tallies = [_Tally(label, method, Score(max(peaks))) for label, method in methods.items()]
    mask = spec.make(scan.shape, name) if full else None
    # The slice to show is the nearest to the middle that has signal.
    shown = min(range(len(scan)), key=lambda at: (not peaks[at], abs(at - len(scan) // 2)))
    for index, plane in enumerate(progress.track(scan, name)):
        if mask is None:
            _score_held_out(plane, tallies, spec.seed + index)
        else:
            pictures = _score_full(
                scan, plane, mask, tallies, spec.seed + index if lesions else None
            )
        if index == shown:
            if mask is None:
                pictures = {tally.name: tally.method(plane).magnitude() for tally in tallies}
            rate = (plane if mask is None else plane.undersampled(mask)).sampling.acceleration
            exhibit = Exhibit(
                name,
                scan.label(index),
                scan.header.simulated,
                scan.picture(zero_filled(plane).magnitude()) if full else None,
                {label: scan.picture(picture) for label, picture in pictures.items()},
            )
    return [_result(name, rate, tally, full) for tally in tallies], exhibit


def _scored(scan: Scan, picture: Tensor) -> Tensor:
    """The part of a picture that counts. fastMRI scores a square as wide as its target."""
    picture = scan.picture(picture)
    height, width = picture.shape
    if scan.header.format == "fastmri" and not scan.header.simulated and height > width:
        return picture[(height - width) // 2 :][:width]
    return picture


def _score_full(
    scan: Scan, plane: KSpace, mask: Tensor, tallies: list[_Tally], lesion_seed: int | None
) -> dict[str, Tensor]:
    reference = zero_filled(plane).magnitude()
    pictures = {tally.name: tally.timed(plane.undersampled(mask)).magnitude() for tally in tallies}
    for tally in tallies:
        pair = (_scored(scan, picture) for picture in (reference, pictures[tally.name]))
        tally.score += Score.of(next(pair), next(pair), tally.score.peak)
    if lesion_seed is not None:
        visible = torch.zeros(scan.shape, dtype=torch.bool)
        scan.cropped(visible).fill_(True)
        lesions = add_lesions(plane, reference, visible, lesion_seed)
        change = zero_filled(lesions.kspace).magnitude() - reference
        for tally in tallies:
            seen = tally.method(lesions.kspace.undersampled(mask)).magnitude()
            tally.contrasts += lesions.kept(change, seen - pictures[tally.name])
    return pictures


def _score_held_out(plane: KSpace, tallies: list[_Tally], seed: int) -> None:
    hidden = held_out(plane, seed)
    truth = torch.view_as_real(plane.samples[:, hidden])
    for tally in tallies:
        guess = torch.view_as_real(tally.timed(plane.undersampled(~hidden)).kspace[:, hidden])
        tally.score += Score.of(truth, guess, tally.score.peak, structure=False)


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
