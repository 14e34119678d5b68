"""Trajectories as files have them, and the commands on such scans."""

import json
import shutil
import subprocess

import ismrmrd
import numpy as np
import pytest
import torch
from scipy.io import savemat

import unfoldr
from benchmarks.raw_files import error
from tests.shots import FULL, REFERENCE, scanned, spokes
from unfoldr import UnfoldrError, reconstruct
from unfoldr.core.fourier import fft
from unfoldr.core.metrics import psnr

PATH = spokes("golden", 110, 128, 64)
SAMPLES = scanned(FULL, PATH).samples.numpy()
POINTS = (PATH[..., 1] + 1j * PATH[..., 0]).numpy()
PLAIN = {"method": "zero-filled"}
PICTURE = reconstruct(SAMPLES, trajectory=PATH, **PLAIN)


def write_mrd(path, scale, weights=False, depth=1):
    """A readout that is oversampled twice, by the `ismrmrd` package."""

    def space(name, x, width):
        return (
            f"<{name}><matrixSize><x>{x}</x><y>64</y><z>{depth}</z></matrixSize><fieldOfView_mm>"
            f"<x>{width}</x><y>256</y><z>{5 * depth}</z></fieldOfView_mm></{name}>"
        )

    with ismrmrd.Dataset(path) as file:
        file.write_xml_header(
            f"<ismrmrdHeader><encoding>{space('encodedSpace', 128, 512)}"
            f"{space('reconSpace', 64, 256)}"
            "<trajectory>radial</trajectory></encoding></ismrmrdHeader>"
        )
        for kz, gain in enumerate(fft(torch.arange(1.0, depth + 1) + 0j, [0]).tolist()):
            for shot, points in enumerate(PATH.flip(-1).numpy() * scale):
                points = np.c_[points, np.ones(128)] if weights else points
                line = ismrmrd.Acquisition.from_array(SAMPLES[:, shot] * gain, points.astype("f4"))
                line.idx.kspace_encode_step_1, line.idx.kspace_encode_step_2 = shot, kz
                file.append_acquisition(line)
    return path


def test_gridding_of_dense_spokes_is_the_picture():
    assert psnr(REFERENCE, torch.from_numpy(PICTURE)) > 40


@pytest.mark.parametrize(
    "trajectory",
    [
        "Golden",
        PATH.double().numpy(),
        POINTS,
        POINTS.T / 64,
        PATH.numpy() / 64 * 2 * np.pi,
        POINTS / 0.0256,
        np.stack([POINTS.real.T, POINTS.imag.T, 0 * POINTS.real.T]),
    ],
)
def test_any_units_and_layout_give_the_same_picture(trajectory):
    assert error(reconstruct(SAMPLES, trajectory=trajectory, **PLAIN), PICTURE) < 2e-3


@pytest.mark.parametrize("suffix", [".mat", ".npz"])
def test_a_file_may_hold_both_arrays(tmp_path, suffix):
    file = tmp_path / f"scan{suffix}"
    if suffix == ".mat":
        savemat(file, {"k": POINTS.T / 64, "rawdata": SAMPLES.T})
    else:
        np.savez(file, kspace=SAMPLES, traj=PATH)
    assert error(reconstruct(file, **PLAIN).pixels, PICTURE) < 2e-3


