import json
import re
import shutil

import h5py
import numpy as np
import pytest
import torch
from skimage import metrics

from tests.simulated import head, picture_of, sampled
from unfoldr.io.arrays.fastmri_output import write_training_file
from unfoldr.mri.trust import held_out

MASK = ("--accel", 3, "--acs", 16)
METHODS = ("--method", "zero-filled", "--method", "grappa")


@pytest.fixture
def scan(tmp_path):
    np.save(tmp_path / "scan.npy", head())
    return tmp_path / "scan.npy"


def test_scores_are_per_volume_as_in_fastmri(run, tmp_path):
    slices = [head(), head().flip(0) / 20]
    write_training_file(tmp_path / "two.h5", slices, subject="a")
    found = json.loads(run("eval", tmp_path / "two.h5", *METHODS[:2], *MASK, "--json").out)
    with h5py.File(tmp_path / "two.h5") as file:
        truth = file["reconstruction_rss"][()].astype(float)
    guess = np.stack([picture_of(sampled(samples).samples).T for samples in slices])
    peak, (result,) = truth.max(), found["results"]
    pairs = zip(truth, guess, strict=True)
    expected = (
        metrics.peak_signal_noise_ratio(truth, guess, data_range=peak),
        np.mean([metrics.structural_similarity(*pair, data_range=peak) for pair in pairs]),
        metrics.normalized_root_mse(truth, guess) ** 2,
    )
    assert (result["psnr"], result["ssim"], result["nmse"]) == pytest.approx(expected, rel=1e-4)


def test_an_exact_picture_gives_strict_json(run, scan):
    printed = run("eval", scan, *METHODS, "--accel", 1, "--json").out
    assert json.loads(printed, parse_constant=pytest.fail)["mean"]["grappa"]["psnr"] is None


def test_the_page_stands_alone_and_keeps_names_as_text(run, scan, tmp_path):
    named = scan.rename(tmp_path / "<script>&.npy")
    table = run("eval", named, *METHODS, *MASK, "--report", tmp_path / "page.html").out
    page = (tmp_path / "page.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;&amp;.npy" in page
    sources = re.findall(r'(?:src|href)="(.{10})', page)
    assert sources == ["data:image"] * 10 + ["data:appli"]  # With two colour bars and a PDF.
    assert page.count('<input type="checkbox"><img') == 8
    assert re.search(r"grappa +\| +([\d.]+)", table)[1] in page


def test_lesions_are_whole_with_full_sampling_and_fade_with_zero_filling(run, scan):
    def kept(*options):
        return json.loads(run("eval", scan, *METHODS, *options, "--lesions", "--json").out)["mean"]

    assert kept("--accel", 1)["grappa"]["lesion_contrast"] == pytest.approx(1)
    scores = kept(*MASK)
    assert scores["zero-filled"]["lesion_contrast"] < scores["grappa"]["lesion_contrast"] < 1.05


@pytest.mark.parametrize(("kind", "turned"), [("line", False), ("line", True), ("grid", False)])
def test_with_no_reference_held_out_samples_score(run, tmp_path, kind, turned):
    samples = sampled(head(), kind, 2).samples
    np.save(tmp_path / "scan.npy", samples.mT if turned else samples)
    page = tmp_path / "page.html"
    scores = json.loads(
        run("eval", tmp_path / "scan.npy", *METHODS, "--json", "--report", page).out
    )
    assert scores["mean"]["zero-filled"]["held_out_nmse"] == pytest.approx(1)
    assert scores["mean"]["grappa"]["held_out_nmse"] < 0.5
    assert "psnr" not in scores["mean"]["grappa"]


def test_whole_measured_lines_outside_the_centre_are_held_out():
    kspace = sampled(head(), accel=2)
    hidden = held_out(kspace)
    assert torch.equal(hidden.any(1), hidden.all(1))
    assert hidden.any()
    assert not hidden[~kspace.mask].any()
    assert not hidden[kspace.sampling.calibration].any()


def test_a_folder_may_mix_coils_and_widths_and_survives_a_bad_file(run, tmp_path):
    for coils, width in ((4, 48), (16, 56), (20, 48)):
        write_training_file(tmp_path / f"{coils}.h5", [head(coils, (width, 48))], subject="a")
    shutil.copy(tmp_path / "4.h5", tmp_path / "5.h5")
    with (tmp_path / "5.h5").open("r+b") as file:
        file.truncate(5000)
    outcome = run("eval", tmp_path, *METHODS, *MASK, "--json", ok=False)
    found = json.loads(outcome.out)
    assert list(found["failures"]) == ["5.h5"]
    scores = [row["psnr"] for row in found["results"] if row["method"] == "grappa"]
    assert len(scores) == 3
    assert found["mean"]["grappa"]["psnr"] == pytest.approx(np.mean(scores))


def test_a_failure_leaves_no_page(refused, scan, tmp_path):
    page = tmp_path / "new" / "page.html"
    assert "no calibration" in refused("eval", scan, *METHODS, "--acs", 0, "--report", page)
    assert not page.parent.exists()
    assert ".html" in refused("eval", scan, *METHODS, "--report", scan)


def test_real_frames_go_to_the_sequence_models(run, tmp_path):
    np.save(tmp_path / "frames.npy", np.random.default_rng(0).random((3, 16, 16)))
    table = tmp_path / "scores.csv"
    assert "digits" in run("eval", tmp_path / "frames.npy", "--model", "digits", "--csv", table).out
    assert "digits" in table.read_text()
