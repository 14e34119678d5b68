import json

import h5py
import numpy as np
import pytest

import unfoldr
from benchmarks.raw_files import coil_images, combined, error, transform

KSPACE = transform(coil_images((64, 48))).astype("c8")


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "full.npy", KSPACE)
    return tmp_path / "full.npy"


@pytest.mark.parametrize("kind", ["line", "grid", "random", "equispaced", "poisson"])
def test_samples_are_kept_exactly_and_info_finds_the_rate(run, source, tmp_path, kind):
    outcome = run("undersample", source, "-o", tmp_path / "k.npy", "--mask", kind, "--acs", 8)
    kept = np.load(tmp_path / "k.npy")
    assert np.array_equal(kept, KSPACE * (kept[0] != 0))
    rate = kept[0].size / np.count_nonzero(kept[0])
    assert rate > 2.5
    assert f"{rate:.2f}×" in outcome.err
    found = json.loads(run("info", tmp_path / "k.npy", "--json").out)
    assert found["acceleration"] == pytest.approx(rate, abs=1e-3)


def test_an_array_keeps_its_order_of_axes(run, tmp_path):
    np.save(tmp_path / "full.npy", KSPACE.T)
    run("undersample", tmp_path / "full.npy", "-o", tmp_path / "k.npy", "--axes", "kx,ky,coil")
    lines = (np.arange(64) % 4 == 0) | (abs(np.arange(64) - 31.5) < 12)
    assert np.array_equal(np.load(tmp_path / "k.npy"), (KSPACE * lines[:, None]).T)


@pytest.mark.parametrize("suffix", ["npy", "cfl", "h5"])
def test_a_3d_series_is_undersampled_across_its_readout_and_reads_back(run, tmp_path, suffix):
    kspace = np.stack([transform(coil_images((12, 16, 7), seed=s), (1, 2, 3)) for s in range(2)])
    np.save(tmp_path / "full.npy", kspace)
    options = "--axes", "set,coil,kz,ky,kx", "--accel", "2x3", "--acs", 0
    run("undersample", tmp_path / "full.npy", "-o", tmp_path / f"k.{suffix}", *options)
    image = unfoldr.reconstruct(tmp_path / f"k.{suffix}", method="zero-filled")
    mask = (np.arange(12) % 3 == 0)[:, None, None] & (np.arange(16) % 2 == 0)[:, None]
    assert error(image.arranged("set", "z", "y", "x"), combined(kspace * mask, (-3, -2, -1))) < 1e-5


def test_a_rate_of_1_keeps_everything_and_a_whole_budget_is_refused(run, refused, source, tmp_path):
    run("undersample", source.parent, "-o", tmp_path / "out", "--accel", 1)
    assert np.array_equal(np.load(tmp_path / "out" / "full.npy"), KSPACE)
    options = "--mask", "random", "--accel", 4, "--acs", 16
    assert "whole budget" in refused("undersample", source, "-o", tmp_path / "k.npy", *options)
    assert not (tmp_path / "k.npy").exists()


@pytest.mark.parametrize("kind", ["line", "golden"])
@pytest.mark.parametrize("simulated", [False, True])
def test_only_a_simulated_scan_passes_its_subject_on(tmp_path, kind, simulated):
    with h5py.File(tmp_path / "full.h5", "w") as file:
        file["kspace"] = KSPACE[None]
        file.attrs.update(patient_id="4711", simulated=simulated)
    unfoldr.undersample(tmp_path / "full.h5", tmp_path / "fast.h5", unfoldr.MaskSpec(kind, 2))
    with unfoldr.open_scan(tmp_path / "fast.h5") as scan:
        assert (scan.subject is not None) == simulated
