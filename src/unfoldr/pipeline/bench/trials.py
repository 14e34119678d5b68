"""The two tests that a scan can set: to give back its own image, or samples that were hidden."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean, harmonic_mean

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.metrics import Score
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.saved import read_saved
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.kspace import KSpace, Reconstruction, zero_filled
from unfoldr.mri.data.scan import Position, Scan
from unfoldr.mri.trust import Lesions, add_lesions, held_out
from unfoldr.pipeline.bench import alignment
from unfoldr.pipeline.bench.entries import Entry
from unfoldr.pipeline.bench.masks import Undersampling, undersampled, within_reach
from unfoldr.pipeline.bench.running import image_planes, plain_image, run_timed, scored_part
from unfoldr.pipeline.blocks import Solved
from unfoldr.pipeline.method import Method

Scores = dict[str, float]
"""By the names of the fields of a `Result`."""


class ReferenceTrial:
    """A fully sampled scan is undersampled, and images are scored against its own."""

    def __init__(
        self,
        scan: Scan,
        reference: Image,
        mask: Undersampling,
        name: str,
        lesions: bool,
        fit_scale: bool,
    ) -> None:
        self._scan, self.reference, self._mask, self._name = scan, reference, mask, name
        self._lesions, self._fit_scale = lesions, fit_scale
        self._given = undersampled(scan, mask, name)
        if self._given.shots:
            self.reference = reference = plain_image(within_reach(scan, self._given))
        self._truth = image_planes(scan, scored_part(scan, reference))
        self.acceleration = _net_acceleration(self._given)
        self.blank = self._scores(replace(reference, pixels=np.zeros_like(reference.pixels)))
        self.blank |= {"lesion_contrast": 0.0} if lesions else {}

    def run(self, method: Method) -> tuple[Image, Scores]:
        image, seconds = run_timed(self._given, method)
        factor, scores = self._factor(image), {"seconds": seconds}
        if self._lesions and (kept := self._contrasts(method, image)):
            scores["lesion_contrast"] = factor * fmean(kept)
        image = replace(image, pixels=image.pixels * factor)
        return image, scores | self._scores(image)

    def judge(self, saved: Entry, note: Callable[[str], None]) -> tuple[Image, Scores]:
        """Score an image that another program made from the same samples."""
        scan, reference = self._scan, self.reference
        layouts = alignment.layouts(scan, reference)
        values = read_saved(saved, [places.shape for places in layouts])
        with about(saved if isinstance(saved, Path) else None):
            image = alignment.aligned(values, layouts, scan, reference, note)
            alignment.check_likeness(scan, image, reference, self._aliased, note)
            if not self._fit_scale:
                alignment.check_scale(scan, image, reference, self._aliased, note)
        image = replace(image, pixels=image.pixels * self._factor(image))
        return image, self._scores(image)

    @cached_property
    def _aliased(self) -> Image:
        return plain_image(self._given)

    def _factor(self, image: Image) -> float:
        if not self._fit_scale:
            return 1.0
        pair = (scored_part(self._scan, each).pixels for each in (self.reference, image))
        return alignment.best_scale(*pair)

    def _scores(self, image: Image) -> Scores:
        planes = image_planes(self._scan, scored_part(self._scan, image))
        score = Score(float(self._truth.max()))
        for truth, picture in zip(self._truth, planes, strict=True):
            score += Score.of(truth, picture, score.peak)
        return {"psnr": score.psnr, "ssim": score.ssim, "nmse": score.nmse}

    def _spots(self, plane: KSpace, at: int) -> Lesions:
        """Each frame of a series gets spots of its own, so they last for one frame."""
        visible = torch.zeros(plane.shape, dtype=torch.bool)
        self._scan.cropped(visible).fill_(True)
        seed = getattr(self._mask, "seed", 0) + at
        return add_lesions(plane, zero_filled(plane).magnitude(), visible, seed)

    def _contrasts(self, method: Method, image: Image) -> list[float]:
        scan, kept = self._scan, []
        spotted = _changed(scan, lambda plane, at: self._spots(plane, at).kspace)
        seen = run_timed(undersampled(spotted, self._mask, self._name), method).image
        truly, apparently = (
            image_planes(scan, after) - image_planes(scan, before)
            for after, before in ((plain_image(spotted), plain_image(scan)), (seen, image))
        )
        for at, plane in enumerate(scan):
            lesions = self._spots(plane, at)
            lesions = replace(lesions, spots=scan.picture(lesions.spots))
            kept += lesions.kept(truly[at], apparently[at])
        return kept


@dataclass
class HeldOutTrial:
    """An undersampled scan has no reference. Methods predict some samples that they do not get."""

    scan: Scan

    def __post_init__(self) -> None:
        if not any(held_out(plane, at).any() for at, plane in enumerate(self.scan)):
            raise UnfoldrError(
                "There is no reference, and nothing outside the centre to hold out.",
                "Score a fully sampled scan.",
            )
        self.reference = None
        self.acceleration = _net_acceleration(self.scan)
        self.blank = {"held_out_nmse": 1.0}

    def run(self, method: Method) -> tuple[Image, Scores]:
        score = Score(1.0)

        def watch(solved: Solved) -> None:
            nonlocal score
            hidden = held_out(plane := self.scan[solved.at], solved.at)
            pair = plane.samples[:, hidden], _predicted(solved.result, plane, hidden)
            truth, guess = map(torch.view_as_real, pair)
            score += Score.of(truth, guess, score.peak, structure=False)

        given = _changed(self.scan, lambda plane, at: plane.undersampled(~held_out(plane, at)))
        image, seconds = run_timed(given, method, watch)
        return image, {"seconds": seconds, "held_out_nmse": score.nmse}


def _predicted(result: Reconstruction, plane: KSpace, hidden: Tensor) -> Tensor:
    """What a result says of the samples ``(coil, sample)`` of `plane` that were `hidden`."""
    if len(result.kspace) != plane.coils:
        raise UnfoldrError(
            "It gives a combined image, which predicts no held-out samples of the coils.",
            "Return coil images, or score it on a fully sampled scan.",
        )
    return plane.scanned(result.kspace, plane.undersampled(hidden).sampling).samples[:, hidden]


def _changed(scan: Scan, change: Callable[[KSpace, int], KSpace]) -> Scan:
    """`Scan.mapped`, by flat index."""

    def changed(plane: KSpace, position: Position) -> KSpace:
        places = [position[name] for name in scan.axes]
        return change(plane, int(np.ravel_multi_index(places, [*scan.axes.values()])))

    return scan.mapped(changed)


def _net_acceleration(scan: Scan) -> float:
    """Over all the planes that hold samples."""
    if not (rates := [plane.acceleration for plane in scan if plane.mask.any()]):
        raise UnfoldrError("The mask keeps no measured sample.", "Give one that fits the scan.")
    return harmonic_mean(rates)
