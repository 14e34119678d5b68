"""Training the MRI paper's networks: their batches and loss."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.fourier import resize
from unfoldr.errors import UnfoldrError, about
from unfoldr.models.mri import ModelSettings, MriRecipe, build_network, make_scheme
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.network.model import Network, NetworkInput
from unfoldr.mri.simulation.variation import varied
from unfoldr.tasks.data.slices import StoredSlice, list_slices, split
from unfoldr.tasks.data.strips import cut_strip, strip_width
from unfoldr.tasks.job import Job
from unfoldr.training.group import ProcessGroup
from unfoldr.training.task import Batch, Task, examples

__all__ = ["ModelSettings", "MriData", "MriTask", "make_scheme", "mri_job"]


_NARROWEST_STRIP = 16


class MriTask(Task):
    """A batch is a `NetworkInput` and its answer for each slice in turn, so sizes may differ."""

    model: Network

    def __init__(self, model: Network, relative: bool) -> None:
        super().__init__()
        self.model = model
        self.relative = relative

    def forward(self, *batch: Tensor) -> Tensor:
        losses = []
        for *parts, answer in examples(batch, len(NetworkInput._fields) + 1):
            problem = NetworkInput(*parts)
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
    training: list[StoredSlice]
    held_out: list[StoredSlice]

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

    def _example(self, source: StoredSlice, full: KSpace, rng: np.random.Generator) -> Batch:
        data = self.recipe.data
        with about(source.path):
            mask = make_mask(data.mask, full.shape, data.accel, data.acs, int(rng.integers(2**31)))
            kspace = full.undersampled(mask)
            problem, basis = self.network.pose(kspace)
        answer = basis.forward(full.samples)
        height, width = full.shape
        narrow = strip_width(data.pixels, height, _NARROWEST_STRIP, 8) if data.pixels else width
        if narrow < width and self.network.domain == "kspace":
            problem, answer = problem.cropped((height, narrow)), resize(answer, (height, narrow))
        elif narrow < width and kspace.sampling.skipped_axis == 0:
            problem, answer = _strip(problem, answer, narrow, rng)
        return (*problem, answer)


def _first_with_signal(slices: list[StoredSlice], first: int) -> tuple[StoredSlice, KSpace]:
    for offset in range(len(slices)):
        source = slices[(first + offset) % len(slices)]
        if (full := source.read()).mask.any():
            return source, full
    raise UnfoldrError(f"{source.path} holds only zeros.", "Train on scans with signal.")


def _strip(
    problem: NetworkInput, answer: Tensor, narrow: int, rng: np.random.Generator
) -> tuple[NetworkInput, Tensor]:
    scans, middle = torch.stack([problem.samples, problem.guide, answer]), answer.shape[-1] // 2
    samples, guide, answer = cut_strip(scans, narrow, rng)
    free, centre = (m[:, [middle] * narrow] for m in (problem.free, problem.centre))
    return NetworkInput(samples, guide, free, centre), answer


def _norm(values: Tensor) -> Tensor:
    return torch.view_as_real(values).norm()


@lru_cache(maxsize=4)
def _shuffled(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch, count]).permutation(count)


def mri_job(recipe: MriRecipe, paths: Sequence[Path]) -> Job:
    slices = list_slices(paths, recipe.data.axes)
    counts = [item.coils for item in slices]
    coils = recipe.model.coils or (min(counts), max(counts))
    training, held_out = split(slices, recipe.data.validation_share)
    model, train = recipe.model.model_copy(update={"coils": coils}), recipe.train
    if recipe.data.epochs and "steps" not in train.model_fields_set:
        steps = recipe.data.epochs * len(training) / (train.batch * ProcessGroup.current().size)
        train = train.model_copy(update={"steps": math.ceil(steps)})
    recipe = recipe.model_copy(update={"model": model, "train": train})
    network = build_network(recipe)
    data = MriData(recipe, network, training, held_out)
    return Job(recipe, MriTask(network, recipe.loss == "relative"), data)
