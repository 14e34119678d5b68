"""The one way from a scan to its `Problem`: noise, scale and sensitivity maps. And the way back."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from unfoldr.arguments import checked
from unfoldr.core.filters import power
from unfoldr.core.fourier import fft
from unfoldr.mri.acs import SMALLEST_CENTRE, WIDEST_ACS, at_most
from unfoldr.mri.combination import in_phase, phase_reference
from unfoldr.mri.conditioning import Whitened, mix, whiten
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.encoding import Sensitivities
from unfoldr.mri.espirit import espirit
from unfoldr.mri.grappa import grappa_with_error
from unfoldr.mri.grid import CartesianGrid
from unfoldr.mri.maps import CoilMaps
from unfoldr.mri.noncartesian.acs import fitted_acs
from unfoldr.mri.noncartesian.grid import TrajectoryGrid
from unfoldr.mri.noncartesian.shots import Shots
from unfoldr.mri.problem import Problem, ProblemSolver, brightness, least_squares

Grid = CartesianGrid | TrajectoryGrid

_OWN_ACS = 8  # A scan with fewer central lines than this is solved from a first guess.
_GUESS_WIDTH = 32
_ALIASED = 0.04  # Of the energy.
_ROUGH_STEPS = 15
_HELD = 0.1
_SERIES_SIDE = 256  # Frames at high rates need exact maps, and they share the cost.
_FITTED_NOISE = 0.5  # A fitted ACS averages many samples.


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
        return Problem(samples / self.scale, sampler, self.maps, self.noise, missing, guess)

    def solved(self, kspace: KSpace, solver: ProblemSolver) -> Reconstruction:
        """A plane in the virtual coils, completed by `solver`."""
        images, floor = solver(self.problem(kspace))
        return self.grid.result(kspace, images * self.scale, floor * self.scale**2)

    def images(self, samples: Tensor) -> Tensor:
        """From Cartesian k-space in the scanner's coils to a problem's coil images."""
        return self.grid.images(mix(self.white.forward, samples)) / self.scale

    def kspace(self, images: Tensor) -> Tensor:
        """The inverse of `images`."""
        return mix(self.white.backward, self.grid.kspace(images * self.scale))


def calibrate(
    kspace: KSpace,
    average: Tensor | None = None,
    pattern: Tensor | None = None,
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
    scan, estimate, most_misfit = white.kspace, espirit, math.inf
    if average is not None:
        scan = replace(scan, samples=mix(white.forward, average))
        estimate, most_misfit = partial(espirit, side=_SERIES_SIDE), 1.0  # The rest is motion.
    if isinstance(scan, Shots):
        return _along_trajectory(white, scan)
    grid = CartesianGrid.of(scan, scan.mask if pattern is None else pattern)
    with torch.no_grad():
        own = replace(scan, reference=None)
        anchored = scan.reference is None or min(own.calibration_shape) >= _OWN_ACS
        if scan.maps is None:
            acs = _on(grid, scan.calibration(SMALLEST_CENTRE), widest)
            # A reference may have another contrast, and so another phase.
            centre = _on(grid, scan.centre(WIDEST_ACS), widest) if anchored else None
            maps = estimate(acs, grid.shape, centre=centre)
        else:
            maps = CoilMaps.spanning(grid.maps_in(scan.maps))
        if scan.maps is None and anchored:
            return Calibration(white, scan, grid, maps, brightness(grid.images(scan.samples)))
        guess, misfit = _rough_sense(scan, grid, maps)
        phased = None
        if scan.maps is None:
            filled = grid.images(grappa_with_error(scan)[0].kspace)
            # A plain object gives GRAPPA little to fit, and its aliases then fill the second set.
            if (tried := _phased(maps, filled)).shares[0] > maps.shares[0] - _ALIASED:
                guess, phased = filled, tried
        maps = (phased or _phased(maps, guess)).tightened()
        deviation = min(max(1.0, misfit), most_misfit)
        return Calibration(white, scan, grid, maps, brightness(guess), guess, deviation)


def solved_by(solver: ProblemSolver, kspace: KSpace) -> Reconstruction:
    """Calibrate, solve, and return to the scanner's coils."""
    calibration = calibrate(kspace)
    return calibration.white.restore(calibration.solved(calibration.scan, solver))


@checked
@torch.no_grad()
def sensitivity_maps(kspace: KSpace, reference: Tensor | None = None) -> Tensor:
    """The maps ``(set, coil, y, x)`` that the methods solve on, for the scanner's own coils.

    Each has unit norm where it may hold signal, and is zero elsewhere. They are in phase with
    a `phase_reference`, by default the plane's own, so they leave the object's phase in the image.
    """
    calibration = calibrate(kspace)
    maps, white = calibration.maps, calibration.white
    held = maps.weights > _HELD
    held[maps.needed :] = False
    vectors = calibration.grid.maps_out(maps.vectors * held[:, None])
    sets = (mix(white.backward / white.deviation, each) for each in vectors)
    reference = phase_reference([kspace.samples]) if reference is None else reference
    return torch.stack([in_phase(each, reference) for each in sets])


@torch.no_grad()
def _along_trajectory(white: Whitened, scan: Shots) -> Calibration:
    """The estimate of the noise takes in streaks, so what SENSE leaves may bound it lower."""
    grid, (acs, bound) = TrajectoryGrid(scan.reach()), fitted_acs(scan)
    if scan.maps is not None:
        maps = CoilMaps.spanning(scan.maps)
    elif scan.reference is not None:
        maps = espirit(scan.reference, grid.shape)
    else:
        maps = espirit(acs, grid.shape, _FITTED_NOISE)
    sampler, samples, _ = grid.encode(scan)
    scale = brightness(sampler.adjoint(samples))
    return Calibration(white, scan, grid, maps.phased_like(acs), scale, None, min(bound, 1.0))


def _on(grid: CartesianGrid, block: Tensor, widest: int | None) -> Tensor:
    return grid.oriented(at_most(block, widest) if widest else block)


def _phased(maps: CoilMaps, images: Tensor) -> CoilMaps:
    return maps.phased_like(at_most(fft(images), _GUESS_WIDTH))


def _rough_sense(scan: KSpace, grid: Grid, maps: CoilMaps) -> tuple[Tensor, float]:
    """Coil images from a few steps of SENSE, and the RMS of what they leave of the samples."""
    sampler, samples, missing = grid.encode(scan)
    scale = brightness(sampler.adjoint(samples))
    problem = Problem(samples / scale, sampler, maps, maps.values.new_tensor(1 / scale), missing)
    images = Sensitivities(maps.vectors).forward(least_squares(problem, _ROUGH_STEPS, 1.0)) * scale
    return images, float(power(samples - sampler.forward(images)).mean().sqrt())
