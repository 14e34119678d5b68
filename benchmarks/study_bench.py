"""The training runs and the scores behind `benchmarks.studies`."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import unfoldr
from benchmarks.one_array import OneArray
from benchmarks.record import Record, Result, timed_training
from unfoldr.core.metrics import psnr, ssim
from unfoldr.geometry.survey import count_regions
from unfoldr.io.scans import open_scan
from unfoldr.models.mri import MriRecipe, build_network
from unfoldr.models.recipes import read_recipe
from unfoldr.mri.data.kspace import Reconstructor, zero_filled
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.pipeline.catalogue import choose


def score(method: Reconstructor, scans: list[Path], spec: MaskSpec) -> Result:
    """The PSNR of each fully sampled volume, and the means of PSNR and SSIM."""
    scores = []
    for path in scans:
        with open_scan(path) as scan:
            pairs = []
            for full in scan:
                image = method(full.undersampled(spec.make(full.shape))).magnitude()
                pairs.append(scan.cropped(torch.stack([zero_filled(full).magnitude(), image])))
        reference, estimate = torch.stack(pairs, 1)
        scores.append((psnr(reference, estimate), ssim(reference, estimate)))
    psnrs, ssims = np.transpose(scores)
    return {"psnr": psnrs.mean(), "ssim": ssims.mean(), "volumes": psnrs.tolist()}


@dataclass(frozen=True)
class Bench:
    """One of the paper's two settings: a preset with `fields` changed, and its data.

    Attributes:
        training: Fully sampled scans; or with an `array`, a folder of volumes for each subject.
        test: Likewise, of other subjects.
        array: Simulates the training scans. The test takes 24 slices of a volume, as they lie.
    """

    preset: str
    fields: Mapping[str, Any]
    training: list[Path]
    test: list[Path]
    array: OneArray | None
    record: Record

    def recipe(self, **fields: Any) -> MriRecipe:
        recipe = read_recipe(self.preset, self._overrides(fields))
        assert isinstance(recipe, MriRecipe)
        return recipe

    def parameters(self, **fields: Any) -> int:
        if self.array:
            coils = self.array.coils
        else:
            with open_scan(self.test[0]) as scan:
                coils = scan.coils
        with torch.device("meta"):
            network = build_network(self.recipe(coils=(coils, coils), **fields))
        return sum(parameter.numel() for parameter in network.parameters())

    @property
    def spec(self) -> MaskSpec:
        data = self.recipe().data
        return MaskSpec(data.mask, data.accel, data.acs)

    def method(self, name: str, fill: Reconstructor | None = None) -> Result:
        return self._recorded(
            {"method": name, **asdict(self.spec)},
            lambda _: score(fill or choose(name), self._test_scans(), self.spec),
        )

    def network(self, **fields: Any) -> Result:
        """Train and score the recipe with these fields of ``[model]``, `seed` or `steps`."""
        usual = self.recipe()
        start = usual.model.model_dump() | {"seed": usual.train.seed}
        overrides = self._overrides({k: v for k, v in fields.items() if v != start.get(k)})

        def measure(folder: Path) -> Result:
            scans = self._scans("training", self.training, self.array)
            training = timed_training(self.preset, scans, folder, overrides)
            network, test = unfoldr.load_model(folder).network, self._test_scans()
            with open_scan(test[0]) as scan:
                sample = scan[len(scan) // 2].undersampled(self.spec.make(scan.shape))
            regions = count_regions(network, network.pose(sample)[0])
            return score(network.reconstructor(), test, self.spec) | {"regions": regions} | training

        return self._recorded({"recipe": self.preset, **overrides}, measure)

    def _overrides(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        tables = {"seed": "train", "steps": "train"}
        return {**self.fields, **{f"{tables.get(k, 'model')}.{k}": v for k, v in fields.items()}}

    def _recorded(self, settings: Result, measure: Callable[[Path], Result]) -> Result:
        data = {"subjects": len(self.training)} | (asdict(self.array) if self.array else {})
        return self.record.result(settings | data, measure)

    def _test_scans(self) -> list[Path]:
        array = self.array and replace(self.array, slices=24, moved=False)
        return self._scans("test", self.test, array)

    def _scans(self, part: str, paths: list[Path], array: OneArray | None) -> list[Path]:
        assert self.record.work
        if array is None:
            return paths
        name = "-".join([part, *map(str, asdict(array).values())])
        return array.scans(paths, self.record.work / name)
