"""Training the default method through its rounds, on simulated scans or on the user's own."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.filters import blur, power, total_power
from unfoldr.errors import UnfoldrError, about
from unfoldr.models.auto import AutoRecipe, build_admm
from unfoldr.models.loading import copy_weights, load_model, shaped_like
from unfoldr.mri.auto.admm import Schedule, UnrolledAdmm
from unfoldr.mri.auto.prior import Prior
from unfoldr.mri.data.kspace import KSpace
from unfoldr.tasks.data.batch import Masks, Problems
from unfoldr.tasks.data.packed import Packed
from unfoldr.tasks.data.pictures import Pictures, load_images
from unfoldr.tasks.data.practice import Exercise, exercise, trajectory_exercise
from unfoldr.tasks.data.setups import simulated_exercises
from unfoldr.tasks.data.slices import StoredSlice, is_full, list_slices, split
from unfoldr.tasks.data.ssdu import Prediction, Predictions
from unfoldr.tasks.job import Job
from unfoldr.training.graphs import Graphs
from unfoldr.training.optimisers import Pace
from unfoldr.training.replay import Replay
from unfoldr.training.task import Batch, Data, Task

_VALIDATION_SCANS = 24
_KINDS: tuple[tuple[Any, Any], ...] = (Exercise, Problems), (Exercise, Packed), (Prediction, Packed)
_SMOOTH = 4.0  # The weight of the error's local mean, which could pass for anatomy.
_MOST_PLANES = 96


class Unfolding(Task):
    """The logarithm of each plane's error, which follows PSNR.

    Args:
        replay: The pixels of a step, which recent examples fill up. See `AutoSettings`.
    """

    model: UnrolledAdmm
    # A step in these moves the output most, and at the full rate the rounds come apart.
    paces: ClassVar = {
        "*.leave.*": Pace(0.15),
        "*.ups.*": Pace(0.4),
        "*.denoiser.*": Pace(),
        "*": Pace(0.3),
    }

    def __init__(self, model: UnrolledAdmm, replay: int = 0) -> None:
        super().__init__()
        self.model, self._pixels, self.sparse = model, replay, model.denoiser.joins
        self._recent, self._graphs = Replay(-4), Graphs()
        self._schedules: dict[Hashable, Schedule] = {}

    def forward(self, *batch: Tensor) -> Tensor:
        examples = list(_unpacked(batch))
        if self._pixels and self.training and isinstance(examples[0].given, Problems):
            return self._replayed(examples, examples[0].given)
        return torch.stack(
            [
                self._loss(each) if isinstance(each, Exercise) else self._hidden_loss(each)
                for each in examples
            ]
        ).mean()

    def _replayed(self, fresh: list[Exercise | Prediction], first: Problems) -> Tensor:
        """The loss of the `first`, with recent ones of its kind. The others wait for theirs."""
        for given, *answers in reversed(fresh):
            if isinstance(given, Problems):
                coils, _, depth, height, width = given.images.shape
                planes = min(self._pixels * 8 // (max(coils, 8) * height * width), _MOST_PLANES)
                self._recent.add(_kind(given), [*given[1:], *answers], max(1, planes // depth))
        kind, choices = _kind(first), first.choices.cpu()
        fields = self._recent.newest(kind)
        if kind not in self._schedules:
            self._schedules[kind] = self.model.schedule(Problems(choices, *fields[:-3]).problem())

        def loss(*each: Tensor) -> Tensor:
            return self._loss(
                Exercise(Problems(choices, *each[:-3]), *each[-3:]), self._schedules[kind]
            )

        return self._graphs.loss(kind, loss, self.model, *fields)

    def _loss(self, scan: Exercise, schedule: Schedule | None = None) -> Tensor:
        problem, floor = scan.given.problem(), scan.floor + 1e-8
        estimate, _ = self.model(problem, schedule)
        with torch.autocast(estimate.device.type, enabled=False):
            estimate = estimate + problem.images - problem.sampler.normal(estimate)
            guess = Masks(scan.wanted).normal(estimate.reshape(scan.answer.shape))
            error = picture_error(guess, scan.answer, floor, floor)
        return (error + 0.5 * floor[..., 0, 0] / len(guess) + 1e-6).log().mean()

    def _hidden_loss(self, scan: Prediction) -> Tensor:
        """A few lines make no image, so this is the coils' error alone."""
        estimate, _ = self.model(scan.given.problem())
        predicted = scan.given.sampler(scan.hidden_pattern).forward(estimate)
        return (power(predicted - scan.hidden_samples).mean() + 1e-12).log()


