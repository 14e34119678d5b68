"""Training the default method's denoiser on Gaussian noise. It sees no mask and no coil."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from unfoldr.core.filters import phase_of, power
from unfoldr.core.fourier import fft, ifft, resampled, resize
from unfoldr.models.auto import DenoiserRecipe, build_denoiser
from unfoldr.mri.auto.prior import Prior
from unfoldr.mri.problem import Joint
from unfoldr.mri.simulation.phantom import smooth_field
from unfoldr.tasks.data.pictures import Pictures, load_images
from unfoldr.tasks.data.views import FINE, objects
from unfoldr.tasks.job import Job
from unfoldr.training.graphs import Graphs
from unfoldr.training.replay import Replay
from unfoldr.training.task import Batch, Task

_VALIDATION_BATCHES = 24
_MARGIN = 4
_STACKS: tuple[tuple[Joint | None, int], ...] = (
    (None, 1),
    *(("contrasts", depth) for depth in (2, 4, 8)),
    *(("neighbours", depth) for depth in (4, 8, 8)),
)


class Denoising(Task):
    """The loss is ``log(MSE / noise² + 0.01)`` per patch, so that all noise levels count alike."""

    model: Prior

    def __init__(self, recipe: DenoiserRecipe) -> None:
        super().__init__()
        self.model, self.recipe = build_denoiser(recipe), recipe
        self._recent, self._graphs, self.sparse = Replay(0), Graphs(), self.model.joins

    def forward(self, kind: Tensor, noisy: Tensor, noise: Tensor, clean: Tensor) -> Tensor:
        (joint, _), counts = _STACKS[int(kind)], self.recipe.passes
        count = counts[int(torch.randint(len(counts), ()))] if self.training else max(counts)
        loss = partial(self._loss, joint, count)
        if not self.training or not (stacks := self.recipe.data.replay // noisy[0].numel()):
            return loss(noisy, noise, clean)
        self._recent.add(int(kind), [noisy, noise, clean], stacks)
        flips = [axis for axis in (2, 3) if torch.rand(()) < 0.5]
        fields = (each.flip(flips) for each in self._recent.newest(int(kind)))
        return self._graphs.loss((joint, count), loss, self.model, *fields)

    def _loss(
        self, joint: Joint | None, count: int, noisy: Tensor, noise: Tensor, clean: Tensor
    ) -> Tensor:
        estimate = self.model.passes(noisy, noise, count, joint)
        in_magnitude = (estimate.abs() - clean.abs()).square()
        error = power(estimate - clean).lerp(in_magnitude, self.recipe.magnitudes)
        return (error.mean((2, 3)) / noise.square().mean((2, 3)) + 0.01).log().mean()


@dataclass(frozen=True)
class _Patches:
    training: Pictures
    held_out: Pictures
    recipe: DenoiserRecipe

    def batch(self, index: int, rng: np.random.Generator) -> Batch:
        return self._draw(self.training, rng)

    def validation(self) -> list[Batch]:
        return self._validation

    @cached_property
    def _validation(self) -> list[Batch]:
        rng = np.random.default_rng(0)
        return [self._draw(self.held_out, rng) for _ in range(_VALIDATION_BATCHES)]

    def _draw(self, images: Pictures, rng: np.random.Generator) -> Batch:
        kind = int(rng.integers(1, len(_STACKS))) * (rng.random() < self.recipe.data.stacks)
        joint, depth = _STACKS[kind]
        count = max(1, self.recipe.train.batch // depth)
        stacks = [self._stack(images, joint, depth, rng) for _ in range(count)]
        return torch.tensor(kind), *map(torch.stack, zip(*stacks, strict=True))

    def _stack(
        self, images: Pictures, joint: Joint | None, depth: int, rng: np.random.Generator
    ) -> Batch:
        """Noisy patches at the resolution of a raw scan, their noise map, and the clean ones."""
        settings = self.recipe.data
        side = settings.patch + 2 * _MARGIN
        shape, fine = (side, side), next_fast_len(round(FINE * side))
        zoom = max(1, rng.uniform(64, 260) / side)
        clean = resampled(objects(images, (fine, fine), depth, joint, rng, zoom), shape)
        level = math.exp(rng.uniform(*np.log([settings.least_noise, settings.most_noise])))
        noise = level * (rng.uniform(0, 0.35) * smooth_field(shape, 3, rng)).exp()
        if rng.random() < 0.3:
            noise = noise * torch.from_numpy(rng.uniform(0.5, 1.4, (depth, 1, 1))).float()
        white = torch.from_numpy(rng.standard_normal((depth, *shape, 2), np.float32))
        clean, added = (
            clean * rng.uniform(0.5, 1.1),
            noise * torch.view_as_complex(white) * 0.5**0.5,
        )
        if real := rng.random() < 0.12:
            clean, added = clean.abs() + 0j, added.real + 0j
        noisy = clean + added
        if not real and rng.random() < 0.9:
            # As the coil maps do, this takes out the smooth phase that the noisy image shows.
            window = torch.hann_window(2 + round(side * rng.uniform(0.04, 0.2)) * 2)
            turn = phase_of(ifft(fft(noisy) * resize(torch.outer(window, window), shape))).conj()
            noisy, clean = noisy * turn, clean * turn
        inside = (settings.patch, settings.patch)
        return tuple(resize(each, inside) for each in (noisy, noise.expand(noisy.shape), clean))


def denoiser_job(recipe: DenoiserRecipe, paths: Sequence[Path]) -> Job:
    images = load_images(paths, recipe.data.exclude)
    return Job(recipe, Denoising(recipe), _Patches(*images, recipe))
