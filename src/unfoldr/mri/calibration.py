"""The one way from a scan to its `Problem`: noise, scale and sensitivity maps. And the way back."""

import math
import sys
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor

from unfoldr.arguments import checked
from unfoldr.core.filters import power
from unfoldr.core.fourier import at_most, fft, ifft, resize
from unfoldr.core.operators import checked_adjoint
from unfoldr.mri.combination import in_phase, phase_reference
from unfoldr.mri.conditioning import Whitened, first_whitened, mix, whiten
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.layout import has_acs
from unfoldr.mri.data.plane import USUAL_ACS
from unfoldr.mri.data.run import run_of
from unfoldr.mri.data.sampling import Mask
from unfoldr.mri.espirit import USUAL_SIDE, eigenmaps
from unfoldr.mri.grid import Acs, Grid
from unfoldr.mri.maps import GUESS_WIDTH, CoilMaps
from unfoldr.mri.multiband import solved_together
from unfoldr.mri.problem import Joint, Problem, ProblemSolver, brightness, least_squares
from unfoldr.mri.reference import guided

_ROUGH_STEPS = 15
_HELD = 0.1
_SERIES_SIDE = 256  # Frames at high rates need exact maps, and they share the cost.


@dataclass(frozen=True)
class Calibration:
    """What holds for every plane that the same coils saw in the same place.

    Attributes:
        white: The virtual coils.
        scan: The scan that was calibrated on, in those coils.
        grid: Where images are solved.
        maps: On that grid, in those coils.
        scale: The level of bright tissue, in units of the noise.
        guess: A first estimate of its coil images, unless it was calibrated on its own ACS.
        deviation: The error of a sample, in units of the noise that whitening took it to have.
    """

    white: Whitened
    scan: KSpace
    grid: Grid
    maps: CoilMaps
    scale: float
    guess: Tensor | None = None
    deviation: float = 1.0

    @property
    def noise(self) -> Tensor:
        """σ of its problems."""
        return self.maps.values.new_tensor(self.deviation / self.scale)

    def problem(self, kspace: KSpace) -> Problem:
        """That of a plane in the virtual coils."""
        sampler, samples, missing = self.grid.encode(kspace)
        guess = None if self.guess is None else self.guess / self.scale
        joint: Joint | None = "neighbours" if len(self.grid.shape) == 3 else None
        return Problem(samples / self.scale, sampler, self.maps, self.noise, missing, guess, joint)

    def solved(self, kspace: KSpace, solver: ProblemSolver) -> Reconstruction:
        """A plane in the virtual coils, completed by `solver`."""
        images, floor = solver(self.problem(kspace))
        return self.grid.result(kspace, images * self.scale, floor * self.scale**2)

    def restored(self, result: Reconstruction) -> Reconstruction:
        """In the scanner's coils. Samples that an effect has changed do not belong in a result."""
        return self.white.restore(result, put_back=not self.scan.effects)

    def first_guess(self) -> Tensor | None:
        """Its `guess`; or the one that its own ACS gives, if that is smaller than usual."""
        scan, grid = self.scan, self.grid
        plain = scan.sampling.on_grid and not scan.effects
        if self.guess is not None or not plain or has_acs(scan, USUAL_ACS):
            return self.guess
        return _guided(scan, grid, grid.acs(scan, USUAL_ACS).centre, self.maps)

    def images(self, samples: Tensor) -> Tensor:
        """From Cartesian k-space in the scanner's coils to a problem's coil images."""
        return self.grid.images(mix(self.white.forward, samples)) / self.scale

    def kspace(self, images: Tensor) -> Tensor:
        """The inverse of `images`."""
        return mix(self.white.backward, self.grid.kspace(images * self.scale))


def calibrate(
    kspace: KSpace,
    average: Tensor | None = None,
    pattern: Mask | None = None,
    widest: int | None = None,
) -> Calibration:
    """Take the maps, the reference scan and the noise that `kspace` has, and estimate the rest.

    Args:
        kspace: A plane, or for a series each sample as it was last measured.
        average: For a series, the mean of each sample. It has less noise, and gives the maps.
        pattern: For a series, the mask of one frame.
        widest: A limit on the central samples that give the maps, each way.
    """
    white = whiten(kspace, ghosted=average is not None)
    scan, side, most_misfit = white.kspace, USUAL_SIDE, math.inf
    if average is not None:  # What the maps leave of it is motion.
        scan = replace(scan, samples=mix(white.forward, average))
        side, most_misfit = _SERIES_SIDE, 1.0
    return calibrated(white, scan.grid(pattern), None, scan, side, widest, most_misfit)


