"""Training the dynamic networks, on simulated series or on the user's own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from unfoldr.dynamic.animation import clip
from unfoldr.dynamic.network import Causal, Offline
from unfoldr.dynamic.operator import Normal, back_projected, samplers
from unfoldr.models.dynamic import DynamicRecipe, build_dynamic
from unfoldr.models.loading import copy_weights, load_model, shaped_like, shipped
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.tasks.data.packed import Packed
from unfoldr.tasks.data.pictures import Pictures, load_images
from unfoldr.tasks.data.practice import noisy_strip
from unfoldr.tasks.data.series_practice import MARGIN, series_exercise, simulated_series
from unfoldr.tasks.data.slices import StoredSlice, list_series, split
from unfoldr.tasks.job import Job
from unfoldr.training.task import Batch, Task, examples

_VALIDATION_SERIES = 16
_USUAL_HEIGHT = 192


class Following(Task):
    """The logarithm of the error, with the measured samples put back: mostly the magnitude's."""

    def __init__(self, model: Offline | Causal) -> None:
        super().__init__()
        self.model = model

    def forward(self, *batch: Tensor) -> Tensor:
        series = examples(batch, len(Packed._fields) + 1)
        return torch.stack([self._loss(*each) for each in series]).mean()

    def _loss(self, answer: Tensor, *packed: Tensor) -> Tensor:
        problem = Packed(*packed).problem()
        images = self.model(problem)[0] if isinstance(self.model, Causal) else self.model(problem)
        images = (
            images
            + back_projected(problem)
            - Normal(samplers(problem), problem.maps.vectors)(images)
        )
        floor = problem.maps.vectors.shape[1] * problem.noise**2 + 1e-8
        image, truth = ((each.square().sum((1, 2)) + floor).sqrt() for each in (images, answer))
        error = (image - truth).square().mean() + 0.3 * (images - answer).square().mean()
        return (error + 0.4 * problem.noise**2 + 1e-5).log()


@dataclass(frozen=True)
class _Exercises:
    training: Pictures | list[list[StoredSlice]]
    held_out: Pictures | list[list[StoredSlice]]
    recipe: DynamicRecipe
    spatial: UnrolledAdmm

    def batch(self, index: int, rng: np.random.Generator) -> Batch:
        return sum((self._draw(self.training, rng) for _ in range(self.recipe.train.batch)), ())

    def validation(self) -> Iterator[Batch]:
        rng = np.random.default_rng(0)
        return (self._draw(self.held_out, rng) for _ in range(_VALIDATION_SERIES))

    def _draw(self, source: Pictures | list[list[StoredSlice]], rng: np.random.Generator) -> Batch:
        count, lead = int(rng.choice([5, 8, 8, 8, 9, 10, 11, 12, 13, 14, 16, 19])), None
        if self.recipe.model.causal:
            # A stream starts afresh after 1, 2, 4 and 8 frames.
            lead = int(rng.choice([1, 2, 4])) if rng.random() < 0.15 else 8
            count = 10 if lead == 8 else max(lead, 2)
        total = count + (lead or 1) - 1
        pixels = self.recipe.data.pixels // max(count, 8) + 2 * MARGIN * _USUAL_HEIGHT
        if isinstance(source, Pictures):
            full, noise = simulated_series(clip(source.draw(rng), total, pixels, rng), rng)
        else:
            series = source[rng.integers(len(source))]
            first = int(rng.integers(max(1, len(series) - total + 1)))
            whole = torch.stack([each.read().samples for each in series[first : first + total]])
            pair = torch.stack([whole, torch.zeros_like(whole)]).flatten(1, 2)
            full, noise = noisy_strip(pair, pixels, rng).unflatten(1, whole.shape[:2])
            lead = lead and min(lead, len(full))
        return series_exercise(full, noise, lead, self.spatial, rng)


def dynamic_job(recipe: DynamicRecipe, paths: Sequence[Path]) -> Job:
    start = None if recipe.start is None else load_model(recipe.start)
    recipe = shaped_like(start, recipe) if start else recipe
    network = build_dynamic(recipe)
    if start:
        copy_weights(start, network)
    spatial = cast(UnrolledAdmm, load_model(shipped("auto")).network)
    if recipe.data.source == "pictures":
        data = _Exercises(*load_images(paths, recipe.data.exclude, moving=True), recipe, spatial)
    else:
        series = {frames[0]: frames for frames in list_series(paths, recipe.data.axes)}
        training, held_out = (
            [series[first] for first in part] for part in split(list(series), 0.15)
        )
        data = _Exercises(training, held_out, recipe, spatial)
    return Job(recipe, Following(network), data)
