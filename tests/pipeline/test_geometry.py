import json

import numpy as np
import pytest
from PIL import Image

from tests.tiny import SMALL, full_scan, network, undersampled
from unfoldr.models.recipes import read_recipe
from unfoldr.models.store import write_tensors


@pytest.fixture
def model(tmp_path):
    recipe = read_recipe("image-bootstrap", SMALL | {"model.coils": (4, 4)})
    facts = {"recipe": recipe.model_dump(mode="json")}
    path = tmp_path / "model.safetensors"
    write_tensors(path, "model", network("image-bootstrap").state_dict(), facts)
    return path


def test_it_writes_pictures_and_a_summary(run, model, tmp_path):
    np.save(tmp_path / "scan.npy", undersampled(full_scan(4, (33, 21))).samples.mT.numpy())
    run("geometry", model, tmp_path / "scan.npy", "-o", tmp_path / "out", "--pixel", 20, 30)
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["frozen_error"] < 1e-10
    assert max(summary["frame_error"].values()) < 1e-10
    counts = summary["regions_by_scheme"]
    assert summary["regions"] == counts["bootstrap"]["line"] > counts["standard"]["line"] > 100
    for name in ("basis", "features", "frames", "regions"):
        with Image.open(tmp_path / "out" / f"{name}.png") as picture:
            assert np.asarray(picture).std() > 10


@pytest.mark.parametrize(
    ("coils", "options", "cause"),
    [
        (6, [], "trained for 4 coils, and this scan has 6"),
        (4, ["--pixel", 32, 0], "outside the 32×24 image"),
        (4, ["--slice", 1], "no slice 1"),
    ],
)
def test_mistakes_are_refused(refused, model, tmp_path, coils, options, cause):
    np.save(tmp_path / "scan.npy", full_scan(coils).numpy())
    assert cause in refused(
        "geometry", model, tmp_path / "scan.npy", "-o", tmp_path / "out", *options
    )
    assert not (tmp_path / "out").exists()