def calibrated(
    white: Whitened,
    grid: Grid,
    maps: CoilMaps | None = None,
    scan: KSpace | None = None,
    side: int = USUAL_SIDE,
    widest: int | None = None,
    most_misfit: float = math.inf,
) -> Calibration:
    """As `calibrate`, for a `scan` in the virtual coils: by default, the one that was whitened.

    Args:
        white: The virtual coils.
        grid: Where images are solved.
        maps: Those of another echo, on that grid and with any phase. They spare it ESPIRiT.
        scan: The plane.
        side: ESPIRiT is solved on at most this many pixels each way.
        widest: A limit on the central samples that give the maps, each way.
        most_misfit: A limit on the deviation that a first image's misfit may show.
    """
    scan = white.kspace if scan is None else scan
    with torch.no_grad():
        acs = grid.acs(scan, widest or sys.maxsize)
        if maps is None and scan.maps is not None:
            maps = CoilMaps.spanning(grid.maps_in(scan.maps), spare=len(grid.shape) == 2)
        maps = maps or _eigenmaps(scan, grid, acs, side)
        if acs.centre is None and acs.block is not None and not scan.effects:
            guess = _guided(scan, grid, acs.block, maps)
            maps = _phased(maps, guess).tightened(acs.block)
            return Calibration(white, scan, grid, maps, brightness(guess), guess)
        if (shown := acs.block if acs.centre is None else acs.centre) is not None:
            maps = maps.phased_like(shown, acs.noise)
        sampler, samples, missing = grid.encode(scan)
        scale = brightness(sampler.adjoint(samples))
        if acs.centre is not None:
            return Calibration(white, scan, grid, maps, scale, None, acs.deviation)
        if scan.effects:
            checked_adjoint(sampler, samples)
        rough = Problem(samples / scale, sampler, maps, maps.values.new_tensor(1 / scale), missing)
        guess = rough.sensitivities.forward(least_squares(rough, _ROUGH_STEPS, 1.0)) * scale
        misfit = float(power(samples - sampler.forward(guess)).mean().sqrt())
        if (
            scan.sampling.on_grid
            and not scan.effects
            and not has_acs(replace(scan, reference=None))
        ):
            guess = _guided(scan, grid, None, maps)
        maps, deviation = _phased(maps, guess).tightened(), min(max(1.0, misfit), most_misfit)
        return Calibration(white, scan, grid, maps, brightness(guess), guess, deviation)


def solved_by(solver: ProblemSolver, kspace: KSpace) -> Reconstruction:
    """Calibrate, solve, and return to the scanner's coils."""
    if kspace.bands:
        group, result, _ = solved_together(solver, kspace)
        return group.restored(result)
    calibration = calibrate(kspace)
    return calibration.restored(calibration.solved(calibration.scan, solver))


@checked
@torch.no_grad()
def sensitivity_maps(kspace: KSpace, reference: Tensor | None = None) -> Tensor:
    """The maps ``(set, coil, y, x)`` that the methods solve on, for the scanner's own coils.

    Each has unit norm where it may hold signal, and is zero elsewhere. They are in phase with
    a `phase_reference`, by default the plane's own, so they leave the object's phase in the image.
    """
    if kspace.bands:  # Its samples show the other bands too.
        kspace = KSpace.of(resize(cast(Tensor, kspace.reference), kspace.shape))
    calibration = calibrate(kspace)
    maps, white = calibration.maps, calibration.white
    held = maps.weights > _HELD
    held[maps.needed :] = False
    vectors = calibration.grid.maps_out(maps.vectors * held[:, None])
    sets = (mix(white.backward / white.deviation, each) for each in vectors)
    reference = phase_reference([kspace.samples]) if reference is None else reference
    return torch.stack([in_phase(each, reference) for each in sets])


def _eigenmaps(scan: KSpace, grid: Grid, acs: Acs, side: int) -> CoilMaps:
    """Those of a run are its first frame's. Each frame gives them its own phase."""
    if run := run_of(scan):
        first = first_whitened(run, scan)
        return run.once("maps", lambda: _eigenmaps(first, grid, grid.acs(first, sys.maxsize), side))
    return eigenmaps(cast(Tensor, acs.block), grid.shape, acs.noise, side)


def _guided(scan: KSpace, grid: Grid, reference: Tensor | None, maps: CoilMaps) -> Tensor:
    return ifft(guided(grid.cut(scan.samples), grid.cut(scan.mask), reference, maps))


def _phased(maps: CoilMaps, images: Tensor) -> CoilMaps:
    return maps.phased_like(at_most(fft(images), GUESS_WIDTH))
