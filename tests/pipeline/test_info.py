import json
import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest

import unfoldr
from benchmarks.raw_files import (
    coil_images,
    lines_of,
    protocol,
    transform,
    write_mrd,
    write_philips,
    write_twix,
)
from unfoldr.mri.noncartesian.designs import spokes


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


def test_it_imports_no_torch_for_any_format(tmp_path):
    kspace = transform(coil_images((32, 32))).astype("c8")
    lines, paths = lines_of(kspace), [tmp_path / f"k.{end}" for end in ("npy", "cfl", "h5", "mat")]
    frames = np.stack([kspace * (np.arange(32) % 2 == at % 2)[:, None] for at in range(4)])
    for path in paths:
        unfoldr.reconstruct(frames, kspace=path, axes="time,coil,ky,kx", method="zero-filled")
    np.savez(tmp_path / "a.npz", kspace)
    points = np.asarray(spokes("golden", 40, 64, 32))
    waves = np.exp(-2j * np.pi * points[..., None] * (np.arange(32) - 16) / 32)
    along = np.einsum(
        "cyx,sny,snx->csn", coil_images((32, 32)), *np.moveaxis(waves, 2, 0), optimize=True
    )
    np.savez(tmp_path / "b.npz", kspace=along, trajectory=points)
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file["samples"] = kspace
    paths += [
        *(tmp_path / name for name in ("a.npz", "b.npz", "a.hdf5")),
        write_twix(tmp_path / "a.dat", (protocol(16, 32), lines)),
        write_mrd(tmp_path / "a.mrd", lines, (32, 32, 1)),
        write_philips(tmp_path / "a.list", [replace(each, ky=each.ky - 16) for each in lines], {}),
    ]
    code = """import sys
from unfoldr.cli.main import main
assert not any(main(["info", path]) for path in sys.argv[1:])
assert not {"torch", "scipy", "matplotlib", "nibabel", "pydicom"} & set(sys.modules)"""
    text = subprocess.check_output([sys.executable, "-c", code, *paths], text=True)
    assert text.count("time-averaged centre") == 4


def test_reading_an_array_imports_no_other_formats_library(tmp_path):
    np.save(tmp_path / "k.npy", np.ones((8, 8), complex))
    code = (
        "import sys, unfoldr\nwith unfoldr.open_scan(sys.argv[1]) as scan: scan[0]\n"
        "print({'twixtools', 'h5py', 'scipy.io', 'nibabel', 'pydicom'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "k.npy"]) == b"set()\n"