def picture_error(
    images: Tensor, answer: Tensor, floor: Tensor, its_floor: Tensor | float
) -> Tensor:
    """Each plane's mean square error: of its image with a noise floor, and partly of its coils."""
    error = (total_power(images) + floor).sqrt() - (total_power(answer) + its_floor).sqrt()
    squares = error.square() + _SMOOTH * blur(error, 2.0).square()
    return (squares + 0.15 * total_power(images - answer)).mean((-2, -1))


def _kind(given: Problems) -> Hashable:
    return *given.choices.tolist(), len(given.images), *given.images.shape[2:]


def _packed(example: Exercise | Prediction) -> Batch:
    """Its tensors, after one that tells its kind."""
    kind = _KINDS.index((type(example), type(example.given)))
    return torch.tensor(kind), *example.given, *example[1:]


def _joined(examples: Iterable[Exercise | Prediction], side_by_side: bool) -> Batch:
    """What a loader hands over. `side_by_side`, those of one kind are solved as one."""
    kinds: dict[Hashable, list[Batch]] = defaultdict(list)
    for at, each in enumerate(examples):
        each = each.joinable() if side_by_side and isinstance(each, Exercise) else each
        kinds[_kind(each.given) if isinstance(each.given, Problems) else at].append(_packed(each))
    return tuple(
        torch.cat(field, -4) if len(field) > 1 and field[0].ndim > 3 else field[0]
        for alike in kinds.values()
        for field in zip(*alike, strict=True)
    )


def _unpacked(batch: Batch) -> Iterator[Exercise | Prediction]:
    tensors = iter(batch)
    for number in tensors:
        kind, its_problem = _KINDS[int(number)]
        given = its_problem(*islice(tensors, len(its_problem._fields)))
        yield kind(given, *islice(tensors, len(kind._fields) - 1))


@dataclass(frozen=True)
class _Simulated:
    """A step's examples share a set-up, and hold about ``train.batch`` planes."""

    training: Pictures
    held_out: Pictures
    recipe: AutoRecipe

    def batch(self, index: int, rng: np.random.Generator) -> Batch:
        data, planes = self.recipe.data, self.recipe.train.batch
        return _joined(simulated_exercises(self.training, data, planes, rng), data.replay > 0)

    def validation(self) -> list[Batch]:
        return self._validation

    @cached_property
    def _validation(self) -> list[Batch]:
        rng = np.random.default_rng(0)
        return [
            _joined(simulated_exercises(self.held_out, self.recipe.data, 1, rng), False)
            for _ in range(_VALIDATION_SCANS)
        ]


@dataclass(frozen=True)
class _Scanned:
    """Fully sampled slices have answers. Undersampled ones predict their own lines."""

    training: list[StoredSlice]
    held_out: list[StoredSlice]
    recipe: AutoRecipe

    @cached_property
    def _predictions(self) -> Predictions:
        return Predictions(frozenset(self.held_out), self.recipe.data.pixels)

    def batch(self, index: int, rng: np.random.Generator) -> Batch:
        drawn = (self._draw(self.training, rng) for _ in range(self.recipe.train.batch))
        examples = (
            each if isinstance(each, Exercise) else self._predictions.training(*each, rng)
            for each in drawn
        )
        return _joined(examples, self.recipe.data.replay > 0)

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
        self, source: list[StoredSlice], rng: np.random.Generator
    ) -> Exercise | tuple[StoredSlice, KSpace]:
        """An exercise with an answer, or a slice that has none."""
        pixels, share = self.recipe.data.pixels, self.recipe.data.trajectories
        along = share and rng.random() < share
        for index in rng.permutation(len(source)):
            if (plane := source[index].plane()).mask.any():
                if not is_full(plane):
                    return source[index], plane
                with about(source[index].path):
                    if along:
                        return trajectory_exercise(plane.samples, 0 * plane.samples, pixels, rng)
                    return exercise(plane.samples, pixels, rng)
        raise UnfoldrError("The scans hold only zeros.", "Train on scans with signal.")


def auto_job(recipe: AutoRecipe, paths: Sequence[Path]) -> Job:
    start = None if recipe.start is None else load_model(recipe.start)
    recipe = shaped_like(start, recipe) if start else recipe
    network = build_admm(recipe)
    if start:
        copy_weights(start, network.denoiser if isinstance(start.network, Prior) else network)
    if recipe.guide:
        lender = load_model(recipe.guide)
        if isinstance(lender.network, UnrolledAdmm):
            lender.network.denoiser = network.denoiser
        copy_weights(lender, network)
    data: Data
    if recipe.data.source == "pictures":
        data = _Simulated(*load_images(paths, recipe.data.exclude), recipe)
    else:
        slices = list_slices(paths, recipe.data.axes, recipe.data.trajectory, recipe.data.matrix)
        data = _Scanned(*split(slices, 0.15), recipe)
    return Job(recipe, Unfolding(network, recipe.data.replay), data)
