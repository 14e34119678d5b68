import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import unfoldr
from tests.simulated import gain, head, sampled
from tests.stored import RUNS, material
from unfoldr.models.store import read_tensors, write_tensors
from unfoldr.mri.encoding import Fourier
from unfoldr.mri.maps import CoilMaps
from unfoldr.mri.problem import Problem

STORED = Path(__file__).parent / "version1"
DIGESTS = {
    "image-iterative": "20fa2715ffb5ebf6",
    "denoiser": "df4633b1214c04c2",
    "auto-finetune": "fe8130839ac1ec23",
    "l1l1-rnn": "5645d0bb2b8d1570",
    "cine": "831498b2f4f5a8f9",
}


@pytest.mark.parametrize("recipe", RUNS)
@pytest.mark.usefixtures("little_data")
def test_a_stored_run_opens_and_goes_on(tmp_path, recipe):
    run = shutil.copytree(STORED / recipe, tmp_path / "run")
    assert unfoldr.load_model(run).digest == DIGESTS[recipe]
    overrides = RUNS[recipe] | {"train.steps": 2}
    history = unfoldr.train(
        recipe, material(tmp_path, recipe), run, overrides=overrides, resume=True
    )
    assert [step for step, _ in history.validations] == [1, 2]


@pytest.mark.parametrize("model", ["video", "digits"])
def test_stored_measurements_give_the_frames_that_they_gave(model):
    wanted = np.load(STORED / f"{model}-recovered.npy")
    np.testing.assert_allclose(unfoldr.recover(STORED / f"{model}.npz"), wanted, atol=1e-3)


@pytest.mark.usefixtures("little_data")
def test_a_run_goes_on_after_the_shipped_model_that_it_started_from_has_changed(tmp_path):
    run = shutil.copytree(STORED / "auto-finetune", tmp_path / "run")
    tensors, facts = read_tensors(run / "checkpoint.safetensors", "checkpoint")
    facts["recipe"]["start"] = "auto"
    write_tensors(run / "checkpoint.safetensors", "checkpoint", tensors, facts)
    data = material(tmp_path, "auto-finetune")
    for steps in (2, 3):
        history = unfoldr.train(
            "auto-finetune", data, run, overrides={"train.steps": steps}, resume=True
        )
        assert len(history.losses) == steps


@pytest.mark.usefixtures("little_data")
def test_a_run_goes_on_from_the_names_that_release_0_6_stored(tmp_path):
    run = shutil.copytree(STORED / "auto-finetune", tmp_path / "run")
    tensors, facts = read_tensors(run / "checkpoint.safetensors", "checkpoint")
    facts["recipe"]["model"] |= {
        "recurrent": False,
        "constants": {"patience": 0.4, "coarse_rounds": 1},
    }
    write_tensors(run / "checkpoint.safetensors", "checkpoint", tensors, facts)
    data = material(tmp_path, "auto-finetune")
    unfoldr.train("auto-finetune", data, run, overrides={"train.steps": 2}, resume=True)
    model = read_tensors(run / "checkpoint.safetensors", "checkpoint")[1]["recipe"]["model"]
    assert (model["constants"]["steps_per_ratio"], model["constants"]["converged_rounds"]) == (
        0.4,
        2,
    )


@pytest.mark.usefixtures("little_data")
def test_later_steps_compete_with_a_model_that_was_validated_on_easier_data(tmp_path):
    histories, data = [], material(tmp_path, "denoiser")
    for name, bonus in (("same", 0), ("easier", 5)):
        run = shutil.copytree(STORED / "denoiser", tmp_path / name)
        tensors, facts = read_tensors(run / "checkpoint.safetensors", "checkpoint")
        facts["history"]["validations"][0][1] -= bonus
        write_tensors(run / "checkpoint.safetensors", "checkpoint", tensors, facts)
        histories.append(
            unfoldr.train("denoiser", data, run, overrides={"train.steps": 2}, resume=True)
        )
    np.testing.assert_allclose(histories[1].validations, histories[0].validations, atol=1e-6)


def test_a_stored_default_method_still_fills_gaps():
    method = unfoldr.choose(model=STORED / "auto-finetune")
    assert gain(method, head(), sampled(head())) > 3


def stirred_result(folder):
    """One step of training left the last layers all but zero, so they are stirred up first."""
    tensors, facts = read_tensors(STORED / "auto-finetune" / "model.safetensors", "model")
    rng = np.random.default_rng(0)
    for name, spread in (("denoiser.leave.weight", 0.3), ("dials", 0.05), ("guide.4.weight", 0.02)):
        tensors[name] += torch.from_numpy(rng.normal(0, spread, tensors[name].shape)).float()
    write_tensors(folder / "model.safetensors", "model", tensors, facts)
    return result_of(folder, rng)


def result_of(model, rng, stack=(), joint=None):
    maps, image = torch.from_numpy(rng.normal(size=(2, 1, 3, *stack, 12, 16, 2)) @ [1, 1j]).cfloat()
    sampler = Fourier(torch.from_numpy(rng.random((12, 16)) < 0.5))
    samples, maps = sampler.forward(maps[0] * image[0, 0] / 4), CoilMaps.spanning(maps)
    problem = Problem(samples, sampler, maps, torch.tensor(0.01), 0.5, joint=joint)
    return unfoldr.load_model(model).network(problem)[0].detach().numpy()


def test_a_stored_default_method_computes_what_release_0_6_did(tmp_path):
    wanted = np.load(STORED / "auto-finetune-stirred.npy")
    np.testing.assert_allclose(stirred_result(tmp_path), wanted, atol=1e-4)


@pytest.mark.parametrize("joint", ["contrasts", "neighbours"])
def test_a_stored_joint_prior_computes_what_release_0_7_did(joint):
    found = result_of(STORED / "joint" / "model.safetensors", np.random.default_rng(0), [3], joint)
    np.testing.assert_allclose(found, np.load(STORED / "joint" / f"{joint}.npy"), atol=1e-3)


def test_stored_spokes_give_their_picture():
    y, x = np.ogrid[-8:8, -8:8]
    blob = np.exp(-((y - 2) ** 2 / 12 + (x + 1) ** 2 / 5))
    picture = unfoldr.reconstruct(STORED / "spokes.h5", method="sense").pixels
    np.testing.assert_allclose(picture, blob, atol=0.03)
