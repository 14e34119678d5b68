"""Methods, arrays and masks of the user's own; sweeps, failures, intervals and the page."""

import base64
import csv
import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch

import unfoldr
from tests.io.test_viewers import TURNS
from tests.io.test_viewers import scan as placed_scan
from tests.simulated import head, picture_of, sampled
from unfoldr.core.metrics import psnr
from unfoldr.io.arrays.fastmri_output import write_training_file

FULL = head(4, (48, 40))
MASK = unfoldr.MaskSpec("line", 3, 16)
OPTIONS = ("--accel", 3, "--acs", 16)
MINE = """
import unfoldr
print("imported")
def plain(kspace):
    print("called")
    return unfoldr.Reconstruction(kspace.samples).magnitude().numpy()
def broken(kspace):
    return 1 / 0
"""


@pytest.fixture(autouse=True)
def _here(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    np.save("scan.npy", FULL)
    Path("mine.py").write_text(MINE)
    yield
    sys.modules.pop("mine", None)


def plain(kspace):
    return picture_of(kspace.samples)


def noisy(count):
    rng = np.random.default_rng(0)
    return [FULL.numpy() + at / 200 * rng.normal(size=FULL.shape) for at in range(count)]


@pytest.mark.parametrize("place", ["mine", "mine.py"])
def test_a_function_from_the_command_line(run, place):
    method = ("--method", f"{place}:plain")
    found = json.loads(run("eval", "scan.npy", *method, *OPTIONS, "--json").out)
    expected = psnr(picture_of(FULL), picture_of(sampled(FULL).samples))
    assert found["mean"]["plain"]["psnr"] == pytest.approx(expected, abs=1e-3)
    run("recon", "scan.npy", "-o", "out.npy", *method)
    assert np.load("out.npy") == pytest.approx(picture_of(FULL).numpy(), abs=1e-5)


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("absent:plain", "No module named 'absent'"),
        ("absent.py:plain", "no file"),
        ("mine.py", "names no function"),
        ("mine:absent", "no function absent"),
        ("mine:broken", "ZeroDivisionError: division by zero (mine.py, line 8)"),
    ],
)
def test_a_wrong_function_is_named(run, method, cause):
    assert cause in run("eval", "scan.npy", "--method", method, ok=False).err


def test_only_the_command_line_names_code():
    with pytest.raises(unfoldr.UnfoldrError, match="no method"):
        unfoldr.evaluate("scan.npy", "mine.py:plain")


def test_callables_keep_apart_and_cannot_spoil_each_others_samples():
    methods = [lambda kspace: kspace.samples.zero_()[0], lambda kspace: plain(kspace), plain]
    means = unfoldr.evaluate(FULL, methods, mask=MASK).means()
    assert means["<lambda>"]["nmse"] == 1
    assert means["<lambda> (2)"]["nmse"] == means["plain"]["nmse"] < 0.1


@pytest.mark.parametrize("shape", [(48,), (48, 1), (48, 40), (1, 48, 40, 1)])
@pytest.mark.parametrize("turned", [False, True])
def test_a_mask_of_ones_own_is_in_the_scans_axes(shape, turned):
    rng = np.random.default_rng(0)
    mask = rng.random(shape) < 0.5
    kept = mask.reshape(48, -1)
    source, axes = (FULL.mT, "coil,kx,ky") if turned else (FULL, None)
    np.save("mask.npy", mask.T if turned else mask)
    (result,) = unfoldr.evaluate(source, plain, mask="mask.npy", axes=axes).results
    assert result.psnr == pytest.approx(psnr(picture_of(FULL), picture_of(FULL.numpy() * kept)))
    assert (result.mask, result.acceleration) == ("mask", pytest.approx(1 / kept.mean()))


def test_a_sweep_gives_a_row_for_each_file_method_and_mask_and_a_plot(run, monkeypatch):
    monkeypatch.setattr("unfoldr.pipeline.evaluate._MOST_EXHIBITS", 0)
    Path("scans").mkdir()
    for name, samples in zip(("=1+1", "b"), noisy(2), strict=True):
        np.save(f"scans/{name}.npy", samples)
    np.save("own.npy", np.arange(48) % 4 < 3)
    masks = ("--mask", "line", "--mask", "own.npy", "--accel", 2, *OPTIONS)
    methods = ("--method", "zero-filled", "--method", "mine:plain")
    printed = run("eval", "scans", *methods, *masks, "--csv", "a.csv", "--report", "a.html").out
    with Path("a.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len({(row["file"], row["method"], row["mask"]) for row in rows}) == len(rows) == 12
    assert {row["file"] for row in rows} == {"'=1+1.npy", "b.npy"}
    assert {round(48 / float(row["acceleration"])) for row in rows} == {36, 32, 27}
    scores = [float(row["psnr"]) for row in rows if row["mask"] == "own"][::2]
    assert f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f}" in printed
    assert "2 subjects: too few" in printed
    assert 'alt="PSNR against the net acceleration"' in Path("a.html").read_text()


