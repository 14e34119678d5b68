"""Training the default method through its rounds, on simulated scans or on the user's own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from unfoldr.core.filters import power
from unfoldr.errors import UnfoldrError, about
from unfoldr.mri.denoiser import Denoiser
from unfoldr.mri.encoding import Fourier, Problem
from unfoldr.mri.unfolded import Unfolded
from unfoldr.tasks.denoiser import DenoiserShape
from unfoldr.tasks.family import Family, Job, Recipe
from unfoldr.tasks.models import copy_weights, load_model
from unfoldr.tasks.pictures import Pictures, load_pictures
from unfoldr.tasks.practice import exercise, simulated_scan
from unfoldr.tasks.slices import Slice, list_slices, split
from unfoldr.training.settings import Section
from unfoldr.training.task import Batch, Task, examples

_VALIDATION_SCANS = 24


class UnfoldedShape(DenoiserShape):
    rounds: int = Field(8, ge=2, le=64)
    steps: int = Field(6, ge=1, le=100)
    """Steps of conjugate gradients in a round; twice as many in the first."""


class PracticeSettings(Section):
    source: Literal["scans", "pictures"] = "scans"
    """Fully sampled k-space, or pictures to simulate it from."""
    pixels: int = Field(7680, ge=1024)
    """The size of the strip of a slice that a step learns from."""
    axes: str | None = None
    exclude: tuple[str, ...] = ()
    """Pictures whose path contains one of these words are left out."""


class DefaultRecipe(Recipe):
    start: str | None = None
    """A model to start from: a denoiser, or a whole default method such as the shipped ``auto``."""
    model: UnfoldedShape = UnfoldedShape()
    data: PracticeSettings = PracticeSettings()


class Unfolding(Task):
    """The logarithm of the error, which follows PSNR: mostly the picture's, partly the coils'."""

    def __init__(self, model: Unfolded) -> None:
        super().__init__()
        self.model = model

    def forward(self, *batch: Tensor) -> Tensor:
        scans = examples(batch, len(Problem._fields) + 2)
        return torch.stack([self._loss(Problem(*s[:-2]), *s[-2:]) for s in scans]).mean()

    def _loss(self, problem: Problem, answer: Tensor, noise: Tensor) -> Tensor:
        (estimate, floor), gaps = self.model(problem), Fourier(problem.missing)
        # Where the noise is known it is taken out of the target, which steadies the gradient.
        guess, clean = (
            problem.images + gaps.adjoint(gaps.forward(images))
            for images in (estimate, answer - noise)
        )
        unavoidable = power(answer - clean).mean() + 1e-6
        picture, truth = _picture(guess, floor), _picture(clean, floor)
        error = (picture - truth).square().mean() + 0.15 * power(guess - clean).sum(0).mean()
        return (error + 0.5 * unavoidable).log()


def _picture(images: Tensor, floor: Tensor) -> Tensor:
    return (power(images).sum(0) + floor + 1e-8).sqrt()


@dataclass(frozen=True)
class _Exercises:
    training: Pictures | list[Slice]
    held_out: Pictures | list[Slice]
    recipe: DefaultRecipe

    def batch(self, index: int, rng: np.random.Generator) -> Batch:
        scans = (self._draw(self.training, rng) for _ in range(self.recipe.train.batch))
        return sum(scans, ())

    def validation(self) -> Iterator[Batch]:
        rng = np.random.default_rng(0)
        return (self._draw(self.held_out, rng) for _ in range(_VALIDATION_SCANS))

    def _draw(self, source: Pictures | list[Slice], rng: np.random.Generator) -> Batch:
        pixels = self.recipe.data.pixels
        if isinstance(source, Pictures):
            return exercise(*simulated_scan(source.draw(rng), rng), pixels, rng)
        for index in rng.permutation(len(source)):
            if (full := source[index].read()).mask.any():
                with about(source[index].path):
                    return exercise(full.samples, torch.zeros_like(full.samples), pixels, rng)
        raise UnfoldrError("The scans hold only zeros.", "Train on scans with signal.")


def _build(recipe: DefaultRecipe) -> Unfolded:
    return Unfolded(recipe.model.widths, recipe.model.rounds, recipe.model.steps)


def _prepare(recipe: DefaultRecipe, paths: Sequence[Path]) -> Job:
    network = _build(recipe)
    if recipe.start is not None:
        start = load_model(recipe.start)
        copy_weights(start, network.denoiser if isinstance(start.network, Denoiser) else network)
    if recipe.data.source == "pictures":
        data = _Exercises(*load_pictures(paths, recipe.data.exclude), recipe)
    else:
        data = _Exercises(*split(list_slices(paths, recipe.data.axes), 0.15), recipe)
    return Job(recipe, Unfolding(network), data)


FAMILY = Family(DefaultRecipe, _build, _prepare)
