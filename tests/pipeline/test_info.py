import json
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.raw_files import coil_images, transform


def test_stride_4_with_29_calibration_lines_on_368_is_3_23(run, tmp_path):
    lines = np.arange(368) % 4 == 0
    lines[170:199] = True
    np.save(tmp_path / "k.npy", np.ones((3, 2, 368, 16), "c8") * lines[:, None])
    found = json.loads(run("info", tmp_path / "k.npy", "--json").out)
    assert found["acceleration"] == pytest.approx(3.23, abs=0.005)
    assert (found["format"], found["coils"], found["slices"]) == ("npy", 2, 3)
    assert (found["matrix"], found["calibration"]) == ([368, 16], [29, 16])
    assert "grappa" in found["methods"]
    assert "undersampled 3.23× (net)" in run("info", tmp_path / "k.npy").out


def test_a_3d_series_without_calibration(run, tmp_path):
    kspace = transform(coil_images((10, 12, 8)), (1, 2, 3)) * (np.arange(12) % 2 == 0)[:, None]
    np.save(tmp_path / "k.npy", [kspace, kspace])
    text = run("info", tmp_path / "k.npy", "--axes", "echo,coil,kz,ky,kx").out
    for words in ("3-D", "4 coils, 10 slices, 2 echoes", "10×12×8", "2.00×", "Calibration  none"):
        assert words in text


def test_reading_an_array_imports_no_other_formats_library(tmp_path):
    np.save(tmp_path / "k.npy", np.ones((8, 8), complex))
    code = (
        "import sys, unfoldr\nwith unfoldr.open_scan(sys.argv[1]) as scan: scan[0]\n"
        "print({'twixtools', 'h5py', 'scipy.io', 'nibabel', 'pydicom'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "k.npy"]) == b"set()\n"
