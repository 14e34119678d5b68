"""Training the default method's denoiser on Gaussian noise. It sees no mask and no coil."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from unfoldr.core.filters import power
from unfoldr.core.fourier import fft, ifft, resampled, resize
from unfoldr.models.auto import DenoiserRecipe, build_denoiser
from unfoldr.mri.auto.prior import Prior
from unfoldr.mri.simulation.objects import object_phase, spotted, texture
from unfoldr.mri.simulation.phantom import smooth_field
from unfoldr.tasks.data.pictures import Pictures, load_images
from unfoldr.tasks.job import Job
from unfoldr.training.task import Batch, Task

_VALIDATION_BATCHES = 24
_MARGIN = 4


class Denoising(Task):
    """The loss is ``log(MSE / noise² + 0.02)`` per patch, so that all noise levels count alike."""

    model: Prior

    def __init__(self, recipe: DenoiserRecipe) -> None:
        super().__init__()
        self.model, self.recipe = build_denoiser(recipe), recipe

    def forward(self, noisy: Tensor, noise: Tensor, clean: Tensor) -> Tensor:
        counts = self.recipe.passes
        count = counts[int(torch.randint(len(counts), ()))] if self.training else max(counts)
        estimate = self.model.passes(noisy, noise, count)
        in_magnitude = (estimate.abs() - clean.abs()).square()
        error = power(estimate - clean).lerp(in_magnitude, self.recipe.magnitudes)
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

    def _draw(self, images: Pictures, rng: np.random.Generator) -> Batch:
        settings, count = self.recipe.data, self.recipe.train.batch
        side = settings.patch + 2 * _MARGIN
        shape = (side, side)
        clean = torch.stack([_patch(images.draw(rng), side, rng) for _ in range(count)])
        least, most = math.log(settings.least_noise), math.log(settings.most_noise)
        levels = np.exp(rng.uniform(least, most, count))
        noise = torch.stack(
            [level * (rng.uniform(0, 0.35) * smooth_field(shape, 3, rng)).exp() for level in levels]
        )
        white = torch.from_numpy(rng.standard_normal((count, *shape, 2), np.float32))
        noisy = clean + noise * torch.view_as_complex(white) / math.sqrt(2)
        # As the coil maps do, this takes out the smooth phase that the noisy image shows.
        window = torch.hann_window(round(side * rng.uniform(0.05, 0.2)) * 2)
        smooth = ifft(fft(noisy) * resize(torch.outer(window, window), shape))
        turned = torch.from_numpy(rng.random((count, 1, 1)) < 0.85)
        turn = torch.where(turned, smooth.sgn().conj(), 1)
        inside = (settings.patch, settings.patch)
        return tuple(resize(each, inside) for each in (noisy * turn, noise, clean * turn))


def _patch(picture: Tensor, side: int, rng: np.random.Generator) -> Tensor:
    """A complex patch at the resolution of a raw scan."""
    zoom = max(1.0, max(picture.shape) / rng.uniform(110, 260))
    fine = next_fast_len(round(side * zoom))
    picture = resize(picture, [max(length, fine) for length in picture.shape])
    for _ in range(3):  # Most of a head's field of view is air, which teaches little.
        top, left = (rng.integers(length - fine + 1) for length in picture.shape)
        crop = picture[top : top + fine, left : left + fine]
        if crop.mean() > 0.12:
            break
    crop = crop.flip([axis for axis in (0, 1) if rng.random() < 0.5])
    crop = (crop.T if rng.random() < 0.5 else crop) ** math.exp(rng.uniform(-0.35, 0.45))
    crop = spotted(crop, rng) if rng.random() < 0.15 else crop
    shading = (0.25 * smooth_field((fine, fine), 3, rng)).exp() * rng.uniform(0.5, 1.1)
    image = resampled(torch.polar(crop * shading, object_phase(crop, rng)), (side, side))
    return image * texture(image.abs(), rng) if rng.random() < 0.2 else image


def denoiser_job(recipe: DenoiserRecipe, paths: Sequence[Path]) -> Job:
    images = load_images(paths, recipe.data.exclude)
    return Job(recipe, Denoising(recipe), _Patches(*images, recipe))
