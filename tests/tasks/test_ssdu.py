from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import unfoldr
from tests.simulated import head, picture_of, sampled
from unfoldr import KSpace, MaskSpec, Shots, UnfoldrError
from unfoldr.core.fourier import resize
from unfoldr.core.metrics import psnr
from unfoldr.models.auto import build_admm
from unfoldr.models.recipes import read_recipe
from unfoldr.mri.noncartesian.retrospective import resampled_by
from unfoldr.tasks.auto import _unpacked
from unfoldr.tasks.data import ssdu
from unfoldr.tasks.data.practice import Exercise
from unfoldr.tasks.data.slices import StoredSlice
from unfoldr.tasks.data.ssdu import Prediction, Predictions
from unfoldr.tasks.job import make_job

FULL = head(4)
UNTRAINED = {"start": None, "model.widths": [8, 16], "model.rounds": 3, "model.steps": 3}
STORED = StoredSlice(Path("scan"), 0, 4, "ann", None)
SCANS = {
    "lines": lambda: sampled(FULL),
    "columns": lambda: sampled(FULL).transposed(),
    "asymmetric echo": lambda: sampled(FULL * (torch.arange(64) >= 12)),
    "grid": lambda: sampled(FULL, "grid", "2x2"),
    "points": lambda: sampled(FULL, "poisson", 4),
    "reference": lambda: replace(sampled(FULL, acs=0), reference=resize(FULL, (16, 16))),
    "spokes": lambda: resampled_by(MaskSpec("golden", 3), KSpace.of(FULL)),
}


def job_on(path, **fields):
    return make_job(read_recipe("auto-finetune", UNTRAINED | fields), [path])


def spoilt(scan, mask):
    return replace(scan, samples=torch.where(mask, -3 * scan.samples, scan.samples))


def changed(first, second):
    first, second = (each._asdict() | each.given._asdict() for each in (first, second))
    return [name for name in first if name != "given" and not first[name].equal(second[name])]


@pytest.mark.parametrize("kind", SCANS)
def test_validation_samples_reach_nothing_but_the_validation_loss(kind):
    scan = SCANS[kind]()
    made = []
    for plane in (scan, spoilt(scan, ssdu._hidden(scan))):
        predictions, rng = Predictions(frozenset([STORED]), 2048), np.random.default_rng(0)
        steps = [predictions.training(STORED, plane, rng) for _ in range(3)]
        made.append([predictions.validation(STORED, plane), *steps])
    assert list(map(changed, *made)) == [["hidden_samples"], [], [], []]
    for step in steps:
        assert step.given.start[0].numel() <= 2500
        given, hidden = map(step.given.sampler, (step.given.pattern, step.hidden_pattern))
        assert 0 < step.hidden_samples.numel() < step.given.samples.numel() / 4
        if kind == "spokes":
            assert (torch.cdist(hidden.nufft.points, given.nufft.points) > 0.05).all(1).any()
        else:
            assert not (given.coverage & hidden.coverage).any()
            assert hidden.forward(step.given.start).norm() < 1e-3 * step.hidden_samples.norm()


def test_one_slice_keeps_its_validation_lines_from_every_step_and_is_calibrated_once(
    tmp_path, monkeypatch
):
    scan, calls, calibrate = sampled(FULL), [], ssdu.calibrate
    monkeypatch.setattr(ssdu, "calibrate", lambda plane: calls.append(1) or calibrate(plane))
    made = []
    for name, plane in (("a.npy", scan), ("b.npy", spoilt(scan, ssdu._hidden(scan)))):
        np.save(tmp_path / name, plane.samples)
        data = job_on(tmp_path / name).data
        steps = (data.batch(at, np.random.default_rng(at)) for at in range(20))
        made.append([each for batch in (*data.validation(), *steps) for each in _unpacked(batch)])
    assert list(map(changed, *made)) == [["hidden_samples"]] + [[]] * 20
    assert len({step.hidden_pattern.numpy().tobytes() for step in made[0]}) > 5
    assert len(calls) == 4  # For the steps and for validation, of each file.


@pytest.mark.parametrize("kind", ["lines", "spokes"])
def test_one_undersampled_slice_teaches_a_better_picture(tmp_path, kind):
    scan, folder = SCANS[kind](), tmp_path / "scans"
    folder.mkdir()
    np.save(folder / "scan.npy", scan.samples)
    fields = UNTRAINED | {"train.steps": 5, "train.optimiser": "adam", "train.rate": 1e-2}
    fields |= {"model.constants.slack": 2.0}  # It starts with too little trust in the samples.
    if isinstance(scan, Shots):
        np.save(folder / "path.npy", scan.trajectory)
        fields |= {"data.trajectory": str(folder / "path.npy"), "data.matrix": 64}
    unfoldr.train("auto-finetune", folder, tmp_path / "run", overrides=fields)
    tuned = unfoldr.load_model(tmp_path / "run")
    untrained = replace(tuned, network=build_admm(tuned.recipe))
    before, after = (score(model, scan) for model in (untrained, tuned))
    assert after > before + 0.3


def score(model, scan):
    return psnr(
        picture_of(FULL * scan.missing if isinstance(scan, Shots) else FULL),
        unfoldr.choose(model=model)(scan).magnitude(),
    )


def test_a_folder_may_mix_scans_with_and_without_answers(tmp_path):
    for at in range(4):
        np.save(tmp_path / f"{at}.npy", sampled(FULL).samples if at % 2 else FULL)
    job = job_on(tmp_path, **{"train.batch": 6, "data.pixels": 1024})
    batch = job.data.batch(0, np.random.default_rng(0))
    assert {type(each) for each in _unpacked(batch)} == {Exercise, Prediction}
    assert job.task(*batch).isfinite()


@pytest.mark.parametrize(
    ("rows", "words"),
    [(range(0, 64, 3), "neither a calibration region"), ([1, *range(22, 43)], "too few lines")],
)
def test_a_scan_that_cannot_teach_is_refused(tmp_path, rows, words):
    np.save(tmp_path / "scan.npy", FULL.numpy() * np.isin(np.arange(64), rows)[:, None])
    with pytest.raises(UnfoldrError, match=f"scan.npy: .*{words}"):
        unfoldr.train("auto-finetune", tmp_path / "scan.npy", tmp_path / "run", overrides=UNTRAINED)
