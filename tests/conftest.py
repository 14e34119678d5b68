import os
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from unfoldr.cli.main import main

torch.set_num_threads(1)  # The tests run in parallel, a process per core.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["UNFOLDR_PRECISION"] = "float32"  # Tolerances must not depend on the processor.
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of real scans, anatomy and video."""
    folder = Path(os.environ.get("UNFOLDR_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the real data: set UNFOLDR_DATA to its folder")
    return folder


@pytest.fixture
def little_data(monkeypatch):
    """Spare a short training run most of its validation and its drawn pictures."""
    monkeypatch.setattr("unfoldr.tasks.auto._VALIDATION_SCANS", 2)
    monkeypatch.setattr("unfoldr.tasks.dynamic._VALIDATION_SERIES", 1)
    monkeypatch.setattr("unfoldr.tasks.data.pictures._DRAWN_SHAPES", 10)


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def run(capsys):
    """Run the command in this process, and check that it succeeds."""

    def call(*arguments, ok=True):
        capsys.readouterr()
        outcome = Outcome(main([str(argument) for argument in arguments]), *capsys.readouterr())
        assert (outcome.code == 0) == ok, outcome.err
        return outcome

    return call


@pytest.fixture
def refused(run):
    """Run a command that must fail with a line or two, and return those."""

    def call(*arguments):
        outcome = run(*arguments, ok=False)
        assert 1 <= len(outcome.err.splitlines()) <= 2, outcome.err
        assert not outcome.out
        return outcome.err

    return call
