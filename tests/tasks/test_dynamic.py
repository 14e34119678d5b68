import numpy as np
import pytest

import unfoldr
from tests.simulated import beating, film, interleaved, picture_of
from unfoldr.core.metrics import psnr
from unfoldr.models.recipes import read_recipe

TINY = {"model.layers": 2, "model.steps": 2, "model.width": 8, "data.pixels": 1024}

pytestmark = pytest.mark.usefixtures("little_data")


def score(method):
    return psnr(picture_of(beating()), film(method, interleaved(beating())))


@pytest.mark.parametrize("recipe", ["cine", "streaming"])
def test_it_trains_on_pictures_and_gives_a_method(tmp_path, learned, recipe):
    np.savez(tmp_path / "a.npz", frames=picture_of(beating()))
    fields = TINY | {"train.steps": 5, "train.rate": 1e-2}
    assert learned(recipe, tmp_path / "a.npz", tmp_path / "run", fields) > 0.15
    assert score(unfoldr.choose(model=tmp_path / "run")) > score(unfoldr.choose("zero-filled")) + 3


@pytest.mark.parametrize("name", ["cine", "streaming"])
def test_fine_tuning_on_scans_gains_on_the_shipped_weights(tmp_path, learned, name):
    np.savez(tmp_path / "a.npz", frames=picture_of(beating()))
    scans = unfoldr.simulate(tmp_path / "a.npz", tmp_path / "scans", coils=4, slices=6)
    fields = {"train.steps": 1, "train.rate": 1e-4, "data.pixels": 1024}
    assert learned(f"{name}-finetune", scans, tmp_path / "run", fields) > 1e-3
    tuned, shipped = (unfoldr.choose(model=model) for model in (tmp_path / "run", name))
    assert tuned.model != shipped.model
    assert score(tuned) == pytest.approx(score(shipped), abs=0.5)


def test_scans_without_a_time_axis_are_refused(refused, tmp_path):
    np.save(tmp_path / "scan.npy", beating())
    assert "time axis" in refused(
        "train", "cine-finetune", "--data", tmp_path / "scan.npy", "-o", tmp_path / "run"
    )


@pytest.mark.parametrize("name", ["cine", "streaming-refine"])
def test_the_shipped_weights_hold_the_built_in_recipe(name):
    assert unfoldr.load_model(name.removesuffix("-refine")).recipe == read_recipe(name)
