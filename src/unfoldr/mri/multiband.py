"""Multiband: the slices of a group are solved together, as the joint axis of one problem."""

import math
from functools import partial
from typing import cast

import torch
from torch import Tensor

from unfoldr.core.arrays import like
from unfoldr.core.fourier import at_most, fft
from unfoldr.mri.data.bands import Bands
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.run import run_of
from unfoldr.mri.effect import Effect
from unfoldr.mri.encoding import Change, Sampler, Sensitivities
from unfoldr.mri.espirit import USUAL_SIDE, eigenmaps
from unfoldr.mri.maps import GUESS_WIDTH
from unfoldr.mri.problem import Problem, ProblemSolver, brightness
from unfoldr.mri.slice_grappa import Group


class Overlap(Effect):
    """It sums the samples of coil images ``(coil, band, y, x)``, each under its CAIPI phases.

    The sum is divided by the root of the number of bands, which keeps ``PᴴP`` a projection.

    Args:
        fourier: The transform of each band.
        phases: ``(band, *fourier.sample_shape)``.
    """

    step = 1.0

    def __init__(self, fourier: Sampler, phases: Tensor) -> None:
        super().__init__(fourier)
        self.dims, self.sample_shape = fourier.dims, fourier.sample_shape
        self._factors = phases / math.sqrt(len(phases))
        self._conjugates = self._factors.conj().resolve_conj()

    @property
    def coverage(self) -> Tensor:  # type: ignore[override]
        count = len(self._factors)
        return (super().coverage / count).expand(count, -1, -1)

    def forward(self, images: Tensor) -> Tensor:
        return (self.fourier.forward(images) * self._factors).sum(1)

    def adjoint(self, samples: Tensor) -> Tensor:
        return self.fourier.adjoint(samples[:, None] * self._conjugates)

    def around(self, change: Change, samples: Tensor) -> Tensor:
        bands = cast(Sampler, self.fourier).around(change, samples[:, None] * self._conjugates)
        return (bands * self._factors).sum(1)


def solved_together(
    solver: ProblemSolver, kspace: KSpace
) -> tuple[Group, Reconstruction, Reconstruction]:
    """The calibrated group; and its bands in the virtual coils, by `solver` and by slice-GRAPPA.

    Each band has maps from its own reference. No ACS pins its centre, where the least error of the
    maps would be the largest of the image. So what they miss is taken from slice-GRAPPA, which also
    gives their phase, since that of a reference may be another.
    """
    group = Group.of(kspace)
    scan, linear = group.white.kspace, group.separated()
    bands, grid = cast(Bands, scan.bands), scan.sampling.grid()
    references = grid.oriented(like(bands.references, scan.samples))
    find = partial(eigenmaps, references, grid.shape, 1.0, USUAL_SIDE)
    maps = run.once("maps", find) if (run := run_of(kspace)) else find()
    scale, root = brightness(guess := grid.images(linear.kspace)), math.sqrt(len(bands))
    guess = guess / scale
    with torch.no_grad():
        maps = maps.phased_like(at_most(fft(guess), GUESS_WIDTH)).tightened()
    fourier, samples, missing = grid.encode(scan)
    phases = grid.cut(like(bands.phases, samples)[..., None].expand(-1, *scan.shape))
    sampler = Overlap(fourier, phases[:, fourier.coverage].unflatten(1, fourier.sample_shape))
    span = Sensitivities(maps.vectors)
    missed = guess - span.forward(span.adjoint(guess))
    images, floor = solver(
        Problem(
            samples / (scale * root) - sampler.forward(missed),
            sampler,
            maps,
            maps.values.new_tensor(1 / (scale * root)),
            missing + fourier.density - sampler.density,
            guess,
        )
    )
    floor = grid.maps_out(floor * math.prod(grid.wanted) / math.prod(grid.matrix)).sqrt()
    return group, Reconstruction(grid.kspace(images + missed) * scale, floor * scale), linear
