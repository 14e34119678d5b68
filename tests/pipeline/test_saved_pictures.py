"""Pictures that another program saved score as the method does inside, or are refused by name."""

import json
from functools import cache
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unfoldr
from benchmarks.raw_files import coil_images, lines_of, transform, write_mrd
from tests.io.test_viewers import TURNS
from tests.io.test_viewers import scan as placed_scan
from tests.simulated import head, picture_of, sampled

MASK = unfoldr.MaskSpec("line", 3, 16)
SLICES = np.stack([head(4, (48, 48)), head(4, (48, 48)).roll(1, 2).flip(1).roll(1, 1) / 2])
PICTURE = np.stack([picture_of(sampled(each).samples) for each in SLICES])


@pytest.fixture(autouse=True)
def _here(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def both(scan, saved, method="zero-filled", mask=MASK, **options):
    found = unfoldr.evaluate(scan, method, images={"saved": saved}, mask=mask, **options)
    return [(each.psnr, each.ssim, each.nmse) for each in found.results], found.notes


def assert_same(*arguments, **options):
    (inside, saved), notes = both(*arguments, **options)
    assert saved == pytest.approx(inside, rel=1e-5)
    return notes


@pytest.mark.parametrize("format", ["npy", "cfl", "h5", "nii.gz"])
def test_undersample_then_recon_scores_exactly_as_inside_at_each_rate(run, format):
    Path("scans").mkdir()
    np.save("scans/a.npy", SLICES)
    mask = ("--mask", "random", "--acs", 12)
    for rate in (2, 3):
        run("undersample", "scans", "-o", f"k{rate}", *mask, "--accel", rate, "--format", "cfl")
        run("recon", f"k{rate}", "-o", f"r{rate}", "--method", "zero-filled", "--format", format)
    sweep = ("--accel", 2, "--accel", 3, "--images", "saved=r{accel}", "--json")
    found = json.loads(run("eval", "scans", "--method", "zero-filled", *mask, *sweep).out)
    scores = [(row["psnr"], row["ssim"], row["nmse"]) for row in found["results"]]
    assert scores[0] == scores[1] != scores[2] == scores[3]


@pytest.mark.parametrize(("suffix", "three_d"), [("nii", False), ("nii", True), ("mrd", False)])
def test_placed_echoes_in_interleaved_slices_or_a_volume(tmp_path, suffix, three_d):
    scan = placed_scan(tmp_path, TURNS["sagittal"], three_d, echoes=2)
    unfoldr.reconstruct(scan, f"picture.{suffix}", method="zero-filled")
    (inside, saved), notes = both(scan, f"picture.{suffix}", mask=unfoldr.MaskSpec(accel=1))
    assert (saved, notes) == (inside, [])


def test_oversampled_margins_are_cropped():
    kspace = transform(coil_images((48, 28)))
    fov = {"fov": (56, 96, 5), "recon_fov": (56, 64, 5)}
    scan = write_mrd(Path("scan.h5"), lines_of(kspace), (28, 48, 1), (28, 32, 1), **fov)
    whole = picture_of(sampled(kspace).samples).numpy()
    assert_same(scan, whole)
    assert_same(scan, whole[8:40])


@cache
def inside():
    return unfoldr.evaluate(SLICES, "zero-filled", mask=MASK).results[0].psnr


@given(
    st.permutations(range(4)),
    st.sets(st.integers(0, 2)),
    st.sampled_from(["<f4", ">f8", "<c8", "<c16"]),
)
def test_any_order_direction_and_precision(order, flips, dtype):
    saved = np.flip(PICTURE * (np.exp(2j) if "c" in dtype else 1), tuple(flips))
    (_, found), notes = both(SLICES, saved[..., None].transpose(order).astype(dtype))
    assert found[0] == pytest.approx(inside(), abs=1e-4)
    assert ["mirrored" in note for note in notes] == [True] * bool(flips)


def test_other_programs_files():
    with h5py.File("a.h5", "w") as file:
        file["out"], file["lambda"] = PICTURE[:, None], 0.1
    assert_same(SLICES, "a.h5")
    with h5py.File("b.h5", "w") as file:
        file["group/data"] = (PICTURE * 1j).view([("real", "f8"), ("imag", "f8")])
    assert_same(SLICES, "b.h5")
    volume = nibabel.Nifti1Image(PICTURE.T, np.eye(4), dtype=np.int16)  # It gets a slope.
    nibabel.save(volume, "a.nii")
    assert both(SLICES, "a.nii")[0][1][0] == pytest.approx(inside(), abs=0.01)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (PICTURE * 48, "another scale"),
        (PICTURE / 48, "another scale"),
        (np.fft.fftshift(PICTURE, (1, 2)), r"shifted by \(24, 24\)"),
        (np.roll(PICTURE, -1, 2), r"shifted by \(0, -1\)"),
        (PICTURE[0], "48×48, and that of the scan's image is 2×48×48"),
        (PICTURE.reshape(2, 24, 96), "size is 2×24×96"),
        (PICTURE * np.nan, "NaN"),
        (PICTURE.astype(str), "an array of numbers"),
    ],
)
def test_a_fault_of_the_export_is_named(saved, cause):
    with pytest.raises(unfoldr.UnfoldrError, match=cause):
        both(SLICES, saved)


def test_a_doubtful_picture_is_scored_with_a_note():
    assert "by its scale" in both(SLICES, PICTURE * 1.3)[1][0]
    shuffled = np.random.default_rng(0).permuted(PICTURE, axis=0)
    assert "worse than zero-filling" in both(SLICES, shuffled)[1][0]


def test_fit_scale_is_least_squares_for_every_method():
    truth = picture_of(SLICES).numpy().ravel()
    residual = np.linalg.lstsq(PICTURE.reshape(-1, 1), truth)[1][0]
    scores, _ = both(SLICES, PICTURE * 1000, fit_scale=True)
    assert [each[2] for each in scores] == pytest.approx([residual / (truth @ truth)] * 2, 1e-4)


def test_missing_and_ambiguous_pictures(run, refused):
    for name in ("scans/a.npy", "scans/b.npy", "scans/c.npy"):
        Path(name).parent.mkdir(exist_ok=True)
        np.save(name, SLICES)
    command = ("eval", "scans", "--method", "zero-filled", "--accel", 3, "--acs", 16, "--images")
    assert "NAME=DIR" in refused(*command, "saved")
    assert "does not exist" in refused(*command, "x=saved")
    Path("saved").mkdir()
    assert "no images named like" in refused(*command, "x=saved")
    np.save("saved/a.npy", PICTURE)
    np.save("saved/b.npy", PICTURE)
    np.savez("saved/b.npz", PICTURE)
    assert "{accel}" in refused(*command, "x=saved", "--accel", 2)
    assert "Two methods" in refused(*command, "zero-filled=saved")
    failures = json.loads(run(*command, "x=saved", "--json", ok=False).out)["failures"]
    assert list(failures) == ["b.npy", "c.npy"]
    assert "2 images" in failures["b.npy"]
    assert "no images" in failures["c.npy"]
