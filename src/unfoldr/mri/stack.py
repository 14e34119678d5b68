"""Planes that are solved together: the echoes or contrasts of a slice, or neighbouring planes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

import numpy as np
import torch

from unfoldr.errors import UnfoldrError
from unfoldr.mri.calibration import Calibration, calibrate, calibrated
from unfoldr.mri.conditioning import Whitened, mix, whiten
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.layout import has_acs, lacks_acs
from unfoldr.mri.data.plane import OWN_ACS, SMALLEST_ACS, Joint
from unfoldr.mri.encoding import Stacked
from unfoldr.mri.espirit import USUAL_SIDE, eigenmaps
from unfoldr.mri.grid import Grid
from unfoldr.mri.maps import CoilMaps
from unfoldr.mri.problem import Problem, ProblemSolver

RATE_PER_COIL = 0.75
"""An echo with no ACS of its own may have up to this rate for each coil.

With 8 coils, R2* from one echo's ACS is right within 2% at 4×, and up to 46% too high at 8×.
"""


@dataclass(frozen=True)
class Stack:
    """The calibrations of planes with one set of virtual coils, one grid, one scale and one noise.

    Each plane's maps have that plane's own phase. So every image is about real and positive,
    bright tissue is about 1 in the brightest, and weak echoes stay weak.

    Attributes:
        levels: That of each plane's own bright tissue, in units of the noise.
    """

    planes: Sequence[Calibration]
    joint: Joint | None
    levels: Sequence[float]

    def problem(self, scans: Sequence[KSpace] | None = None) -> Problem:
        """That of its own planes, or of other `scans` of them in the virtual coils."""
        scans = scans or [each.scan for each in self.planes]
        parts = [each.problem(scan) for each, scan in zip(self.planes, scans, strict=True)]
        sampler, samples = parts[0].sampler, [part.samples for part in parts]
        alike = all(scan.sampling.on_grid and not scan.effects for scan in scans) and all(
            np.array_equal(scan.sampling.mask, scans[0].sampling.mask) for scan in scans
        )
        guessed = any(part.guess is not None for part in parts)
        return Problem(
            torch.stack(samples, 1) if alike else Stacked.joined(samples),
            sampler if alike else Stacked([part.sampler for part in parts]),
            CoilMaps.stacked([part.maps for part in parts]),
            parts[0].noise,
            fmean(part.missing for part in parts),
            torch.stack([part.start for part in parts], 1) if guessed else None,
            self.joint,
        )

    def solved(self, scans: Sequence[KSpace], solver: ProblemSolver) -> list[Reconstruction]:
        """`scans` in the virtual coils, completed together by `solver`."""
        if len(scans) == 1:
            return [self.planes[0].solved(scans[0], solver)]
        images, floors = solver(self.problem(scans))
        return [
            each.grid.result(scan, image * each.scale, floor * each.scale**2)
            for each, scan, image, floor in zip(
                self.planes, scans, images.unbind(1), floors, strict=True
            )
        ]


def calibrate_stack(planes: Sequence[KSpace], joint: Joint | None) -> Stack:
    """Whiten once, on the brightest of the `planes` that have an ACS.

    Neighbours have their own maps. Contrasts share theirs, and any with a small ACS or none take
    that plane's for a reference scan.
    """
    if len(planes) == 1:
        return Stack([only := calibrate(planes[0])], joint, [only.scale])
    lead = max(planes, key=_worth)
    white, blank = whiten(lead), replace(lead, samples=torch.zeros_like(lead.samples))
    planes = [plane if plane.samples.any() else blank for plane in planes]
    rows, columns = (max(sides) for sides in zip(*(p.grid().wanted for p in planes), strict=True))
    grid = replace(lead.grid(), wanted=(rows, columns))
    first = calibrated(white, grid, _pooled(white, planes, grid) if joint == "contrasts" else None)

    def following(plane: KSpace) -> Calibration:
        if plane is blank:
            own = white.sharing(plane)
            return replace(first, white=own, scan=own.kspace, guess=None)
        if joint == "neighbours" or plane.maps is not None:
            return calibrated(white.sharing(plane), grid)
        if lacks_acs(plane) and plane.acceleration > RATE_PER_COIL * plane.coils:
            raise UnfoldrError(
                f"An echo has no centre lines, and at {plane.acceleration:.2g}× its "
                f"{plane.coils} coils cannot tell its contrast from another echo's.",
                "Measure some centre lines in each echo, or give --reference.",
            )
        if not has_acs(plane, min(*lead.calibration_shape, OWN_ACS)):
            plane = replace(plane, reference=lead.calibration(SMALLEST_ACS)).mirrored()
        return calibrated(white.sharing(plane), grid, first.maps)

    made = [first if plane is lead else following(plane) for plane in planes]
    levels, deviation = [each.scale for each in made], median(each.deviation for each in made)
    made = [replace(each, scale=max(levels), deviation=deviation) for each in made]
    return Stack(made, joint, levels)


def _pooled(white: Whitened, planes: Sequence[KSpace], grid: Grid) -> CoilMaps | None:
    """ESPIRiT on all that have their own ACS. One contrast may null a tissue, or have few lines."""
    lead = white.original
    plain = (p for p in planes if p.reference is None and p.maps is None and not p.effects)
    others = [p for p in plain if p is not lead and has_acs(p) and p.samples.any()]
    if not others or lead.maps is not None:
        return None
    blocks = [grid.oriented(mix(white.forward, p.calibration(SMALLEST_ACS))) for p in others]
    block = grid.oriented(white.kspace.calibration(SMALLEST_ACS))
    return eigenmaps(block, grid.shape, 1.0, USUAL_SIDE, blocks)


def _worth(plane: KSpace) -> tuple[bool, int, float]:
    samples = plane.samples.detach().to(torch.complex128)
    return bool(samples.any()), min(*plane.calibration_shape, OWN_ACS), float(samples.norm())
