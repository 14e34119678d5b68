"""Training the default method through its rounds, on simulated scans or on the user's own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.filters import power, total_power
from unfoldr.errors import UnfoldrError, about
from unfoldr.models.auto import AutoRecipe, build_admm
from unfoldr.models.loading import copy_weights, load_model, shaped_like
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.auto.prior import Prior
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.encoding import Fourier
from unfoldr.tasks.data.packed import Packed
from unfoldr.tasks.data.pictures import Pictures, load_images
from unfoldr.tasks.data.practice import Exercise, exercise, trajectory_exercise
from unfoldr.tasks.data.simulated import simulated_scan
from unfoldr.tasks.data.slices import StoredSlice, is_full, list_slices, split
from unfoldr.tasks.data.ssdu import Prediction, Predictions
from unfoldr.tasks.job import Job
from unfoldr.training.task import Batch, Task

_VALIDATION_SCANS = 24
_KINDS: tuple[type[Exercise | Prediction], ...] = (Exercise, Prediction)


class Unfolding(Task):
    """The logarithm of the error, which follows PSNR: mostly the image's, partly the coils'."""

    def __init__(self, model: UnrolledAdmm) -> None:
        super().__init__()
        self.model = model

    def forward(self, *batch: Tensor) -> Tensor:
        return torch.stack(
            [
                self._loss(each) if isinstance(each, Exercise) else self._hidden_loss(each)
                for each in _unpacked(batch)
            ]
        ).mean()

    def _loss(self, scan: Exercise) -> Tensor:
        problem, answer, noise = scan.given.problem(), scan.answer, scan.answer_noise
        (estimate, floor), normal = self.model(problem), problem.sampler.normal
        # Where the noise is known it is taken out of the target, which steadies the gradient.
        guess, clean, answer = map(
            Fourier(scan.wanted, hybrid=True).normal,
            (estimate + problem.images - normal(estimate), answer - noise + normal(noise), answer),
        )
        unavoidable = power(answer - clean).mean() + 1e-6
        return (picture_error(guess, clean, floor + 1e-8, floor + 1e-8) + 0.5 * unavoidable).log()

    def _hidden_loss(self, scan: Prediction) -> Tensor:
        """A few lines make no image, so this is the coils' error alone."""
        estimate, _ = self.model(scan.given.problem())
        predicted = scan.given.sampler(scan.hidden_pattern).forward(estimate)
        return (power(predicted - scan.hidden_samples).mean() + 1e-12).log()


def picture_error(
    images: Tensor, answer: Tensor, floor: Tensor, its_floor: Tensor | float
) -> Tensor:
    """The mean square error of the image, each with its noise power, and partly of the coils."""
    image, truth = (total_power(images) + floor).sqrt(), (total_power(answer) + its_floor).sqrt()
    return (image - truth).square().mean() + 0.15 * total_power(images - answer).mean()


def _packed(example: Exercise | Prediction) -> Batch:
    """Its tensors, after one that tells its kind."""
    return torch.tensor(_KINDS.index(type(example))), *example.given, *example[1:]


def _unpacked(batch: Batch) -> Iterator[Exercise | Prediction]:
    tensors = iter(batch)
    for number in tensors:
        kind = _KINDS[int(number)]
        given = Packed(*islice(tensors, len(Packed._fields)))
        yield kind(given, *islice(tensors, len(kind._fields) - 1))


@dataclass(frozen=True)
class _Exercises:
    """Images and fully sampled slices have answers. Undersampled ones predict their own lines."""

    training: Pictures | list[StoredSlice]
    held_out: Pictures | list[StoredSlice]
    recipe: AutoRecipe

    @cached_property
    def _predictions(self) -> Predictions:
        validating = () if isinstance(self.held_out, Pictures) else self.held_out
        return Predictions(frozenset(validating), self.recipe.data.pixels)

    def batch(self, index: int, rng: np.random.Generator) -> Batch:
        drawn = (self._draw(self.training, rng) for _ in range(self.recipe.train.batch))
        examples = (
            each if isinstance(each, Exercise) else self._predictions.training(*each, rng)
            for each in drawn
        )
        return sum(map(_packed, examples), ())

    def validation(self) -> Iterator[Batch]:
        """An undersampled slice is scored whole and once, and takes the place of several strips."""
        rng, left, seen = np.random.default_rng(0), _VALIDATION_SCANS, set()
        while left > 0:
            if isinstance(drawn := self._draw(self.held_out, rng), Exercise):
                left -= 1
                yield _packed(drawn)
                continue
            stored, plane = drawn
            left -= math.ceil(math.prod(plane.shape) / (2 * self.recipe.data.pixels))
            if stored not in seen:
                seen.add(stored)
                yield _packed(self._predictions.validation(stored, plane))

    def _draw(
        self, source: Pictures | list[StoredSlice], rng: np.random.Generator
    ) -> Exercise | tuple[StoredSlice, KSpace]:
        """An exercise with an answer, or a slice that has none."""
        pixels, share = self.recipe.data.pixels, self.recipe.data.trajectories
        make = trajectory_exercise if share and rng.random() < share else exercise
        if isinstance(source, Pictures):
            return make(*simulated_scan(source.draw(rng), rng), pixels, rng)
        for index in rng.permutation(len(source)):
            if (plane := source[index].plane()).mask.any():
                if not is_full(plane):
                    return source[index], plane
                with about(source[index].path):
                    return make(plane.samples, torch.zeros_like(plane.samples), pixels, rng)
        raise UnfoldrError("The scans hold only zeros.", "Train on scans with signal.")


def auto_job(recipe: AutoRecipe, paths: Sequence[Path]) -> Job:
    start = None if recipe.start is None else load_model(recipe.start)
    recipe = shaped_like(start, recipe) if start else recipe
    network = build_admm(recipe)
    if start:
        copy_weights(start, network.denoiser if isinstance(start.network, Prior) else network)
    if recipe.data.source == "pictures":
        data = _Exercises(*load_images(paths, recipe.data.exclude), recipe)
    else:
        slices = list_slices(paths, recipe.data.axes, recipe.data.trajectory, recipe.data.matrix)
        data = _Exercises(*split(slices, 0.15), recipe)
    return Job(recipe, Unfolding(network), data)
