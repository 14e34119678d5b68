"""Training the default method's denoiser on Gaussian noise. It sees no mask and no coil."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.filters import power
from unfoldr.core.fourier import fft, ifft, resampled, resize
from unfoldr.models.auto import DenoiserRecipe, build_denoiser
from unfoldr.mri.auto.denoiser import Denoiser
from unfoldr.mri.simulation.objects import object_phase, texture
from unfoldr.mri.simulation.phantom import smooth_field
from unfoldr.tasks.data.pictures import Pictures, load_pictures
from unfoldr.tasks.job import Job
from unfoldr.training.task import Batch, Task

_VALIDATION_BATCHES = 24
_PASSES = (1, 2, 2, 3)


class Denoising(Task):
    """The loss is ``log(MSE / noise² + 0.02)`` per patch, so that all noise levels count alike."""

    model: Denoiser

    def __init__(self, model: Denoiser) -> None:
        super().__init__()
        self.model = model

    def forward(self, noisy: Tensor, noise: Tensor, clean: Tensor) -> Tensor:
        passes = _PASSES[int(torch.randint(len(_PASSES), ()))] if self.training else max(_PASSES)
        error = power(self.model.passes(noisy, noise, passes) - clean)
        return (error.mean((1, 2)) / noise.square().mean((1, 2)) + 0.02).log().mean()


@dataclass(frozen=True)
class _Patches:
    training: Pictures
    held_out: Pictures
    recipe: DenoiserRecipe

    def batch(self, index: int, rng: np.random.Generator) -> Batch:
        return self._draw(self.training, rng)

    def validation(self) -> Iterator[Batch]:
        rng = np.random.default_rng(0)
        return (self._draw(self.held_out, rng) for _ in range(_VALIDATION_BATCHES))

    def _draw(self, pictures: Pictures, rng: np.random.Generator) -> Batch:
        settings = self.recipe.data
        shape = (settings.patch, settings.patch)
        count = self.recipe.train.batch
        clean = torch.stack([_patch(pictures.draw(rng), settings.patch, rng) for _ in range(count)])
        least, most = math.log(settings.least_noise), math.log(settings.most_noise)
        levels = np.exp(rng.uniform(least, most, count))
        noise = torch.stack(
            [level * (rng.uniform(0, 0.35) * smooth_field(shape, 3, rng)).exp() for level in levels]
        )
        white = torch.from_numpy(rng.standard_normal((count, *shape, 2), np.float32))
        return clean + noise * torch.view_as_complex(white) / math.sqrt(2), noise, clean


def _patch(picture: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    """A complex patch at the resolution of a raw scan, with its smooth phase mostly taken out."""
    margin = 4
    side = size + 2 * margin
    fine = round(side * max(1.0, max(picture.shape) / rng.uniform(120, 260)))
    picture = resize(picture, [max(length, fine) for length in picture.shape])
    for _ in range(3):  # Most of a head's field of view is air, which teaches little.
        top, left = (rng.integers(length - fine + 1) for length in picture.shape)
        crop = picture[top : top + fine, left : left + fine]
        if crop.mean() > 0.12:
            break
    crop = crop.flip([axis for axis in (0, 1) if rng.random() < 0.5])
    crop = (crop.T if rng.random() < 0.5 else crop) ** math.exp(rng.uniform(-0.35, 0.45))
    shading = (0.25 * smooth_field((fine, fine), 3, rng)).exp() * rng.uniform(0.5, 1.1)
    image = resampled(torch.polar(crop * shading, object_phase(crop, rng)), (side, side))
    if rng.random() < 0.15:
        image = image * texture(image.abs(), rng)
    if rng.random() < 0.85:
        window = torch.hann_window(int(rng.integers(4, 13)) * 2)
        smooth = ifft(fft(image) * resize(torch.outer(window, window), (side, side)))
        image = image * smooth.sgn().conj()
    return image[margin:-margin, margin:-margin]


def denoiser_job(recipe: DenoiserRecipe, paths: Sequence[Path]) -> Job:
    pictures = load_pictures(paths, recipe.data.exclude)
    return Job(recipe, Denoising(build_denoiser(recipe)), _Patches(*pictures, recipe))
