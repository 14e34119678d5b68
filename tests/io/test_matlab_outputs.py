"""MATLAB's format as an output. Its arrays are indexed as those of a ``.npy`` are."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import loadmat, savemat

import unfoldr
from tests.simulated import head, sampled
from unfoldr.io import formats
from unfoldr.io.kinds import kind_of

SCAN = np.stack([sampled(head(4, (32, 40)) * gain, accel=2, acs=16).samples for gain in (1, 2j)])
PLAIN = {"method": "zero-filled"}


def test_every_output_equals_that_in_numpys_format(tmp_path):
    axes = {
        "image": "slice,y,x",
        "uncertainty": "slice,y,x",
        "kspace": "slice,coil,ky,kx",
        "maps": "slice,set,coil,y,x",
    }
    for suffix in (".npy", ".mat"):
        image, spread, kspace, maps = (tmp_path / f"{name}{suffix}" for name in axes)
        np.save(scan := tmp_path / "scan.npy", SCAN)
        options = {"uncertainty": spread, "kspace": kspace, "save_maps": maps}
        unfoldr.reconstruct(scan, image, complex=True, **options)
    for name, names in axes.items():
        variables, wanted = loadmat(tmp_path / f"{name}.mat"), np.load(tmp_path / f"{name}.npy")
        assert variables[name].dtype == wanted.dtype
        np.testing.assert_array_equal(variables[name], wanted)
        assert json.loads(variables["unfoldr"].item())["axes"] == names

    again = unfoldr.reconstruct(kspace, **PLAIN).pixels
    np.testing.assert_array_equal(
        again, unfoldr.reconstruct(kspace.with_suffix(".npy"), **PLAIN).pixels
    )
    one, other = (
        unfoldr.reconstruct(SCAN, method="sense", maps=maps.with_suffix(suffix))
        for suffix in (".npy", ".mat")
    )
    np.testing.assert_array_equal(one, other)
    with pytest.raises(unfoldr.UnfoldrError, match="unfoldr's image, and no k-space"):
        unfoldr.info(image)


def test_a_folder_gives_nifti_unless_asked_and_is_resumed(run, tmp_path):
    (scans := tmp_path / "scans").mkdir()
    savemat(scans / "a.mat", {"data": SCAN[0].T})
    command = "recon", scans, "-o", tmp_path / "out", "--method", "zero-filled"
    run(*command)
    run(*command, "--format", "mat")
    assert {file.name for file in command[3].iterdir()} == {"a.nii.gz", "a.json", "a.mat"}
    assert "done already" in run(*command, "--format", "mat").err


def test_only_our_own_file_is_replaced(tmp_path):
    unfoldr.reconstruct(SCAN, path := tmp_path / "a.mat", **PLAIN)
    whole = path.read_bytes()
    for length in (3, 130, 1000, len(whole) - 40, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert kind_of(path) is None
        unfoldr.reconstruct(SCAN, path, **PLAIN)
        assert path.read_bytes() == whole
    for mode in ("ab", "wb"):
        with path.open(mode) as file:
            savemat(file, {"notes": np.ones(3)})
        with pytest.raises(unfoldr.UnfoldrError, match="is not unfoldr's output"):
            unfoldr.reconstruct(SCAN, path, **PLAIN)


@pytest.mark.parametrize("option", ["output", "kspace", "save_maps"])
def test_too_large_an_array_is_refused_before_any_work(tmp_path, monkeypatch, option):
    small = [replace(each, most_values=1000) for each in formats.FORMATS]
    monkeypatch.setattr(formats, "FORMATS", small)
    with pytest.raises(unfoldr.UnfoldrError, match="MATLAB's format takes 1,000"):
        unfoldr.reconstruct(
            SCAN, method=lambda _: pytest.fail("It worked."), **{option: tmp_path / "a.mat"}
        )
    assert not list(tmp_path.iterdir())
