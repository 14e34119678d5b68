"""Training the merger, on simulated scans that the network and GRAPPA have each solved once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unfoldr.errors import UnfoldrError
from unfoldr.models.auto import MergerRecipe, build_merger
from unfoldr.models.loading import load_model
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.auto.merger import Estimates, Merger
from unfoldr.mri.auto.method import beside_grappa, grappa_applies
from unfoldr.mri.calibration import calibrate
from unfoldr.mri.conditioning import mix
from unfoldr.mri.data.cartesian import DENSE, Cartesian
from unfoldr.tasks.auto import picture_error
from unfoldr.tasks.data.pictures import Pictures, load_images
from unfoldr.tasks.data.protocols import undersampled
from unfoldr.tasks.data.simulated import Setup, simulated_scans
from unfoldr.tasks.job import Job
from unfoldr.training.task import Batch, Task, examples

_TINY = 1e-6
_MOST_NOISE = 0.008  # It learns from somewhat noisier scans than it is used on.


class Merging(Task):
    """The logarithm of the merged result's error over the network's."""

    model: Merger

    def __init__(self, model: Merger) -> None:
        super().__init__()
        self.model = model

    def forward(self, *batch: Tensor) -> Tensor:
        losses = []
        for *parts, answer in examples(batch, len(Estimates._fields) + 1):
            pair = Estimates(*parts)
            after, before = (
                picture_error(images, answer, pair.floor + _TINY, _TINY) + _TINY
                for images in (self.model(pair), pair.own)
            )
            losses.append(after / before)
        return torch.stack(losses).log().mean()


@dataclass(frozen=True)
class _Contests:
    """A scan depends on its number alone, and is solved when it is first drawn."""

    training: Pictures
    held_out: Pictures
    network: UnrolledAdmm
    recipe: MergerRecipe
    solved: dict[int, Batch] = field(default_factory=dict)

    def batch(self, index: int, rng: np.random.Generator) -> Batch:
        numbers = rng.integers(self.recipe.data.scans, size=self.recipe.train.batch)
        return sum((self._scan(self.training, int(number)) for number in numbers), ())

    def validation(self) -> Iterator[Batch]:
        first = self.recipe.data.scans
        return (self._scan(self.held_out, first + at) for at in range(1 + first // 10))

    def _scan(self, images: Pictures, number: int) -> Batch:
        rng = np.random.default_rng([self.recipe.train.seed, number])
        while number not in self.solved:
            if made := self._attempt(images, rng, number % 2 == 1):
                self.solved[number] = made
        return self.solved[number]

    @torch.no_grad()
    def _attempt(self, images: Pictures, rng: np.random.Generator, hard: bool) -> Batch | None:
        """A `hard` scan is quiet and gets poor maps: real ones defeat the maps more often."""
        side = self.recipe.data.side
        quiet, widest = (0.85, int(rng.integers(6, 17))) if hard else (0.55, None)
        height, width = rng.integers(side // 2, side + 1, 2).tolist()
        setup = Setup(height, width, int(rng.integers(4, 17)))
        fulls, (noise,) = simulated_scans(images, setup, rng.random() < quiet, rng)
        (full,), (measured,) = fulls, undersampled(fulls, noise, rng.random() < 0.7, rng)
        calibration = calibrate(measured, widest=widest)
        scan, grid = calibration.scan, calibration.grid
        dense = Cartesian.of(scan.mask).outer_density > DENSE
        if not grappa_applies(scan) or not (dense or calibration.scale * _MOST_NOISE > 1):
            return None
        result = calibration.solved(scan, self.network)
        pair = beside_grappa(calibration, scan, result, calibration.scale)
        return *pair, grid.images(scan.completed(mix(calibration.white.forward, full)))


def merger_job(recipe: MergerRecipe, paths: Sequence[Path]) -> Job:
    network = load_model(recipe.network).network
    if not isinstance(network, UnrolledAdmm):
        raise UnfoldrError(
            f"{recipe.network} is no model of the default method.", "Set network to a run of auto."
        )
    data = _Contests(
        *load_images(paths, recipe.data.exclude), network.requires_grad_(False), recipe
    )
    return Job(recipe, Merging(build_merger(recipe)), data)