@pytest.mark.parametrize(
    ("failure", "gain"), [(lambda: 1 / 0, 1), (lambda: torch.full((48, 40), torch.nan), 10)]
)
def test_a_failure_is_reported_and_never_improves_a_mean(monkeypatch, failure, gain):
    monkeypatch.setattr("unfoldr.pipeline.evaluate._MOST_EXHIBITS", 0)
    scans = noisy(3)

    def steady(kspace):
        return gain * plain(kspace)

    def flaky(kspace):
        hardest = abs(kspace.samples[0, 24, 20] - scans[2][0, 24, 20]) < 1e-5
        return failure() if hardest else steady(kspace)

    found = unfoldr.evaluate(
        scans, [steady, flaky, lambda _: failure()], mask=MASK, report="a.html"
    )
    _, unlucky, hopeless = found.summary()
    assert (unlucky.failed, hopeless.failed, hopeless.mean) == (1, 3, {})
    assert "flaky" in found.failures["array2"]
    assert "1 of 3" in found.table()
    assert "array2: flaky" in Path("a.html").read_text()
    others = unfoldr.evaluate(scans[:2], steady, mask=MASK).means()["steady"]
    assert unlucky.mean["psnr"] <= others["psnr"]
    assert unlucky.mean["nmse"] >= max(1 / 3, others["nmse"])


def test_differences_are_paired_and_resampled_by_subject():
    Path("scans").mkdir()
    for at, samples in enumerate(noisy(6)):
        slices = [torch.from_numpy(samples).cfloat()]
        write_training_file(Path(f"scans/s{at % 2}_{at}.h5"), slices, subject=f"Doe{min(at, 4)}")
    methods = {"dark": lambda kspace: 0.9 * plain(kspace), "$_^$": plain}
    found = unfoldr.evaluate("scans", methods, mask=MASK, baseline="$_^$", csv="a.csv")
    dark, base = ([r.psnr for r in found.results if r.method == name] for name in methods)
    standing = found.to_json()["summary"][0]
    difference = standing["difference"]["psnr"]
    assert (standing["scans"], standing["subjects"]) == (6, 5)
    assert difference["mean"] == pytest.approx(np.mean(dark) - np.mean(base))
    assert difference["low"] < difference["mean"] < difference["high"] < 0
    assert "Doe" not in Path("a.csv").read_text()
    named = unfoldr.evaluate("scans", methods, mask=MASK, subject=r"s(\d)_")
    assert named.summary()[1].difference["psnr"].low is None
    assert "6 scans of 2 subjects: too few" in named.table()


def test_the_page_is_oriented_as_recons_png_and_names_no_patient(tmp_path):
    scan = placed_scan(tmp_path, TURNS["swapped"])
    found = unfoldr.evaluate(
        scan, {"$_^$ 脳": "zero-filled"}, mask=unfoldr.MaskSpec(acs=8), report="a.html", csv="a.csv"
    )
    unfoldr.reconstruct(scan, "a.png")
    page = Path("a.html").read_text()
    shown = re.search(r'base64,([^"]+)" alt="Reference"', page)[1]
    picture = np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(shown))))
    sheet = np.asarray(PIL.Image.open("a.png"))
    tile = sheet.reshape(3, -1, 4, sheet.shape[1] // 4)[1, :, 2]  # The seventh of twelve.
    assert np.corrcoef(picture.ravel(), tile.ravel())[0, 1] > 0.9
    assert picture.shape == tile.shape
    assert not re.search(r"Jane|id\\+77", f"{found!r}{Path('a.csv').read_text()}")


@pytest.mark.parametrize(
    "wrong",
    [
        *({"source": value} for value in (None, 3, [], [[1j]], "absent.npy", ["scan.npy"] * 2)),
        *({"methods": value} for value in (3, [3], "absent", {"a": 3})),
        *({"models": value} for value in (3, "absent")),
        *({"mask": value} for value in (4, "line", np.ones(7), np.zeros(48), np.full(48, 0.5))),
        *({"images": value} for value in ("folder", {"a": 3})),
        *({"baseline": value} for value in (3, "absent")),
        *({"subject": value} for value in (3, "(", "absent")),
        *({"csv": value} for value in (True, "a.txt")),
        {"report": 3},
        {"axes": 3},
        {"lesions": "no"},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_wrong_arguments(wrong):
    with pytest.raises(unfoldr.UnfoldrError):
        unfoldr.evaluate(**{"source": "scan.npy", "methods": "zero-filled", **wrong})
