"""Scans that share one simulated coil array, as those of the MRI paper's brain study do."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unfoldr.atomic import staged_folder
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.io.arrays.fastmri_output import write_training_file
from unfoldr.io.pictures import find_images, read_images
from unfoldr.mri.simulation.coils import coil_maps, coil_noise


@dataclass(frozen=True)
class OneArray:
    """How to scan the middle half of each volume.

    Attributes:
        size: The side of the square matrix.
        slices: How many are taken from a volume, evenly spread. They may repeat if `moved`.
        noise: The standard deviation of a complex sample, where bright tissue is 1.
        moved: Whether each slice is mirrored, rotated, scaled and shifted at random in the array.
    """

    coils: int
    size: int
    slices: int
    noise: float = 0.0
    moved: bool = False

    def scans(self, subjects: list[Path], folder: Path) -> list[Path]:
        """A fully sampled file for each volume. They are simulated once, and kept in `folder`."""
        if not folder.exists():
            rng, shape = np.random.default_rng(0), (self.size, self.size)
            maps = coil_maps(self.coils, shape, (0.8, 0.9), rng)
            mixing = self.noise * torch.eye(self.coils, dtype=torch.complex64)
            with staged_folder(folder) as stage:
                for number, file in enumerate(find_images(subjects)):
                    planes = [fft(maps * image) for image in self._images(file, rng)]
                    if self.noise:
                        planes = [plane + coil_noise(mixing, shape, rng) for plane in planes]
                    write_training_file(stage / f"{number:04}.h5", planes, subject=file.parent.name)
        return sorted(folder.glob("*.h5"))

    def _images(self, file: Path, rng: np.random.Generator) -> Tensor:
        """The slices, cropped in k-space from twice the matrix."""
        volume = torch.from_numpy(read_images(file))
        chosen = (len(volume) * np.linspace(0.25, 0.75, self.slices)).astype(int)
        square = resize(volume, (max(volume.shape[1:]),) * 2)[:, None]
        fine = functional.interpolate(square, 2 * self.size, mode="bilinear", antialias=True)
        fine = fine[chosen] / float(np.percentile(fine[chosen], 99.5))
        fine = _moved(fine, rng) if self.moved else fine
        return ifft(resize(fft(fine[:, 0]), (self.size, self.size))) / 2


def _moved(images: Tensor, rng: np.random.Generator) -> Tensor:
    count = len(images)
    angle, scale = rng.uniform(-0.2, 0.2, count), rng.uniform(0.92, 1.12, count)
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    maps = np.stack([[cos, -sin], [sin, cos]]).transpose(2, 0, 1) * rng.choice(
        [-1, 1], (count, 1, 2)
    )
    maps = np.concatenate([maps, rng.uniform(-0.08, 0.08, (count, 2, 1))], 2)
    grid = functional.affine_grid(torch.from_numpy(maps).float(), list(images.shape), False)
    return functional.grid_sample(images, grid, "bicubic", align_corners=False)
