"""The manual's tutorial prints what it says, and its Python examples run."""

import re
import shlex
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import unfoldr
from tests.simulated import head, picture_of
from unfoldr.core.fourier import fft, ifft
from unfoldr.core.metrics import psnr

DOCS = Path(__file__).parents[1] / "docs"
NUMBER = re.compile(r"\d+\.\d+")


def blocks(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def defined_by(page):
    names = {}
    for code in blocks(page, "python"):
        exec(code, names)
    return names


def words_and_numbers(text):
    text = re.sub(r"(?m)[\d. ]+(\|[^|]+\|)$", r"\1", text)  # A table's seconds, before its rate.
    return NUMBER.sub("#", text).split(), [float(each) for each in NUMBER.findall(text)]


@pytest.fixture(autouse=True)
def empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_the_tutorial_prints_what_it_shows(run):
    defined_by("tutorial.md")
    steps = "".join(blocks("tutorial.md", "console")).split("$ unfoldr ")[1:]
    assert len(steps) == 4
    for step in steps:
        command, shown = step.split("\n", 1)
        outcome = run(*shlex.split(command))
        words, numbers = words_and_numbers(outcome.out + outcome.err)
        assert words == words_and_numbers(shown)[0]
        assert numbers == pytest.approx(words_and_numbers(shown)[1], rel=0.005, abs=1e-4)


def test_the_toolbox_recovers_a_head():
    np.save("full.npy", samples := head(8, (48, 48)))
    names = defined_by("toolbox.md")
    for image in (names["result"].magnitude(), names["clean"].abs(), names["image"].abs()):
        assert psnr(picture_of(samples), image) > 25


def test_the_architectures_effect_reader_and_prior_work():
    names, samples = defined_by("architecture.md"), head(4, (32, 32))
    moved = unfoldr.KSpace.of(fft(ifft(samples).roll(3, -1)))
    moved = replace(moved, reference=samples, effects=(names["Shifted"],))
    assert psnr(picture_of(samples), unfoldr.choose("sense")(moved).magnitude()) > 30

    Path("scan.mine").write_bytes(b"MINE" + bytes(np.int32(samples.shape)) + bytes(samples.numpy()))
    with ExitStack() as resources:
        assert torch.equal(
            names["read_mine"](Path("scan.mine"), None, resources)[0].samples, samples
        )

    assert names["Small"]([4]).averaged(samples, torch.tensor(0.1)).shape == samples.shape
