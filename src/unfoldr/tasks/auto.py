"""Training the default method through its rounds, on simulated scans or on the user's own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.filters import power
from unfoldr.errors import UnfoldrError, about
from unfoldr.models.auto import AutoRecipe, build_admm
from unfoldr.models.loading import copy_weights, load_model
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.auto.denoiser import Denoiser
from unfoldr.mri.encoding import Fourier
from unfoldr.tasks.data.pictures import Pictures, load_pictures
from unfoldr.tasks.data.practice import Exercise, exercise, simulated_scan, trajectory_exercise
from unfoldr.tasks.data.slices import StoredSlice, list_slices, split
from unfoldr.tasks.job import Job
from unfoldr.training.task import Batch, Task, examples

_VALIDATION_SCANS = 24


class Unfolding(Task):
    """The logarithm of the error, which follows PSNR: mostly the picture's, partly the coils'."""

    def __init__(self, model: UnrolledAdmm) -> None:
        super().__init__()
        self.model = model

    def forward(self, *batch: Tensor) -> Tensor:
        scans = examples(batch, len(Exercise._fields))
        return torch.stack([self._loss(Exercise(*scan)) for scan in scans]).mean()

    def _loss(self, scan: Exercise) -> Tensor:
        problem, answer, noise = scan.problem(), scan.answer, scan.answer_noise
        (estimate, floor), normal = self.model(problem), problem.sampler.normal
        # Where the noise is known it is taken out of the target, which steadies the gradient.
        guess, clean, answer = map(
            Fourier(scan.wanted).normal,
            (estimate + problem.images - normal(estimate), answer - noise + normal(noise), answer),
        )
        unavoidable = power(answer - clean).mean() + 1e-6
        picture, truth = _picture(guess, floor), _picture(clean, floor)
        error = (picture - truth).square().mean() + 0.15 * power(guess - clean).sum(0).mean()
        return (error + 0.5 * unavoidable).log()


def _picture(images: Tensor, floor: Tensor) -> Tensor:
    return (power(images).sum(0) + floor + 1e-8).sqrt()


@dataclass(frozen=True)
class _Exercises:
    training: Pictures | list[StoredSlice]
    held_out: Pictures | list[StoredSlice]
    recipe: AutoRecipe

    def batch(self, index: int, rng: np.random.Generator) -> Batch:
        scans = (self._draw(self.training, rng) for _ in range(self.recipe.train.batch))
        return sum(scans, ())

    def validation(self) -> Iterator[Batch]:
        rng = np.random.default_rng(0)
        return (self._draw(self.held_out, rng) for _ in range(_VALIDATION_SCANS))

    def _draw(self, source: Pictures | list[StoredSlice], rng: np.random.Generator) -> Batch:
        pixels, share = self.recipe.data.pixels, self.recipe.data.trajectories
        make = trajectory_exercise if share and rng.random() < share else exercise
        if isinstance(source, Pictures):
            return make(*simulated_scan(source.draw(rng), rng), pixels, rng)
        for index in rng.permutation(len(source)):
            if (full := source[index].read()).mask.any():
                with about(source[index].path):
                    return make(full.samples, torch.zeros_like(full.samples), pixels, rng)
        raise UnfoldrError("The scans hold only zeros.", "Train on scans with signal.")


def auto_job(recipe: AutoRecipe, paths: Sequence[Path]) -> Job:
    start = None if recipe.start is None else load_model(recipe.start)
    if (
        start
        and isinstance(start.recipe, AutoRecipe)
        and "constants" not in recipe.model.model_fields_set
    ):
        shape = recipe.model.model_copy(update={"constants": start.recipe.model.constants})
        recipe = recipe.model_copy(update={"model": shape})
    network = build_admm(recipe)
    if start:
        copy_weights(start, network.denoiser if isinstance(start.network, Denoiser) else network)
    if recipe.data.source == "pictures":
        data = _Exercises(*load_pictures(paths, recipe.data.exclude), recipe)
    else:
        data = _Exercises(*split(list_slices(paths, recipe.data.axes), 0.15), recipe)
    return Job(recipe, Unfolding(network), data)