@pytest.mark.skipif(not shutil.which("bart"), reason="needs BART")
def test_barts_own_samples_give_its_own_phantom(run, tmp_path):
    for command in ("traj -r -x64 -y160 t", "phantom -k -s3 -t t k", "phantom -x64 -k -s3 full"):
        subprocess.run(["bart", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    run(
        "recon",
        tmp_path / "k",
        "--trajectory",
        tmp_path / "t",
        "-o",
        tmp_path / "a.npy",
        "--method",
        "sense",
    )
    wanted = reconstruct(tmp_path / "full.cfl").arranged("y", "x")
    assert error(np.load(tmp_path / "a.npy"), wanted) < 0.15


@pytest.mark.parametrize(
    ("scale", "weights"), [(1 / 64, False), (2 * np.pi / 64, True), (1, False)]
)
def test_ismrmrds_own_trajectory_is_read(tmp_path, scale, weights):
    image = reconstruct(write_mrd(tmp_path / "scan.h5", scale, weights), **PLAIN)
    assert error(image.pixels, PICTURE) < 2e-3
    assert image.header.geometry.spacing == (4, 4, 5)


def test_a_stack_of_stars_is_a_stack_of_slices(tmp_path):
    wanted = np.arange(1, 4)[:, None, None] * PICTURE
    stack = fft(torch.arange(1.0, 4)[:, None, None, None] * torch.from_numpy(SAMPLES), [0])
    assert (
        error(
            reconstruct(stack, trajectory=PATH, axes="kz,coil,shot,sample", **PLAIN).numpy(), wanted
        )
        < 2e-3
    )
    assert (
        error(reconstruct(write_mrd(tmp_path / "scan.h5", 1 / 64, depth=3), **PLAIN).pixels, wanted)
        < 2e-3
    )


def test_frames_may_be_cut_or_given():
    cut = reconstruct(SAMPLES, trajectory="golden", frame_shots=55, **PLAIN)
    frames = SAMPLES.reshape(6, 2, 55, 128).swapaxes(0, 1)
    for given in ("golden", PATH.reshape(2, 55, 128, 2)):
        assert (
            error(reconstruct(frames, trajectory=given, axes="time,coil,shot,sample", **PLAIN), cut)
            < 2e-3
        )
    assert error(cut[1], reconstruct(SAMPLES[:, 55:], trajectory=PATH[55:], **PLAIN)) < 2e-3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"trajectory": PATH[:100]}, r"\(100, 128, 2\).*\(6, 110, 128\)"),
        ({"trajectory": PATH * torch.nan}, "not finite"),
        ({"trajectory": 0 * PATH}, "reaches 0"),
        ({"trajectory": "rosette"}, "no trajectory rosette"),
        ({"trajectory": np.stack([POINTS.real, POINTS.imag, POINTS.real])}, "tilted plane"),
        ({"trajectory": PATH, "matrix": 10**6}, "16 to 8192"),
        ({"trajectory": PATH, "frame_shots": 200}, "110 shots"),
        ({"axes": "coil,shot,sample"}, "--trajectory"),
    ],
)
def test_what_does_not_fit_is_refused(options, cause):
    with pytest.raises(UnfoldrError, match=cause):
        reconstruct(SAMPLES, **options, **PLAIN)


def test_a_resampled_scan_keeps_the_order_of_its_pictures_axes(tmp_path):
    np.save(full := tmp_path / "full.npy", FULL.mT)
    fast = tmp_path / "fast.h5"
    unfoldr.undersample(full, fast, unfoldr.MaskSpec("golden", 2), axes="coil,kx,ky")
    picture = reconstruct(fast, method="sense").pixels
    assert psnr(REFERENCE.T, torch.from_numpy(picture)) > 30


def test_undersample_info_and_eval_know_trajectories(run, tmp_path):
    np.save(full := tmp_path / "full.npy", FULL)
    run("undersample", full, "-o", fast := tmp_path / "fast.h5", "--mask", "golden", "--accel", "4")
    with unfoldr.open_scan(fast) as scan:
        wanted = scanned(FULL, spokes("golden", 16, 128, 64)).samples
        assert error(scan[0].samples.numpy(), wanted.numpy()) < 1e-3
    facts = json.loads(run("info", fast, "--json").out)
    assert facts["shots"] == [16, 128]
    assert 3 < facts["acceleration"] < 4.5
    methods = "--method", "zero-filled", "--method", "sense", "--json"
    held = json.loads(run("eval", fast, *methods).out)["mean"]
    assert held["sense"]["held_out_nmse"] < held["zero-filled"]["held_out_nmse"] / 3
    scores = json.loads(run("eval", full, "--mask", "golden", *methods).out)["mean"]
    own = psnr(REFERENCE, torch.from_numpy(reconstruct(fast, method="sense").pixels))
    assert scores["sense"]["psnr"] == pytest.approx(own, abs=0.05)
    run("undersample", fast, "-o", tmp_path / "faster.h5", "--accel", "2")
    assert unfoldr.info(tmp_path / "faster.h5").shots == (8, 128)


def test_simulate_samples_its_own_scan_along_a_trajectory(run, tmp_path):
    np.save(tmp_path / "head.npy", REFERENCE)
    for name, options in (("full", ()), ("spiral", ("--trajectory", "spiral", "--accel", "2"))):
        run("simulate", tmp_path / "head.npy", "-o", tmp_path / name, "--coils", "4", *options)
    full, spiral = (
        reconstruct(next((tmp_path / name).iterdir()), method="sense")
        for name in ("full", "spiral")
    )
    assert spiral.header.simulated
    assert error(*(image.arranged("slice", "y", "x") for image in (spiral, full))) < 0.15


@pytest.mark.parametrize(
    ("name", "trajectory", "shape"),
    [
        ("radial_heart_12ch.mat", None, (256, 256)),
        ("radial_pulseq_4ch.dat", "radial_pulseq_4ch.seq", (256, 256)),
    ],
)
def test_real_files_are_read(data, name, trajectory, shape):
    folder = data / "trajectories"
    picture = reconstruct(
        folder / name, trajectory=trajectory and folder / trajectory, **PLAIN
    ).pixels
    assert picture.shape == shape
    assert picture[100:190, 64:192].mean() > 2.5 * picture[:20].mean()
