"""The data, the training runs and the scores behind `benchmarks.studies`, all kept for resuming."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import unfoldr
from unfoldr.atomic import staged, staged_folder
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.core.metrics import psnr, ssim
from unfoldr.geometry.survey import count_regions
from unfoldr.io.arrays.fastmri_output import write_training_file
from unfoldr.io.pictures import find_pictures, read_pictures
from unfoldr.io.scans import open_scan
from unfoldr.models.mri import MriRecipe, build_network
from unfoldr.models.recipes import read_recipe
from unfoldr.mri.data.kspace import KSpace, Reconstructor, zero_filled
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.simulation.coils import coil_maps, coil_noise
from unfoldr.mri.simulation.simulator import matrix_for
from unfoldr.pipeline.catalogue import choose

Result = dict[str, float]

_NOISE = 0.005


def simulate_one_array(
    subjects: list[Path], folder: Path, coils: int, size: int, slices: int
) -> list[Path]:
    """Scan each subject's volumes with one and the same array, as in the paper's brain study."""
    if not folder.exists():
        rng = np.random.default_rng(0)
        maps = coil_maps(coils, (size, size), (0.8, 0.9), rng)
        with staged_folder(folder) as stage:
            for number, file in enumerate(find_pictures(subjects)):
                volume = read_pictures(file)
                volume = volume[(len(volume) * np.linspace(0.25, 0.75, slices)).astype(int)]
                spectra = fft(torch.from_numpy(volume / np.percentile(volume, 99.5)).float())
                matrix = matrix_for(volume.shape, size)
                gain = (np.prod(matrix) / volume[0].size) ** 0.5
                pictures = resize(ifft(resize(spectra, matrix)) * gain, (size, size))
                noise = _NOISE * torch.eye(coils, dtype=torch.complex64)
                planes = [fft(maps * p) + coil_noise(noise, (size, size), rng) for p in pictures]
                write_training_file(stage / f"{number:04}.h5", planes, subject=file.parent.name)
    return sorted(folder.glob("*.h5"))


def score(method: Reconstructor, scans: list[Path], spec: MaskSpec) -> Result:
    """The means over fully sampled volumes, and the processor's seconds per slice."""
    scores = []
    for path in scans:
        with open_scan(path) as scan:
            pairs, seconds = [], 0.0
            for full in scan:
                kspace, began = full.undersampled(spec.make(full.shape)), time.process_time()
                picture = method(kspace).magnitude()
                seconds += time.process_time() - began
                pairs.append(scan.cropped(torch.stack([picture, zero_filled(full).magnitude()])))
        estimate, reference = torch.stack(pairs, 1)
        scores.append((psnr(reference, estimate), ssim(reference, estimate), seconds / len(pairs)))
    return dict(zip(("psnr", "ssim", "seconds"), np.mean(scores, 0).tolist(), strict=True))


@dataclass(frozen=True)
class Bench:
    """One of the paper's two settings: a preset with `fields` changed, and its scans."""

    preset: str
    fields: Mapping[str, Any]
    training: list[Path]
    test: list[Path]
    folder: Path

    def recipe(self, **fields: Any) -> MriRecipe:
        recipe = read_recipe(self.preset, self._overrides(fields))
        assert isinstance(recipe, MriRecipe)
        return recipe

    def parameters(self, **fields: Any) -> int:
        coils = self.sample().coils
        with torch.device("meta"):
            network = build_network(self.recipe(coils=(coils, coils), **fields))
        return sum(parameter.numel() for parameter in network.parameters())

    @property
    def spec(self) -> MaskSpec:
        data = self.recipe().data
        return MaskSpec(data.mask, data.accel, data.acs)

    def sample(self) -> KSpace:
        with open_scan(self.test[0]) as scan:
            return scan[len(scan) // 2].undersampled(self.spec.make(scan.shape))

    def method(self, name: str, fill: Reconstructor | None = None) -> Result:
        return self._kept(name, lambda: score(fill or choose(name), self.test, self.spec))

    def network(self, **fields: Any) -> Result:
        """Train and score the recipe with these fields of ``[model]``, `seed` or `steps`."""
        usual = self.recipe()
        start = usual.model.model_dump() | {"seed": usual.train.seed}
        changed = {k: v for k, v in sorted(fields.items()) if k == "scheme" or v != start.get(k)}
        name = "-".join(f"{key}={value}" for key, value in changed.items())

        def run() -> Result:
            began, folder = time.process_time(), self.folder / name
            history = unfoldr.train(
                self.preset, self.training, folder, overrides=self._overrides(fields), resume=True
            )
            seconds = time.process_time() - began
            network = unfoldr.load_model(folder).network
            return score(network.reconstructor(), self.test, self.spec) | {
                "steps": len(history.losses),
                "training_seconds": seconds,
                "regions": count_regions(network, network.pose(self.sample())[0]),
            }

        return self._kept(name, run)

    def _overrides(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        tables = {"seed": "train", "steps": "train"}
        return {**self.fields, **{f"{tables.get(k, 'model')}.{k}": v for k, v in fields.items()}}

    def _kept(self, name: str, measure: Callable[[], Result]) -> Result:
        path = self.folder / f"{name}.json"
        if not path.exists():
            result = measure()
            with staged(path) as stage:
                stage.write_text(json.dumps(result))
        return json.loads(path.read_text())
