"""``--motion``, on scans that Fourier shears have moved."""

import csv
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from benchmarks.motion_cases import Subject, drawn, loops, moved, shots_of
from benchmarks.raw_files import Line, error, write_mrd
from tests.simulated import head, picture_of
from unfoldr import KSpace, Shots, reconstruct
from unfoldr.core.fourier import fft, resize
from unfoldr.io.kinds import kind_of
from unfoldr.io.scans import open_scan
from unfoldr.mri.encoding import Fourier
from unfoldr.mri.motion.correction import find_motion
from unfoldr.mri.motion.poses import Poses
from unfoldr.mri.motion.shots import coupled, shots_in
from unfoldr.mri.noncartesian.designs import spiral
from unfoldr.mri.off_resonance import FieldMap
from unfoldr.options.groups import Reading
from unfoldr.pipeline.stages.open import opened

SIDE = 40
SHOTS = shots_of(SIDE, 1, 4)
POSES = drawn(4)


@pytest.fixture(autouse=True)
def quick_search(monkeypatch):
    monkeypatch.setattr("unfoldr.mri.motion.correction._SIDES", (16, 32))
    monkeypatch.setattr("unfoldr.mri.motion.search._CG_STEPS", 8)


def subject(coils=4):
    image = np.pad(picture_of(head(4, (32, 32))).numpy(), 4).astype(np.complex64)
    return Subject(image, loops(coils, image.shape), 0.002)


def values_of(records):
    return np.array([each[1:-2] for each in records.tolist()])


@settings(max_examples=10, deadline=None)
@given(st.lists(st.floats(-3, 3), min_size=3, max_size=3))
def test_the_effect_measures_what_shears_have_moved(pose):
    y, x = np.ogrid[-16:16, -20:20]
    image = np.exp(-((y - 2) ** 2) / 9 - (x + 3) ** 2 / 16 + 0.3j * x).astype(np.complex64)[None]
    scan, values = KSpace.of(fft(image) + 1), np.multiply([pose], [1 / 40, 1 / 40, np.pi / 180])
    poses = Poses(np.zeros((32, 40), int), torch.tensor([0.8, 1]), torch.tensor(values).float())
    found = poses.on(Fourier(scan.mask), scan.sampling)(image)
    assert error(found, fft(moved(image, np.array(pose))).reshape(1, -1)) < 1e-3


def test_a_raw_files_echo_trains_are_moved_back_under_coils_that_stay(run, tmp_path):
    samples = subject().on_lines(SHOTS, POSES)
    lines = [Line(samples[:, row], row) for row in SHOTS.argsort(kind="stable").tolist()]
    scan = write_mrd(tmp_path / "scan.h5", lines, (SIDE, SIDE, 1))
    image, table, plot = (tmp_path / name for name in ("image.npy", "poses.csv", "poses.png"))
    outputs = "-o", image, "--poses", table, "--poses-plot", plot
    assert "mean pose" in run("recon", scan, "--method", "sense", "--motion", *outputs).err
    assert error(np.load(image).squeeze(), subject().image) < 0.05
    rows = csv.DictReader(table.read_text().splitlines())
    found = [[r["shift_y_mm"], r["shift_x_mm"], r["rotation_xy_degrees"]] for r in rows]
    assert np.array(found, float) == pytest.approx(POSES * [2, 2, 1], abs=0.1)
    assert kind_of(plot) == "plot"


@pytest.mark.parametrize(("coils", "rate"), [(4, 2), (1, 1)])
def test_a_still_scan_stays_as_it_is(coils, rate):
    samples = subject(coils).on_lines(shots_of(SIDE, rate, 4, acs=16), 0 * POSES)
    image, poses = reconstruct(samples, method="sense", motion=True, shots=4, poses=True)
    assert np.array_equal(image, reconstruct(samples, method="sense"))
    assert not values_of(poses).any()


def test_a_shot_of_other_anatomy_is_left_out():
    truth, shots = subject(), shots_of(SIDE, 1, 8)
    samples = truth.on_lines(shots, np.zeros((8, 3)))
    samples[:, shots == 3] = fft(truth.images.T * truth.maps)[:, shots == 3]
    image, poses = reconstruct(samples, method="sense", motion=True, shots=8, poses=True)
    assert np.flatnonzero(~poses["kept"]).tolist() == [3]
    assert error(image, truth.image) < 0.03


