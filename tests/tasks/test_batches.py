import contextlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import unfoldr
from tests.simulated import head, sampled
from unfoldr.models.settings import TrainSettings
from unfoldr.mri.calibration import calibrate
from unfoldr.mri.data.layout import lacks_acs
from unfoldr.mri.stack import RATE_PER_COIL, calibrate_stack
from unfoldr.tasks.auto import Unfolding, _joined, _packed, _unpacked
from unfoldr.tasks.data.batch import Masks, Problems
from unfoldr.tasks.data.practice import Exercise
from unfoldr.tasks.data.protocols import undersampled
from unfoldr.training.replay import Replay


@pytest.fixture(scope="module")
def network():
    return unfoldr.load_model("auto").network.train()


def exercise(full):
    return Exercise.of([sampled(full)], full[None], 0 * full[None]).joinable()


@given(st.integers(2, 9), st.integers(2, 9), st.booleans())
def test_masks_keep_what_numpy_keeps(height, width, columns):
    rng = np.random.default_rng([height, width])
    masks = np.broadcast_to(
        rng.random((2, 1 if columns else height, width)) < 0.5, (2, height, width)
    )
    images = rng.standard_normal((3, 2, height, width, 2), np.float32).view(np.complex64)[..., 0]
    wanted = np.fft.ifft2(np.fft.fft2(images) * np.fft.ifftshift(masks, (1, 2)))
    found = Masks(torch.tensor(masks), columns).normal(torch.from_numpy(images))
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@torch.no_grad()
def test_a_batch_gives_each_example_what_it_gets_alone(network):
    fulls = [head(4, (32, 160), 0.01).mT, head(4, (32, 160), 0.01).mT.flip(2)]
    problems = [(each := calibrate(sampled(full))).problem(each.scan) for full in fulls]
    (batch,) = _unpacked(_joined(map(exercise, fulls), True))
    schedule = network.schedule(problems[0])
    together = network(batch.given.problem(), schedule)[0]
    assert batch.given.problem().narrow
    for at, problem in enumerate(problems):
        alone = network(problem, schedule)[0]
        assert (together[:, at, 0] - alone).norm() < 2e-3 * alone.norm()


@pytest.mark.parametrize("joint", ["contrasts", "neighbours"])
def test_a_step_stays_on_its_device_and_never_waits_for_it(monkeypatch, joint):
    """A meta tensor has no values to read, and mixes with no other device."""
    scans = [sampled(head(4, (32, 32)), acs=12)] * 2
    problems = Problems.of(calibrate_stack(scans, joint).problem())
    moved = Problems(problems.choices, *(each.to("meta") for each in problems[1:]))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    network = unfoldr.load_model("auto").network.train().to("meta")
    network.steps = 1
    assert network(moved.problem(), [[0.1, 1.0]] * 9)[0].shape == moved.images.shape


def test_replay_gives_the_gradient_of_the_examples_that_it_holds(network):
    first, second = (exercise(head(4, (32, 32)).roll(by, 2)) for by in (0, 1))
    gradients, replaying = [], Unfolding(network, 2 * 32 * 32)
    replaying(*_packed(first))
    for task, batch in (
        (replaying, _packed(second)),
        (Unfolding(network), _joined([second, first], True)),
    ):
        gradients.append(torch.autograd.grad(3 * task(*batch), network.log_factors)[0])
    torch.testing.assert_close(*gradients, atol=0.02 * float(gradients[1].abs().max()), rtol=0)


def test_replay_keeps_the_newest_of_each_kind_and_repeats_too_few():
    recent = Replay(0)
    for kind, values in (("a", [1, 2]), ("b", [7]), ("a", [3, 4])):
        recent.add(kind, [torch.tensor(values)], 3)
    assert [recent.newest(kind)[0].tolist() for kind in "ab"] == [[3, 4, 1], [7, 7, 7]]


@pytest.mark.usefixtures("little_data")
def test_a_run_ends_with_its_minutes_and_the_rate_falls_towards_them(tmp_path):
    settings = TrainSettings(steps=10**6, minutes=2, rate=1)
    assert [settings.rate_at(500, seconds) for seconds in (0, 84, 120)] == pytest.approx(
        [1, 0.5, 0]
    )
    np.save(tmp_path / "scan.npy", head(4, (48, 48)))
    fields = {"train.minutes": 1e-9, "model.prior": "joint", "model.widths": [8], "start": None}
    fields |= {"model.rounds": 2, "data.pixels": 1024}
    history = unfoldr.train(
        "auto-finetune", tmp_path / "scan.npy", tmp_path / "run", overrides=fields
    )
    assert (len(history.losses), [step for step, _ in history.validations]) == (1, [1])


def test_echoes_without_centre_lines_are_drawn_only_at_rates_that_calibration_takes():
    fulls, bare = torch.ones(3, 4, 48, 48, dtype=torch.complex64), []
    for seed in range(150):
        scans = undersampled(
            fulls, 0 * fulls[0], seed % 2, np.random.default_rng(seed), "contrasts"
        )
        bare += [scan.acceleration for scan in scans if lacks_acs(scan)]
    assert 0 < max(bare) <= RATE_PER_COIL * 4
