import gc
import os
import pickle
import tempfile
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import scipy.io
import torch

from benchmarks.raw_files import coil_images, error, transform
from tests.tiny import full_scan, write_scans
from unfoldr import open_scan
from unfoldr.tasks.data import open_scans
from unfoldr.tasks.data.slices import list_slices


@pytest.fixture
def opened(monkeypatch):
    """The name of the file at each opening for a plane."""
    names = []

    class Counted(ExitStack):
        def enter_context(self, opening):
            names.append(opening.args[0].name)
            return super().enter_context(opening)

    monkeypatch.setattr(open_scans, "ExitStack", Counted)
    return names


def descriptors():
    gc.collect()
    return len(os.listdir("/dev/fd"))  # noqa: PTH208


def test_a_file_is_opened_once_and_closed_with_its_slices(tmp_path, opened):
    slices = list_slices([write_scans(tmp_path, *[(2, (16, 12), 3)] * 2)])
    before = descriptors()
    for at in np.random.default_rng(0).integers(6, size=30):
        assert slices[at].read().samples.equal(full_scan(2, (16, 12), at // 3 * 100 + at % 3))
    assert sorted(opened) == ["scan0.h5", "scan1.h5"]
    del slices
    assert descriptors() <= before


def test_only_the_latest_files_stay_open(tmp_path, opened, monkeypatch):
    monkeypatch.setattr(open_scans, "_MOST_OPEN", 2)
    slices = list_slices([write_scans(tmp_path, *[(2, (16, 12), 1)] * 5)])
    before = descriptors()
    for at in (0, 1, 0, 2, 0, 3, 0, 4):
        slices[at].read()
    assert len(opened) == 5
    assert descriptors() <= before + 2


def test_another_process_opens_its_own(tmp_path, opened, monkeypatch):
    (plane,) = list_slices([write_scans(tmp_path, (2, (16, 12), 1))])
    wanted = plane.read().samples
    assert pickle.loads(pickle.dumps(plane)).read().samples.equal(wanted)
    monkeypatch.setattr(open_scans, "getpid", lambda: -1)
    assert plane.read().samples.equal(wanted)
    open_scans._close(plane.scans._open)
    assert len(opened) == 3


@pytest.mark.parametrize("name", ["a.npy", "a.mat"])
def test_a_volume_is_transformed_once(tmp_path, opened, monkeypatch, name):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    images = coil_images((8, 10, 6))
    volume = transform(images, (1, 2, 3))
    np.save(tmp_path / "a.npy", volume)
    scipy.io.savemat(tmp_path / "a.mat", {"kspace": volume})
    slices = pickle.loads(pickle.dumps(kept := list_slices([tmp_path / name], "coil,kz,ky,kx")))
    planes = torch.stack([each.read().samples for each in slices]).numpy()
    assert error(planes.transpose(1, 3, 2, 0), transform(images, (1, 2))) < 1e-5
    assert not opened
    del kept
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.mat", "a.npy"]


def test_an_unpacked_plane_keeps_its_reference_its_noise_and_its_extent(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"kspace": transform(coil_images((12, 10)))})
    known = {"reference": torch.randn(4, 6, 5, dtype=torch.cfloat).mT, "noise": torch.eye(4) + 0j}
    scans, rows = open_scans.OpenScans(open_scan), torch.arange(12)[:, None] > 3
    with open_scan(path, "coil,ky,kx") as scan:
        scan = scan.mapped(lambda plane, _: replace(plane.undersampled(rows), **known))
        scans.prepare(path, scan)
        wanted, found = scan[0], scans.read(path, 0)
    assert all(getattr(found, n).equal(getattr(wanted, n)) for n in ("samples", "mask", *known))
    assert (found.sampling.extent, found.maps) == (wanted.sampling.extent, None)
