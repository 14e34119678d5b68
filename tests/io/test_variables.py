"""``.npz`` and plain HDF5."""

import h5py
import numpy as np
import pytest

from benchmarks.raw_files import coil_images, combined, error, transform
from unfoldr.io.scans import find_scans

KSPACE = transform(coil_images((24, 20)))


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


@pytest.fixture(params=[(np.savez, "npz"), (np.savez_compressed, "npz"), (save_hdf5, "h5")])
def saved(request, tmp_path):
    def save(**arrays):
        write, suffix = request.param
        write(path := tmp_path / f"scan.{suffix}", **arrays)
        return path

    return save


def test_the_one_complex_array_has_its_coils_first_or_last(recon, saved):
    assert error(recon(saved(data=KSPACE, other=np.ones((24, 20)))), combined(KSPACE)) < 1e-6
    assert error(recon(saved(data=KSPACE.T)), combined(KSPACE).T) < 1e-6
    assert "kx,ky,coil" in recon.outcome.err


def test_several_arrays_or_none_are_listed(recon, rejected, saved):
    source = saved(first=KSPACE, second=2 * KSPACE)
    assert "'first', 'second'.\nChoose one with --variable" in rejected(source)
    assert error(recon(source, "--variable", "second"), 2 * combined(KSPACE)) < 1e-6
    assert "['table']" in rejected(saved(table=np.ones((8, 8))))


def test_a_sampling_mask_is_applied(recon, saved):
    lines = (np.arange(24) % 2 == 0)[:, None]
    assert error(recon(saved(data=KSPACE, mask=lines)), combined(KSPACE * lines)) < 1e-6


def test_real_and_imaginary_parts_in_a_group(recon, tmp_path):
    save_hdf5(tmp_path / "a.h5", **{"raw/k": KSPACE.view([("real", "f8"), ("imag", "f8")])})
    assert error(recon(tmp_path / "a.h5", "--variable", "/raw/k"), combined(KSPACE)) < 1e-6


def test_a_folders_pictures_and_measurements_are_no_scans(run, rejected, tmp_path):
    np.savez(scan := tmp_path / "scan.npz", data=KSPACE)
    run("recon", scan, "-o", tmp_path / "picture.h5", "--method", "zero-filled", "--complex")
    np.savez(tmp_path / "cine.npz", frames=np.ones((3, 8, 8), complex))
    np.savez(tmp_path / "video.npz", measurements=np.ones((3, 8), "f4"))
    (broken := tmp_path / "broken.npz").write_bytes(scan.read_bytes()[:99])
    assert find_scans(tmp_path) == [broken, scan]
    for name, words in (
        ("picture.h5", "pictures"),
        ("cine.npz", "pictures"),
        ("video.npz", "video"),
    ):
        assert words in rejected(tmp_path / name)
