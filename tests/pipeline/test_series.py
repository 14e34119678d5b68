"""Time series, from file to file."""

import base64
import io
import json
import re
import shutil
import subprocess

import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import torch

import unfoldr
from benchmarks.raw_files import error, lines_of, protocol, transform, write_mrd, write_twix
from tests.simulated import beating, film, interleaved, picture_of
from unfoldr.core.metrics import psnr
from unfoldr.io.sequences.video import read_frames

SERIES = beating(6, 4, (32, 32))
FRAMES = interleaved(SERIES)
SAMPLES = torch.stack([frame.samples for frame in FRAMES]).numpy()
AXES = ("--axes", "time,coil,ky,kx")
MASK = ("--mask", "interleaved", "--accel", 4)


@pytest.fixture(scope="module")
def wanted():
    return film(unfoldr.choose(), FRAMES).numpy()


@pytest.fixture
def scan(tmp_path):
    np.save(tmp_path / "full.npy", SERIES)
    np.save(tmp_path / "scan.npy", SAMPLES)
    return tmp_path / "scan.npy"


@pytest.mark.parametrize("suffix", [".npy", ".cfl", ".h5"])
def test_an_undersampled_file_keeps_its_time_axis(run, scan, wanted, suffix):
    under = scan.with_name(f"under{suffix}")
    run("undersample", scan.with_name("full.npy"), "-o", under, *AXES, *MASK)
    image = unfoldr.reconstruct(under, axes=AXES[1] if suffix == ".npy" else None)
    assert image.provenance["model"].startswith("cine")
    assert error(image.arranged("time", "y", "x"), wanted) < 1e-4


@pytest.mark.parametrize("counter", ["phase", "repetition"])
def test_ismrmrd_counts_frames_as_phases_or_repetitions(tmp_path, wanted, counter):
    lines = [
        line
        for at, frame in enumerate(FRAMES)
        for line in lines_of(SAMPLES[at], np.flatnonzero(frame.mask[:, 0]), **{counter: at})
    ]
    path = write_mrd(tmp_path / "scan.h5", lines, (32, 32, 1))
    assert error(unfoldr.reconstruct(path).pixels, wanted) < 1e-4


def test_twix_counts_frames_as_phases(tmp_path, wanted):
    wide = transform(np.pad(transform(SAMPLES, [-1], True), [(0, 0)] * 3 + [(16, 16)]), [-1])
    lines = [
        line
        for at, frame in enumerate(FRAMES)
        for line in lines_of(wide[at], np.flatnonzero(frame.mask[:, 0]), Phs=at)
    ]
    image = unfoldr.reconstruct(write_twix(tmp_path / "scan.dat", (protocol(32, 32), lines)))
    assert image.axes == ("time", "y", "x")
    assert error(image.pixels, wanted) < 1e-2


@pytest.mark.skipif(not shutil.which("ismrmrd_recon_cartesian_2d"), reason="needs ismrmrd-tools")
def test_ismrmrds_own_interleaved_phantom_needs_no_calibration_lines(tmp_path):
    pictures = []
    for name, options in (("full", "-n 0"), ("fast", "-n 0.01 -a 4 -r 2 -w 0")):
        command = f"ismrmrd_generate_cartesian_shepp_logan -m 48 -c 4 {options} -o {name}.h5"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
        pictures.append(torch.from_numpy(unfoldr.reconstruct(tmp_path / f"{name}.h5").pixels))
    assert psnr(pictures[0].expand(8, -1, -1), pictures[1]) > 35


def test_slices_are_recovered_apart_and_written_in_order(run, tmp_path, wanted):
    both = np.stack([SAMPLES, 2 * SAMPLES[:, ::-1]], 1)
    np.save(tmp_path / "scan.npy", both)
    outputs = ("-o", tmp_path / "out.npy", "--kspace", tmp_path / "k.npy")
    run("recon", tmp_path / "scan.npy", *outputs, "--axes", "time,slice,coil,ky,kx")
    assert error(np.load(tmp_path / "out.npy"), np.stack([wanted, 2 * wanted], 1)) < 1e-2
    assert (np.load(tmp_path / "k.npy")[both != 0] == both[both != 0]).all()


def test_a_3d_series_is_recovered_along_its_readout(wanted):
    volume = transform(SAMPLES[..., None] * np.array([1, 2]), [-1])
    found = unfoldr.reconstruct(volume, axes="time,coil,ky,kz,kx")
    assert error(found, wanted[..., None] * [1, 2]) < 1e-2


