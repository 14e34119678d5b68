"""The scripts in examples/, run as a user would run them."""

import csv
import re
import runpy
import shutil
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch

from tests.simulated import head, picture_of, sampled
from unfoldr.core.metrics import psnr
from unfoldr.io.sequences.video import read_frames, write_video
from unfoldr.sequence.synthetic import moving_scene

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    """Run a script in a folder with scans, and return the first score of each printed row."""
    monkeypatch.chdir(tmp_path)
    for name, samples in (("training", head().flip(1)), ("test", head())):
        Path(name).mkdir()
        np.save(f"{name}/scan.npy", samples)

    def call(command):
        script, *arguments = command.split()
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        rows = re.findall(r"^\| (\S+) +\| +([\d.]+) ", capsys.readouterr().out, re.MULTILINE)
        return {name: float(score) for name, score in rows}

    return call


def test_reconstruct(example):
    np.save("fast.npy", sampled(head()).samples)
    example("reconstruct.py fast.npy picture.nii.gz")
    picture = torch.from_numpy(nibabel.load("picture.nii.gz").get_fdata()[..., 0].T)
    assert psnr(picture_of(head()), picture) > 35


def test_off_resonance(example):
    example("off_resonance.py test/scan.npy picture.npy")
    assert psnr(picture_of(head()), torch.from_numpy(np.load("picture.npy"))) > 30


def test_compare(example):
    scores = example("compare.py test page.html")
    assert max(scores, key=scores.get) == "auto"
    assert "l1-wavelet" in Path("page.html").read_text()


@pytest.mark.skipif(not shutil.which("bart"), reason="needs BART")
def test_own_method(example):
    np.save("test/scan.npy", head(4, (48, 48)))
    example("own_method.py test results")
    with Path("results/scores.csv").open() as file:
        scores = {(row["method"], row["mask"]): float(row["psnr"]) for row in csv.DictReader(file)}
    assert len(scores) == 9
    for method in ("auto", "pocs_sense", "bart"):
        assert scores[method, "line 2"] > scores[method, "line 4"] > 25
    assert "PSNR against rate" in Path("results/scores.html").read_text()


@pytest.mark.parametrize(("script", "steps"), [("train.py", 25), ("own_backbone.py", 60)])
def test_training(example, script, steps):
    scores = example(f"{script} training test run {steps}")
    assert scores["run"] > scores["zero-filled"]


def test_compress_video(example):
    clip = (255 * moving_scene(10, 48, 64)).byte().numpy()
    write_video(Path("clip.mkv"), clip)
    example("compress_video.py clip.mkv clip.npz recovered.mkv")
    recovered = torch.from_numpy(np.stack(list(read_frames(Path("recovered.mkv")))))
    assert psnr(torch.from_numpy(clip), recovered, 255) > 25


def test_plug_and_play(example):
    np.save("fast.npy", sampled(head()).samples)
    example("plug_and_play.py fast.npy image.npy")
    assert psnr(picture_of(head()), torch.from_numpy(np.load("image.npy"))) > 35
