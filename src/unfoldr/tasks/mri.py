"""The MRI paper's networks as a family: their recipe, batches and loss."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor, nn

from unfoldr.core.filters import power
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.errors import UnfoldrError, about
from unfoldr.mri.attention import BranchAttention, ConvolutionAttention, NoAttention
from unfoldr.mri.kspace import KSpace
from unfoldr.mri.masks import make_mask
from unfoldr.mri.network import Domain, Network, Problem, Turn
from unfoldr.mri.orientation import skips_rows
from unfoldr.mri.scan import MAX_COILS
from unfoldr.mri.schemes import Bootstrap, Iterative, Residual, Scheme, Standard
from unfoldr.mri.unet import UNet
from unfoldr.mri.variation import varied
from unfoldr.tasks.family import Family, Job, Recipe
from unfoldr.tasks.slices import Slice, list_slices, split
from unfoldr.training.settings import Section
from unfoldr.training.task import Batch, Task, examples
from unfoldr.training.team import Team

Coils = Annotated[int, Field(ge=1, le=MAX_COILS)]

_MOST_COMPONENTS = 32
_MOST_FEATURES = 2048
_NARROWEST_STRIP = 16


class ModelSettings(Section):
    """The ``[model]`` table. `Network` explains the fields that it takes."""

    scheme: Literal["standard", "bootstrap", "residual", "iterative"] = "iterative"
    domain: Domain = "image"
    width: int = Field(32, ge=1)
    stages: int = Field(2, ge=1, le=7)
    iterations: int = Field(4, ge=2, le=64)
    """N of the iterative scheme."""
    bootstraps: int = Field(4, ge=2, le=64)
    """N of the bootstrap scheme."""
    keep: float = Field(0.92, gt=0, le=1)
    """The share of the samples outside the calibration region that a bootstrap mask keeps."""
    attention: Literal["paper", "branches", "none"] = "paper"
    """``paper`` is ``branches`` (equation 44) for bootstrap, and otherwise a 1×1 convolution."""
    turn: Turn = "local"
    consistent: bool = True
    coils: tuple[Coils, Coils] | None = None
    """By default the least and the greatest number in the training data."""
    components: Coils | None = None
    """By default the greatest number of coils, and at most 32 if they are turned."""

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.width * 2 ** (self.stages - 1) > _MOST_FEATURES:
            raise ValueError(f"the last stage would have more than {_MOST_FEATURES} features")
        return self


class DataSettings(Section):
    """The ``[data]`` table."""

    mask: str | None = None
    accel: float | str = 4.0
    acs: int | None = Field(24, ge=0)
    vary: bool = True
    """Whether to train on `varied` scans too. Validation takes them as they are."""
    pixels: int = Field(6144, ge=0)
    """The size of the strip of a slice that a step learns from; 0 for the whole slice."""
    epochs: int | None = Field(None, ge=1)
    """Passes over the training slices. It sets the steps, unless those are given."""
    axes: str | None = None
    validation_share: float = Field(0.15, gt=0, lt=1)
    validation_slices: int = Field(16, ge=1)


class MriRecipe(Recipe):
    model: ModelSettings = ModelSettings()
    data: DataSettings = DataSettings()
    loss: Literal["l2", "relative"] = "relative"
    """The l2 norm of the error (62), per pixel or over that of the zero-filled input."""


def make_scheme(backbone: nn.Module, channels: int, settings: ModelSettings) -> Scheme:
    """Wrap any `backbone` of that many real `channels` in the scheme that `settings` name."""
    if settings.scheme == "standard":
        return Standard(backbone, NoAttention(1.0))
    counts = {"residual": 2, "iterative": settings.iterations, "bootstrap": settings.bootstraps}
    count = counts[settings.scheme]
    start = 1.0 if settings.scheme == "residual" else 1 / count
    attention: nn.Module
    if settings.attention == "none":
        attention = NoAttention(start)
    elif settings.attention == "branches" or settings.scheme == "bootstrap":
        attention = BranchAttention(count, start)
    else:
        attention = ConvolutionAttention(count, start, channels)
    if settings.scheme == "residual":
        return Residual(backbone, attention)
    if settings.scheme == "iterative":
        return Iterative(backbone, attention, count)
    return Bootstrap(backbone, attention, count, settings.keep)


def build(recipe: MriRecipe) -> Network:
    model = recipe.model
    if model.coils is None:
        raise UnfoldrError("The recipe has no number of coils.", "Set model.coils, as in [8, 8].")
    most = model.coils[1]
    components = model.components or (most if model.turn == "none" else min(most, _MOST_COMPONENTS))
    scheme = make_scheme(UNet(2 * components, model.width, model.stages), 2 * components, model)
    return Network(scheme, components, model.coils, model.domain, model.turn, model.consistent)


class MriTask(Task):
    """A batch is a `Problem` and its answer for each slice in turn, so sizes may differ."""

    model: Network

    def __init__(self, model: Network, relative: bool) -> None:
        super().__init__()
        self.model = model
        self.relative = relative

    def forward(self, *batch: Tensor) -> Tensor:
        losses = []
        for *parts, answer in examples(batch, len(Problem._fields) + 1):
            problem = Problem(*parts)
            # The transform and the turns are unitary: the error is the same in either domain.
            estimate = self.model(problem)
            error = _norm(estimate - answer)
            if self.training:
                ratio = error / (_norm(estimate - problem.samples) + 1e-6)
                self.model.error_ratio.lerp_(ratio.detach().clamp_max(1), 0.01)
            unit = _norm(problem.samples - answer) if self.relative else answer[0].numel() ** 0.5
            losses.append(error / (unit + 1e-6))
        return torch.stack(losses).mean()


@dataclass(frozen=True)
class MriData:
    """Slices in an order that changes with each epoch, undersampled as they are read."""

    recipe: MriRecipe
    network: Network
    training: list[Slice]
    held_out: list[Slice]

    def batch(self, index: int, rng: np.random.Generator) -> Batch:
        size, count = self.recipe.train.batch, len(self.training)
        batch: Batch = ()
        for position in range(index * size, (index + 1) * size):
            order = _shuffled(self.recipe.train.seed, position // count, count)
            source, full = _first_with_signal(self.training, int(order[position % count]))
            try:
                other = varied(full, rng) if self.recipe.data.vary else full
                batch += self._example(source, other, rng)
            except UnfoldrError:  # The varied matrix may be too small for the mask's centre.
                batch += self._example(source, full, rng)
        return batch

    def validation(self) -> Iterator[Batch]:
        count = len(self.held_out)
        chosen = _shuffled(0, 0, count)[: self.recipe.data.validation_slices]
        for index in chosen.tolist():
            yield self._example(
                *_first_with_signal(self.held_out, index), np.random.default_rng(index)
            )

    def _example(self, source: Slice, full: KSpace, rng: np.random.Generator) -> Batch:
        data = self.recipe.data
        with about(source.path):
            mask = make_mask(data.mask, full.shape, data.accel, data.acs, int(rng.integers(2**31)))
            kspace = full.undersampled(mask)
            problem, basis = self.network.pose(kspace)
        answer = basis.forward(full.samples)
        height, width = full.shape
        narrow = max(_NARROWEST_STRIP, data.pixels // height // 8 * 8) if data.pixels else width
        if narrow < width and self.network.domain == "kspace":
            problem, answer = problem.cropped((height, narrow)), resize(answer, (height, narrow))
        elif narrow < width and skips_rows(kspace):
            problem, answer = _strip(problem, answer, narrow, rng)
        return (*problem, answer)


def _first_with_signal(slices: list[Slice], first: int) -> tuple[Slice, KSpace]:
    for offset in range(len(slices)):
        source = slices[(first + offset) % len(slices)]
        if (full := source.read()).mask.any():
            return source, full
    raise UnfoldrError(f"{source.path} holds only zeros.", "Train on scans with signal.")


def _strip(
    problem: Problem, answer: Tensor, narrow: int, rng: np.random.Generator
) -> tuple[Problem, Tensor]:
    """A strip of the picture along the whole phase axis, which keeps all of its aliasing."""
    lines = ifft(torch.stack([problem.samples, problem.guide, answer]), [-1])
    # Strips are drawn by their signal, as those of the background teach little.
    signal = power(lines[0]).sum((0, 1)).unfold(0, narrow, 1).sum(1).sqrt().double().numpy()
    start = int(rng.choice(len(signal), p=signal / signal.sum()))
    samples, guide, answer = fft(lines[..., start : start + narrow], [-1])
    middle = lines.shape[-1] // 2
    free, centre = (m[:, [middle] * narrow] for m in (problem.free, problem.centre))
    return Problem(samples, guide, free, centre), answer


def _norm(values: Tensor) -> Tensor:
    return torch.view_as_real(values).norm()


@lru_cache(maxsize=4)
def _shuffled(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch, count]).permutation(count)


def prepare(recipe: MriRecipe, paths: Sequence[Path]) -> Job:
    slices = list_slices(paths, recipe.data.axes)
    counts = [item.coils for item in slices]
    coils = recipe.model.coils or (min(counts), max(counts))
    training, held_out = split(slices, recipe.data.validation_share)
    model, train = recipe.model.model_copy(update={"coils": coils}), recipe.train
    if recipe.data.epochs and "steps" not in train.model_fields_set:
        steps = recipe.data.epochs * len(training) / (train.batch * Team.current().size)
        train = train.model_copy(update={"steps": math.ceil(steps)})
    recipe = recipe.model_copy(update={"model": model, "train": train})
    network = build(recipe)
    data = MriData(recipe, network, training, held_out)
    return Job(recipe, MriTask(network, recipe.loss == "relative"), data)


FAMILY = Family(MriRecipe, build, prepare)
