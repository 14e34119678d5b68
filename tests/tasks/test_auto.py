import json

import numpy as np
import pytest
import torch

import unfoldr
from tests.simulated import gain, head, sampled
from unfoldr.mri.simulation.phantom import head_phantom
from unfoldr.tasks.data.pictures import load_images

TINY = {"model.widths": [8, 16]}

pytestmark = pytest.mark.usefixtures("little_data")


@pytest.fixture
def pictures(tmp_path):
    for seed, name in enumerate(["ann/a", "ann/b", "bob/a", "patient19/a"]):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "in" / name, head_phantom(96 + seed, np.random.default_rng(seed)))
    return tmp_path / "in"


def test_excluded_files_are_not_read_and_validation_has_its_own_subject(pictures):
    parts = load_images([pictures], ["patient19"])
    sizes = [
        {
            folder.name: [stack.shape[1] for stack in found]
            for folder, found in part.kinds["anatomy"].items()
        }
        for part in parts
    ]
    assert sizes == [{"bob": [98]}, {"ann": [96, 97]}]


def test_both_stages_train_and_give_a_method(pictures, tmp_path, learned):
    first = TINY | {"train.steps": 300, "data.patch": 16, "train.validate_every": 150}
    first |= {"train.optimiser": "adam", "train.rate": 1e-2, "train.batch": 4}
    history = unfoldr.train("denoiser", pictures, tmp_path / "first", overrides=first)
    assert history.validations[-1][1] < -0.1  # Leaving the noise in scores 0.02.
    second = TINY | {"model.rounds": 3, "model.steps": 3, "start": str(tmp_path / "first")}
    second |= {"train.steps": 8, "train.rate": 5e-3, "data.pixels": 1024}
    assert learned("auto", pictures, tmp_path / "second", second) > 0.1
    assert gain(unfoldr.choose(model=tmp_path / "second"), head(), sampled(head())) > 3


def test_fine_tuning_gains_on_the_shipped_weights_and_says_so(tmp_path, learned, capsys):
    np.save(tmp_path / "scan.npy", torch.stack([head(), head().flip(1)]))
    fields = {"train.steps": 3, "data.pixels": 1024}
    with unfoldr.progress.shown():
        fall = learned("auto-finetune", tmp_path / "scan.npy", tmp_path / "mine", fields)
    assert fall > 0.005
    assert f"at step 3, a gain of {fall:.2g}" in capsys.readouterr().err
    shipped, tuned = (
        gain(unfoldr.choose(model=name), head(), sampled(head()))
        for name in ("auto", tmp_path / "mine")
    )
    assert tuned == pytest.approx(shipped, abs=0.5)


def test_fine_tuning_at_a_bad_rate_keeps_the_start_and_says_so(run, tmp_path):
    np.save(tmp_path / "scan.npy", torch.stack([head(), head().flip(1)]))
    arguments = ["train", "auto-finetune", "--data", tmp_path / "scan.npy", "-o", tmp_path / "mine"]
    arguments += ["--steps", 1, "--set", "train.rate=0.01", "--set", "data.pixels=1024"]
    for more in (["--tensorboard"], ["--resume"]):
        printed = run(*arguments, *more).err
        assert "Nothing was gained" in printed
        assert "Use the model" not in printed
        assert unfoldr.load_model(tmp_path / "mine").digest == unfoldr.load_model("auto").digest
    history = json.loads((tmp_path / "mine/history.json").read_text())
    assert [step for step, _ in history["validations"]] == [0, 1]
    printed = run(*arguments, "--overwrite", "--set", f"start={tmp_path / 'mine'}", ok=False).err
    assert "also an input" in printed


def test_the_shipped_weights_hold_the_built_in_recipe():
    from unfoldr.models.recipes import read_recipe

    assert unfoldr.load_model("denoiser").recipe == read_recipe("denoiser-large")
    inherited = {f"model.{name}": value for name, value in read_recipe("denoiser").model}
    assert unfoldr.load_model("auto").recipe == read_recipe("auto-refine", inherited)
    assert unfoldr.load_model("merger").recipe == read_recipe("merger")


def test_the_merger_learns_which_estimate_to_trust(pictures, tmp_path, learned):
    fields = {"network": "auto", "data.scans": 3, "data.side": 64, "train.steps": 40}
    assert learned("merger", pictures, tmp_path / "run", fields) > 0.02


def test_a_start_of_another_kind_is_refused(refused, pictures, tmp_path):
    options = ("--data", pictures, "-o", tmp_path / "run", "--set", "start=digits")
    assert "family sequence" in refused("train", "auto", *options)