def test_the_phase_changes_between_frames_as_it_was_measured():
    turns = np.exp(0.05j * np.arange(6))
    found = unfoldr.reconstruct(SAMPLES * turns[:, None, None, None], axes=AXES[1], complex=True)
    np.testing.assert_allclose(
        np.angle((found * found[0].conj()).sum((1, 2))), np.angle(turns), atol=0.02
    )


def test_viewers_get_a_time_axis(run, scan, wanted):
    for name in ("a.nii.gz", "dicom/a.dcm", "a.gif", "a.MP4"):
        run("recon", scan, "-o", scan.parent / name, *AXES)
    assert error(nibabel.load(scan.with_name("a.nii.gz")).get_fdata(), wanted[:, None].T) < 1e-5
    series = [pydicom.dcmread(file) for file in sorted((scan.parent / "dicom").iterdir())]
    assert [each.TemporalPositionIdentifier for each in series] == [1, 2, 3, 4, 5, 6]
    assert len({each.SeriesInstanceUID for each in series}) == 1
    slope = series[0].RealWorldValueMappingSequence[0].RealWorldValueSlope
    assert error(slope * np.stack([each.pixel_array for each in series]), wanted) < 1e-3
    grey = 255 * np.minimum(wanted / np.quantile(wanted, 0.999), 1)
    for name, tolerance in (("a.gif", 0.005), ("a.MP4", 0.05)):
        assert error(np.stack(list(read_frames(scan.with_name(name)))), grey) < tolerance


def test_the_report_plays_the_frames_and_has_a_profile(run, scan):
    page = scan.with_name("page.html")
    printed = run("eval", scan.with_name("full.npy"), *AXES, *MASK, "--json", "--report", page)
    score = json.loads(printed.out)["mean"]["auto"]["psnr"]
    assert score == pytest.approx(
        psnr(picture_of(SERIES), film(unfoldr.choose(), FRAMES)), abs=0.01
    )
    found = dict(map(reversed, re.findall(r'base64,([^"]+)" alt="([^"]+)"', page.read_text())))
    animation, profile = (
        PIL.Image.open(io.BytesIO(base64.b64decode(found[name])))
        for name in ("auto", "The space-time profile of auto")
    )
    assert (animation.n_frames, profile.width) == (6, 6)


def test_an_undersampled_series_is_scored_on_held_out_lines(scan):
    scores = unfoldr.evaluate(scan, ["zero-filled", "auto"], axes=AXES[1]).means()
    assert scores["auto"]["held_out_nmse"] < 0.5 * scores["zero-filled"]["held_out_nmse"]


def test_info_tells_of_the_time_average(run, scan):
    found = json.loads(run("info", scan, *AXES, "--json").out)
    assert (found["interleaved"], found["calibration"], found["series"]) == (
        True,
        [24, 24],
        {"time": 6},
    )
    assert {"auto", "streaming", "grappa"} <= set(found["methods"])


def test_an_unnamed_time_axis_is_pointed_out(run, refused, scan):
    out = ("-o", scan.with_name("out.npy"))
    assert "--axes time" in run("recon", scan, *out, "--method", "zero-filled").err
    assert "--axes time" in refused(
        "undersample", scan.with_name("full.npy"), "-o", scan.with_name("k.npy"), *MASK
    )
    np.save(scan, SAMPLES[0])
    assert "--axes time" in refused("recon", scan, *out, "--method", "streaming")


def test_a_simulated_series_keeps_its_coils_and_its_changes_of_brightness(run, tmp_path):
    picture = picture_of(SERIES[0]).numpy()
    np.savez(tmp_path / "beat.npz", frames=picture * np.array([1, 0.5, 0.1])[:, None, None])
    (path,) = unfoldr.simulate(tmp_path / "beat.npz", tmp_path / "scans", coils=4, noise=0)
    with unfoldr.open_scan(path) as scan:
        assert scan.axes == {"time": 3}
        first, _, last = (abs(transform(frame.samples.numpy(), inverse=True)) for frame in scan)
    assert error(10 * last, first) < 1e-4


def test_gradients_reach_every_frame():
    samples = torch.from_numpy(SAMPLES).requires_grad_()
    unfoldr.reconstruct(samples, axes=AXES[1])[2].square().sum().backward()
    assert samples.grad.isfinite().all()
    assert samples.grad.flatten(1).any(1).all()
