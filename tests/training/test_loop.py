import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from unfoldr.errors import UnfoldrError
from unfoldr.models.settings import TrainSettings
from unfoldr.models.store import MODEL_FILE, read_tensors
from unfoldr.training import loop
from unfoldr.training.loop import fit
from unfoldr.training.optimisers import Muon
from unfoldr.training.run import CHECKPOINT_FILE, HISTORY_FILE, Run
from unfoldr.training.task import Task


@pytest.fixture(autouse=True)
def no_timed_checkpoints(monkeypatch):
    monkeypatch.setattr(loop, "_LEAST_SECONDS_BETWEEN_CHECKPOINTS", float("inf"))


class Copying(Task):
    """Has dropout and batch norm, so that resuming must restore more than the weights."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layers = nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16), nn.Dropout(0.1), nn.Conv2d(16, 16, 1)
        self.model = nn.Sequential(*layers)

    def forward(self, inputs, targets):
        return (self.model(inputs) - targets).square().mean()


class Noise:
    def __init__(self, mishap=None, at=None, held_out_gain=1.0):
        self.mishap, self.at, self.held_out_gain = mishap, at, held_out_gain

    def batch(self, index, rng):
        inputs = torch.from_numpy(rng.standard_normal((4, 16, 3, 3), np.float32))
        inputs += 0.1 * torch.randn(inputs.shape)
        if index == self.at and self.mishap == "nan":
            inputs[0] = torch.nan
        elif index == self.at:
            raise self.mishap
        return inputs, inputs

    def validation(self):
        inputs = torch.randn(4, 16, 3, 3, generator=torch.Generator().manual_seed(1))
        return [(inputs, self.held_out_gain * inputs)]


def train(folder, data=None, workers=0, adjusted=(), trained=False, **fields):
    settings = TrainSettings(**{"steps": 12, "validate_every": 4, "rate": 0.02} | fields)
    run = Run(folder, {"family": "denoiser", "train": settings.model_dump()}, frozenset(adjusted))
    task = Copying()
    return task, fit(task, data or Noise(), settings, run, workers, trained=trained)


def test_a_run_with_no_model_yet_cannot_end_where_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_LEAST_SECONDS_BETWEEN_CHECKPOINTS", 0.0)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, Noise(KeyboardInterrupt, 1))
    with pytest.raises(UnfoldrError, match="no model yet"):
        train(tmp_path, adjusted=["train.steps"], steps=1)


def same_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
@pytest.mark.parametrize("stop", [1, 4, 10])
def test_resuming_ends_with_the_weights_of_an_unbroken_run(tmp_path, optimiser, stop):
    fields = {"optimiser": optimiser, "batch_norm_until": 0.5}
    whole, history = train(tmp_path / "whole", **fields)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", Noise(KeyboardInterrupt(), stop), **fields)
    resumed, again = train(tmp_path / "broken", **fields)
    assert same_weights(whole, resumed)
    assert (again.losses, again.validations) == (history.losses, history.validations)
    models = [(tmp_path / name / MODEL_FILE).read_bytes() for name in ("whole", "broken")]
    assert models[0] == models[1]


def test_checkpoints_come_between_validations_too(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_LEAST_SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", Noise(KeyboardInterrupt(), 1))
    assert len(Run(tmp_path / "broken", {}).history().losses) == 1
    assert same_weights(train(tmp_path / "broken")[0], train(tmp_path / "whole")[0])


def test_a_kill_between_checkpoint_and_model_loses_nothing(tmp_path):
    train(tmp_path)
    model = (tmp_path / MODEL_FILE).read_bytes()
    (tmp_path / MODEL_FILE).unlink()
    train(tmp_path)
    assert (tmp_path / MODEL_FILE).read_bytes() == model


def test_the_best_model_is_kept_not_the_last(tmp_path):
    _, history = train(tmp_path, Noise(held_out_gain=-1.0))
    assert history.losses[-1] < history.losses[0]
    assert history.validations[0][1] < history.validations[-1][1]
    assert read_tensors(tmp_path / MODEL_FILE, "model")[1]["step"] == 4
    assert json.loads((tmp_path / HISTORY_FILE).read_text())["losses"] == history.losses


@pytest.mark.parametrize(("held_out_gain", "best"), [(-1.0, 0), (1.0, 12)])
def test_a_trained_start_competes_for_best_also_across_a_stop(tmp_path, held_out_gain, best):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, Noise(KeyboardInterrupt(), 1, held_out_gain), trained=True)
    task, history = train(tmp_path, Noise(held_out_gain=held_out_gain), trained=True)
    assert [step for step, _ in history.validations] == [0, 4, 8, 12]
    assert same_weights(task, train(tmp_path / "plain")[0])
    tensors, facts = read_tensors(tmp_path / MODEL_FILE, "model")
    assert facts["step"] == best
    assert tensors["0.weight"].equal((task if best else Copying()).model[0].weight)


def test_a_nan_loss_stops_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(UnfoldrError, match=r"loss became NaN at step 7.*checkpoint is kept"):
        train(tmp_path, Noise("nan", 6))
    tensors, facts = read_tensors(tmp_path / CHECKPOINT_FILE, "checkpoint")
    assert len(facts["history"]["losses"]) == 4
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_a_nan_before_any_checkpoint_leaves_nothing(tmp_path):
    with pytest.raises(UnfoldrError, match=r"NaN at step 1, so training stopped\."):
        train(tmp_path / "run", Noise("nan", 0))
    assert not list(tmp_path.iterdir())


def test_resuming_refuses_settings_that_changed_unasked(tmp_path):
    train(tmp_path)
    with pytest.raises(UnfoldrError, match=r"train\.steps was 12, not 16"):
        train(tmp_path, steps=16)
    assert len(train(tmp_path, steps=16, adjusted=["train.steps"])[1].losses) == 16


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_change_nothing(tmp_path):
    assert same_weights(train(tmp_path / "a")[0], train(tmp_path / "b", workers=2)[0])


def test_an_error_in_a_worker_keeps_its_message(tmp_path):
    with pytest.raises(UnfoldrError) as caught:
        train(tmp_path, Noise(UnfoldrError("Bad slice.", "Mend it."), 2), workers=1)
    assert str(caught.value) == "Bad slice.\nMend it."


def test_batch_norm_freezes_on_time(tmp_path):
    task, _ = train(tmp_path, batch_norm_until=0.25)
    assert task.model[1].num_batches_tracked == 3


def test_mixed_precision_follows_float32_with_float32_weights(tmp_path):
    _, exact = train(tmp_path / "a")
    task, mixed = train(tmp_path / "b", precision="bfloat16")
    assert mixed.losses != exact.losses
    assert mixed.losses == pytest.approx(exact.losses, rel=0.05)
    assert {parameter.dtype for parameter in task.parameters()} == {torch.float32}


def test_muon_steps_equally_far_in_every_direction():
    weight = nn.Parameter(torch.zeros(16, 4, 3, 3))
    gradient = torch.randn(16, 36, generator=torch.Generator().manual_seed(0))
    weight.grad = (gradient * torch.logspace(0, -1, 16)[:, None]).reshape(weight.shape)
    Muon([weight], lr=1.0, weight_decay=0.0).step()
    values = torch.linalg.svdvals(weight.detach().flatten(1)) / (0.2 * 36**0.5)
    assert 0.6 < values.min() <= values.max() < 1.25
    assert (weight * weight.grad).sum() < 0


def test_halving_follows_the_paper():
    settings = TrainSettings(steps=125, schedule="halving", halvings=4, rate=1e-3, least_rate=1e-4)
    rates = [settings.rate_at(step) for step in (0, 24, 25, 50, 75, 100, 124)]
    assert rates == pytest.approx([1e-3, 1e-3, 5e-4, 2.5e-4, 1.25e-4, 1e-4, 1e-4])


@given(st.integers(1, 3000), st.sampled_from(["linear", "halving", "constant"]))
def test_every_step_has_a_rate_above_zero_and_within_the_peak(steps, schedule):
    settings = TrainSettings(steps=steps, schedule=schedule)
    assert all(0 < settings.rate_at(step) <= settings.rate for step in range(steps))
