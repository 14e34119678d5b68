import h5py
import numpy as np
import pytest
from scipy.io import loadmat, savemat

from benchmarks.raw_files import coil_images, combined, error, transform

KSPACE = transform(coil_images((24, 20)))


def save_7_3(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            nested = value.items() if isinstance(value, dict) else [("", value)]
            for field, array in nested:
                stored = np.array(array.T, order="C")
                if np.iscomplexobj(stored):
                    stored = stored.view([("real", "f8"), ("imag", "f8")])
                file[f"{name}/{field}".rstrip("/")] = stored
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.fixture(params=[savemat, save_7_3])
def saved(request, tmp_path):
    def save(**variables):
        request.param(tmp_path / "scan.mat", variables)
        return tmp_path / "scan.mat"

    return save


def test_the_one_complex_array_is_read_as_readout_phase_coil(recon, saved):
    source = saved(raw={"data": KSPACE.T[:, :, None]}, picture=np.ones((20, 24)))
    assert error(recon(source), combined(KSPACE).T) < 1e-6


def test_several_arrays_are_listed_with_the_flag(recon, rejected, saved):
    source = saved(first=KSPACE.T, second=2 * KSPACE.T)
    assert "'first', 'second'.\nChoose one with --variable" in rejected(source)
    assert "no 'third'" in rejected(source, "--variable", "third")
    assert error(recon(source, "--variable", "second"), 2 * combined(KSPACE).T) < 1e-6


def test_ambiguous_axes_are_listed_with_the_flag(recon, rejected, saved):
    source = saved(data=KSPACE)
    assert "--axes, such as kx,ky,coil or coil,ky,kx" in rejected(source)
    assert error(recon(source, "--axes", "coil,ky,kx"), combined(KSPACE)) < 1e-6


def test_a_sampling_mask_is_applied_and_a_mask_of_the_object_is_not(recon, saved):
    lines = np.ones((20, 1), "u1") * (np.arange(24) % 2 == 0)
    assert error(recon(saved(data=KSPACE.T, mask=lines)), combined(KSPACE * lines.T).T) < 1e-6
    body = (combined(KSPACE) > 0.1).T.astype("u1")
    assert error(recon(saved(data=KSPACE.T, mask=body)), combined(KSPACE).T) < 1e-6


def test_the_real_version_5_file_and_its_object_in_the_corners(recon, data):
    source = data / "scanner-files" / "matlab_v5_motion_4ch.mat"
    wanted = combined(loadmat(source)["data"].transpose(2, 0, 1))
    assert error(recon(source), wanted) < 1e-6
    assert "--recentre" in recon.outcome.err
    assert error(recon(source, "--recentre"), np.fft.fftshift(wanted)) < 1e-6
    assert "--recentre" not in recon.outcome.err


def test_the_real_half_echoes_are_not_taken_for_coils(recon, rejected, data):
    source = data / "scanner-files" / "matlab_v73_phantom.mat"
    assert "disagree on which samples" in rejected(source)
    assert recon(source, "--axes", "kx,ky,echo").shape == (192, 384, 2)