def test_a_spiral_moves_with_its_field():
    truth, path, shots = subject(3), spiral(8, SIDE, 1), np.arange(8) % 4
    hertz = np.broadcast_to(np.linspace(-100, 100, SIDE), (SIDE, SIDE))
    scan = Shots.along(truth.along(path, shots, POSES, hertz * 4e-3), path, SIDE)
    field = FieldMap(hertz, np.linspace(0, 4e-3, path.shape[1]))
    maps = torch.from_numpy(truth.maps[None])
    found = find_motion(replace(scan, maps=maps, effects=(field,)), shots[:, None], np.ones(2))
    assert found.poses.values.numpy() * [SIDE, SIDE, 57.3] == pytest.approx(POSES, abs=0.1)


def test_a_volume_has_six_parameters(monkeypatch):
    monkeypatch.setattr("unfoldr.mri.motion.correction._SIDES", (24,))
    blocks = np.kron(np.random.default_rng(0).random((3, 4, 3)), np.ones((3, 3, 3)))
    image = gaussian_filter(resize(blocks, (16, 20, 16)), 0.7)
    truth = Subject(image.astype(np.complex64) * loops(4, image.shape), noise=0.002)
    poses, shots = drawn(2, 0.4, 2, axes=3), np.arange(320).reshape(16, 20) % 2
    options = {"axes": "coil,kz,ky,kx", "method": "sense", "iterations": 10, "poses": True}
    found, records = reconstruct(truth.on_lines(shots, poses), motion=True, shots=2, **options)
    assert values_of(records) == pytest.approx(poses, abs=0.2)
    assert error(found, truth.image) < 0.05


INTERLEAVED = np.arange(32).reshape(8, 4).T
OUTWARDS = 16 + np.array([0, -4, 4, -8, 8, -12, 12, -16]) + np.arange(4)[:, None]


@pytest.mark.parametrize(
    ("trains", "timed", "count", "wanted"),
    [
        (INTERLEAVED, False, None, 4),
        (OUTWARDS, False, None, 4),
        (np.random.default_rng(0).permutation(32).reshape(4, 8), True, None, 4),
        (INTERLEAVED, False, 2, 2),
        (np.arange(32)[None], True, None, 16),
        (np.arange(32)[None], True, 4, 4),
    ],
)
def test_shots_follow_the_order_of_acquisition(tmp_path, trains, timed, count, wanted):
    stamps = (1000 * np.arange(len(trains))[:, None] + 4 * np.arange(trains.shape[1])) * timed
    lines = [
        Line(head(4, (32, 32))[:, row].numpy(), row, fields={"acquisition_time_stamp": stamp})
        for row, stamp in zip(trains.flat, stamps.flat, strict=True)
    ]
    with open_scan(write_mrd(tmp_path / "scan.h5", lines, (32, 32, 1))) as scan:
        shots = shots_in(scan, scan.plane(0), {}, count)
    assert shots[trains.flatten(), 0].tolist() == (np.arange(32) * wanted // 32).tolist()


def test_an_arrays_lines_may_be_columns():
    samples = head(4, (32, 32)).numpy() * (np.arange(32) % 2 == 0)
    with ExitStack() as resources:
        scan = opened(samples, Reading(), resources)
        assert shots_in(scan, scan.plane(0), {}, 4)[5, ::2].tolist() == [0, 1, 2, 3] * 4


def test_a_raw_volume_keeps_its_samples_and_their_order(tmp_path):
    samples = np.random.default_rng(0).normal(size=(2, 6, 8, 10, 2)) @ [1, 1j]
    order = np.random.default_rng(0).permutation(48)
    places = zip(*np.divmod(order, 8), strict=True)
    lines = [Line(samples[:, z, y], y, fields={"kspace_encode_step_2": z}) for z, y in places]
    with open_scan(write_mrd(tmp_path / "scan.h5", lines, (10, 8, 6))) as scan:
        plane = (whole := coupled(scan)).plane(0)
        assert error(plane.samples, samples.reshape(2, 48, 10)) < 1e-5
        assert shots_in(whole, plane, {}, 4)[order, 0].tolist() == (np.arange(48) // 12).tolist()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--poses", "poses.csv"], "Give --motion too"),
        (["--motion", "--poses", "poses.npy"], ".csv"),
        (["--motion", "--method", "grappa"], "grappa takes no --motion"),
        (["--motion", "--axes", "time,coil,ky,kx"], "frames fill in for each other"),
    ],
)
def test_mistakes_are_refused(refused, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    masks = np.arange(32)[:, None] % 4 == np.arange(4)[:, None, None, None]
    np.save("scan.npy", head(4, (32, 32)).numpy() * masks)
    assert cause in refused("recon", "scan.npy", "-o", "image.npy", *options)
