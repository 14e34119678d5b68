import pytest

from benchmarks.record import Record, timed_training
from tests.stored import material

FIELDS = {"sensing.block": [2, 2], "data.frames": 2, "train.steps": 4, "train.validate_every": 2}


def test_a_recorded_run_is_not_made_again_and_a_missing_one_needs_a_folder(tmp_path):
    path, data = tmp_path / "runs.jsonl", [material(tmp_path, "l1l1-rnn")]
    assert Record(path, None).result(FIELDS, pytest.fail) == {}
    made = Record(path, tmp_path).result(
        FIELDS, lambda folder: timed_training("l1l1-rnn", data, folder, FIELDS)
    )
    kept = Record(path, tmp_path).result(dict(reversed(FIELDS.items())), pytest.fail)
    assert [step for step, _ in kept["validations"]] == [2, 4]
    assert kept["training_loss"] == pytest.approx(made["training_loss"], rel=1e-4)
    assert Record(path, None).result(FIELDS | {"train.seed": 1}, pytest.fail) == {}
