"""Which files of a folder are scans."""

import numpy as np
import pytest
from scipy.io import savemat

import unfoldr
from tests.simulated import head
from unfoldr.io.scans import find_scans


@pytest.mark.parametrize("name", ["a.npy", "a.h5", "a.dat", "a.npz", "a.cfl", "a.list"])
def test_a_dangling_link_fails_and_the_others_are_done(refused, tmp_path, name):
    (scans := tmp_path / "scans").mkdir()
    np.save(scans / "b.npy", head(2, (16, 16)))
    (scans / name).symlink_to(tmp_path / "unmounted" / name)
    (scans / "notes.txt").symlink_to(tmp_path / "unmounted" / "notes.txt")
    with pytest.raises(unfoldr.UnfoldrError, match=f"1 of 2 scans failed: {name}"):
        unfoldr.reconstruct(scans, tmp_path / "out")
    assert (tmp_path / "out" / "b.npy").is_file()
    assert "is a link to" in refused("info", scans / name)


@pytest.mark.parametrize("format", ["npy", "cfl", "h5", "mrd"])
def test_a_run_into_the_scans_own_folder_is_resumed(run, tmp_path, format):
    savemat(tmp_path / "a.mat", {"data": head(2, (16, 16)).numpy().T})
    command = "recon", tmp_path, "-o", tmp_path, "--format", format
    run(*command)
    assert "1/1: a.mat is done already" in run(*command).err


@pytest.mark.parametrize("suffix", [".npy", ".cfl"])
def test_of_our_own_outputs_only_kspace_is_a_scan(tmp_path, suffix):
    np.save(full := tmp_path / "full.npy", head(4, (32, 32)))
    fast, image, maps, spread = (tmp_path / f"{name}{suffix}" for name in ("fast", *"imu"))
    unfoldr.undersample(full, fast, unfoldr.MaskSpec("line", 2, acs=16))
    unfoldr.reconstruct(fast, image, complex=True, save_maps=maps, uncertainty=spread)
    assert find_scans(tmp_path) == [fast, full]


@pytest.mark.parametrize("suffix", [".npy", ".cfl", ".h5", ".mat"])
def test_completed_kspace_is_a_scan_only_where_there_is_no_other(tmp_path, suffix):
    np.save(scan := tmp_path / "scan.npy", head(2, (16, 16)))
    image, completed = tmp_path / f"image{suffix}", tmp_path / f"completed{suffix}"
    unfoldr.reconstruct(scan, image, complex=True, kspace=completed)
    assert find_scans(tmp_path) == [scan]
    scan.unlink()
    assert find_scans(tmp_path) == [completed]
