import json
import shutil

import h5py
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unfoldr
from tests.tiny import SMALL, full_scan, options, undersampled, write_scans


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return write_scans(tmp_path_factory.mktemp("scans"), (4, (32, 16), 2), (4, (32, 16), 2))


def command(scans, folder, *more):
    return "train", "image-standard", "--data", scans, "-o", folder, *options(), *more


def test_a_run_has_a_model_a_curve_and_scalars_and_can_go_further(run, refused, scans, tmp_path):
    outcome = run(*command(scans, tmp_path, "--steps", 3, "--tensorboard"))
    assert "validation loss" in outcome.err
    assert not outcome.out
    with Image.open(tmp_path / "loss.png") as curve:
        assert len(curve.getcolors(10**6)) > 20
    assert "--resume" in refused(*command(scans, tmp_path, "--steps", 3))
    assert "train.seed was 0, not 1" in refused(
        *command(scans, tmp_path, "--steps", 3, "--seed", 1, "--resume")
    )
    run(*command(scans, tmp_path, "--steps", 5, "--tensorboard", "--resume"))
    history = json.loads((tmp_path / "history.json").read_text())
    log = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.value for event in log.Scalars("loss/training")] == pytest.approx(
        history["losses"]
    )
    assert [event.step for event in log.Scalars("loss/validation")] == [3, 5]

    (tmp_path / "checkpoint.safetensors").unlink()
    assert "already holds a model" in refused(*command(scans, tmp_path, "--resume"))


def test_a_run_resumes_on_its_data_wherever_that_is_and_on_no_other(run, refused, scans, tmp_path):
    run(*command(scans, tmp_path / "run", "--steps", 1))
    moved = shutil.copytree(scans, tmp_path / "moved")
    Image.new("L", (8, 8)).save(moved / "preview.png")
    run(*command(moved, tmp_path / "run", "--steps", 2, "--resume"))
    before = (tmp_path / "run/checkpoint.safetensors").read_bytes()
    with h5py.File(moved / "scan1.h5", "r+") as file:
        file["kspace"][1, 0, 3, 3] = 1
    for other in (moved, scans / "scan0.h5"):
        assert "other data" in refused(*command(other, tmp_path / "run", "--steps", 2, "--resume"))
    assert (tmp_path / "run/checkpoint.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("recipe", "fields"),
    [("denoiser", {"model.widths": [2], "data.patch": 16}), ("lista", {"sensing.block": [2, 2]})],
)
@pytest.mark.usefixtures("little_data")
def test_other_pictures_and_clips_are_refused_too(tmp_path, recipe, fields):
    def train(seed):
        np.save(tmp_path / "a.npy", np.random.default_rng(seed).random((12, 16, 16)))
        overrides = fields | {"train.steps": 1, "train.batch": 1}
        unfoldr.train(recipe, tmp_path, tmp_path / "run", overrides=overrides, resume=True)

    train(0)
    train(0)  # The run's own files are no data.
    with pytest.raises(unfoldr.UnfoldrError, match="other data"):
        train(1)


@pytest.mark.parametrize("name", ["history.json", "loss.png", "checkpoint.safetensors"])
def test_other_files_in_the_folder_are_replaced_only_if_asked(run, refused, scans, tmp_path, name):
    (tmp_path / name).write_text('{"losses": []}')
    assert "--overwrite" in refused(*command(scans, tmp_path, "--steps", 1))
    assert [file.read_text() for file in tmp_path.iterdir()] == ['{"losses": []}']
    run(*command(scans, tmp_path, "--steps", 1, "--overwrite"))
    assert len(json.loads((tmp_path / "history.json").read_text())["losses"]) == 1


def test_mixed_coil_counts_and_widths_train_and_evaluate(run, refused, tmp_path):
    scans = write_scans(tmp_path / "scans", (4, (32, 16), 1), (16, (36, 16), 1), (20, (32, 16), 1))
    run(*command(scans, tmp_path / "run", "--steps", 2, "--set", "train.batch=2"))
    outcome = run("eval", scans, "--model", tmp_path / "run", "--acs", 8, "--json")
    assert all(f"scan{number}" in outcome.out for number in range(3))
    np.save(tmp_path / "two.npy", undersampled(full_scan(2)).samples.numpy())
    message = refused(
        "recon", tmp_path / "two.npy", "-o", tmp_path / "o.npy", "--model", tmp_path / "run"
    )
    assert "trained for 4 to 20 coils, and this scan has 2" in message


def test_empty_slices_are_passed_over(tmp_path):
    np.save(
        tmp_path / "scan.npy", np.stack([full_scan(seed=n).numpy() * (n % 2) for n in range(12)])
    )
    history = unfoldr.train(
        "image-standard",
        tmp_path / "scan.npy",
        tmp_path / "run",
        overrides=SMALL | {"train.steps": 10},
    )
    assert min(history.losses) > 0.5


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (undersampled(full_scan()).samples.numpy(), "undersampled"),
        (np.zeros((4, 32, 24), np.complex64), "only zeros"),
        (np.full((2, 4, 32, 24), np.nan, np.complex64), "slice"),
        (full_scan(4, (8, 8)).numpy(), "whole budget"),
    ],
)
def test_unusable_data_is_refused_by_name(run, tmp_path, samples, cause):
    np.save(tmp_path / "bad.npy", samples)
    *_, line, _ = run(*command(tmp_path / "bad.npy", tmp_path / "run"), ok=False).err.splitlines()
    assert "bad.npy" in line
    assert cause in line
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--steps", 0], "train.steps"),
        (["--devices", 0], "--devices is 0"),
        (["--workers", -1], "--workers is -1"),
        (["--set", "model.depth=3"], "model.depth: there is no such field"),
        (["--set", "model.width=4096"], "more than 2048 features"),
        (["--set", "rate"], "has no value"),
        (["--data", "absent"], "does not exist"),
    ],
)
def test_mistakes_are_refused(refused, scans, tmp_path, more, cause):
    assert cause in refused(*command(scans, tmp_path / "run", *more))
    assert not list(tmp_path.iterdir())


def test_an_output_that_is_a_file_is_refused_before_training(refused, scans):
    assert "is a file" in refused(*command(scans, scans / "scan0.h5"))
    assert h5py.is_hdf5(scans / "scan0.h5")
