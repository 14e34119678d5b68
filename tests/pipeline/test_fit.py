"""What ``fit`` reads and writes, and what it refuses."""

import json
import re
import subprocess
import sys

import nibabel
import numpy as np
import pytest

import unfoldr
from benchmarks.fit_cases import Body, noisy
from benchmarks.raw_files import lines_of, transform, write_mrd
from tests.io.test_bids import sidecar

TIMES = [1.2, 2.2, 3.2, 4.2]
BODY = Body.random(32, 3, 200)
IMAGES = noisy(BODY.echoes(TIMES), 1e-3)
COILS = np.array([0.6, 0.8j])[:, None, None]
GIVEN = "--times", "1.2,2.2,3.2,4.2", "--tesla", 3
QUICK = "--precession", "as-stored", "--no-bipolar"


def scanned(path, images, counter, **settings):
    lines = [
        line
        for at, image in enumerate(images)
        for line in lines_of(transform(COILS * image), **{counter: at})
    ]
    times = "".join(f"<{name}>{v}</{name}>" for name, values in settings.items() for v in values)
    system = "<acquisitionSystemInformation><systemFieldStrength_T>3</systemFieldStrength_T>"
    extra = (
        f"{system}</acquisitionSystemInformation><sequenceParameters>{times}</sequenceParameters>"
    )
    return write_mrd(path, lines, (32, 32, 1), extra=extra)


def loaded(path):
    return nibabel.load(path).get_fdata()[..., 0].T


def is_fraction(found):
    return np.allclose(found[BODY.density > 0], 100 * BODY.fraction[BODY.density > 0], atol=0.7)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("echoes.npy", IMAGES)


def test_an_array_gives_arrays_and_a_page_without_torch(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "unfoldr", "fit", "fat-water"]
    done = subprocess.run(
        [*command, "echoes.npy", "-o", "maps", *map(str, GIVEN)], capture_output=True, text=True
    )
    assert done.returncode == 0 and not re.search(r"\| +torch$", done.stderr, re.MULTILINE)
    names = ["PDFFmap", "R2starmap", "fat", "fieldmap", "water"]
    files = {f"{name}{end}.npy" for name in names for end in ("", "_stderr")} | {"report.html"}
    assert {file.name for file in (tmp_path / "maps").iterdir()} == files
    assert is_fraction(found := np.load("maps/PDFFmap.npy")) and found.dtype == np.float32
    page = (tmp_path / "maps/report.html").read_text()
    assert page.count("Colour bar") == 10 and "Colour bar from 0 to 100" in page
    assert "R2* (1/s)" in page and "Field, standard error (Hz)" in page


def test_a_scanners_file_tells_its_times_and_field(run, tmp_path):
    run("fit", "fat-water", scanned(tmp_path / "a.h5", IMAGES, "contrast", TE=TIMES), "-o", "maps")
    assert is_fraction(loaded("maps/PDFFmap.nii.gz"))
    assert nibabel.load("maps/fieldmap.nii.gz").header.get_zooms() == (2, 2, 2)
    assert sidecar(tmp_path / "maps/R2starmap_stderr.json")["Units"] == "1/s"


@pytest.mark.parametrize(
    ("name", "form", "given"),
    [
        ("a.nii", "complex", "a.nii"),
        ("a.nii.gz", "mag_phase", "a_part-mag.nii.gz"),
        ("sub-1_MEGRE.nii.gz", "mag_phase", "sub-1_echo-2_part-phase_MEGRE.nii.gz"),
        ("sub-1_MEGRE.nii.gz", "complex", "."),
    ],
)
def test_every_nifti_that_recon_writes_is_read(run, tmp_path, name, form, given):
    scan = scanned(tmp_path / "a.h5", IMAGES, "contrast", TE=TIMES)
    unfoldr.reconstruct(scan, name, method="zero-filled", **{form: True})
    for _ in range(1 + (given == ".")):  # Its own maps are no input, and are replaced.
        run("fit", "fat-water", given, *QUICK, "-o", ".")
    assert is_fraction(loaded("PDFFmap.nii.gz"))


@pytest.mark.parametrize("counter", ["contrast", "set"])
def test_inversions_are_found_on_either_counter(tmp_path, counter):
    times = np.array([50, 300, 900, 2500])
    images = BODY.density * (1 - 2 * np.exp(-times / 700))[:, None, None]
    scan = scanned(tmp_path / "a.h5", images, counter, TE=[5], TI=times)
    unfoldr.reconstruct(scan, "sub-1_IRT1.nii", method="zero-filled")
    for source in (scan, "sub-1_IRT1.nii"):
        assert np.nanmedian(unfoldr.fit("t1", source)["T1map"]) == pytest.approx(0.7, rel=1e-3)


def test_dcm2niixs_files_keep_their_place_and_lose_their_text(run, tmp_path):
    affine, times = np.diag([-2.0, 2, 5, 1]) + np.eye(4, k=3) * 30, 1.2 + 0.9 * np.arange(11)
    for number, (time, image) in enumerate(zip(times, BODY.echoes(times), strict=True), 1):
        phase = (np.angle(image) / np.pi * 4096).astype(np.int16)
        for end, values in (("", abs(image)), ("_ph", phase)):
            volume = nibabel.Nifti1Image(values.T[..., None], affine)
            volume.header["descrip"] = b"Jane Doe"
            volume.to_filename(f"gre_5_e{number}{end}.nii")
            fields = {"EchoTime": time / 1000, "MagneticFieldStrength": 3, "PatientName": "Doe"}
            (tmp_path / f"gre_5_e{number}{end}.json").write_text(json.dumps(fields))
    run("fit", "fat-water", *tmp_path.glob("*.nii"), *QUICK, "-o", "maps")
    made = nibabel.load("maps/PDFFmap.nii.gz")
    assert is_fraction(loaded("maps/PDFFmap.nii.gz")) and np.allclose(made.affine, affine)
    assert "Doe" not in str(made.header) + (tmp_path / "maps/PDFFmap.json").read_text()
    (tmp_path / "gre_5_e3_ph.nii").unlink()
    with pytest.raises(unfoldr.UnfoldrError, match=r"gre_5_e3\.nii lacks .* phase"):
        unfoldr.fit("fat-water", tmp_path)


def test_an_array_of_kspace_is_reconstructed_and_other_axes_are_kept(run):
    kspace = transform(COILS * IMAGES[:, None]).astype(np.complex64)
    np.save("kspace.npy", np.stack([kspace, 2 * kspace]).swapaxes(-1, -2))
    axes = "--axes", "repetition,echo,coil,kx,ky"
    run("fit", "fat-water", "kspace.npy", *axes, *GIVEN, *QUICK, "-o", "direct")
    run("recon", "kspace.npy", *axes, "--complex", "-o", "images.npy")
    run("fit", "fat-water", "images.npy", *GIVEN, *QUICK, "-o", "later")
    for folder in ("direct", "later"):
        assert all(is_fraction(each.T) for each in np.load(f"{folder}/PDFFmap.npy"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("t2 echoes.npy", "echo times of its 4 images are missing"),
        ("t2 echoes.npy --times 1,2,2,3", "repeated"),
        ("t2 echoes.npy --times 1,2,3", "4 images of each slice, and --times gives 3"),
        ("t1 echoes.npy --times 100,200", "at least 3"),
        ("t1 echoes.npy --times 0.05,0.4,1.1,2.5", "seem to be seconds"),
        ("t2 echoes.npy --times 1,nan,3,4", "finite"),
        ("t2 echoes.npy --times 1,two", "not a list of numbers"),
        ("t3 echoes.npy", "no fit 't3'"),
        ("t2 absent.nii", "does not exist"),
        ("t2 echoes.npy --times 1,2,3,4 --method sense", "--method is for k-space"),
        ("fat-water echoes.npy --times 1,2,3,4", "--tesla"),
        ("fat-water real.npy --times 1,2,3,4 --tesla 3", "no phase"),
        ("t2 one.npy --times 1,2", "no series of images"),
        ("t2 zeros.npy --times 1,2,3,4", "no signal"),
        ("t2 kspace.npy --times 1,2,3,4", "k-space and not images"),
        ("t1 a.h5", "inversion times of its 4 images are missing"),
        ("t2 a.h5", "The header gives 2, 2, 3, 4 ms"),
    ],
)
def test_mistakes_are_refused_and_leave_nothing(refused, tmp_path, arguments, cause):
    for name, values in (("real", abs(IMAGES)), ("one", IMAGES[0]), ("zeros", 0 * IMAGES)):
        np.save(name, values)
    np.save("kspace", transform(COILS * IMAGES[:, None]))
    if "a.h5" in arguments:
        scanned(tmp_path / "a.h5", IMAGES, "contrast", TE=[2, 2, 3, 4])
    assert cause in refused("fit", *arguments.split(), "-o", "maps")
    assert not (tmp_path / "maps").exists()


def test_anothers_map_is_replaced_only_on_request(run, refused):
    np.save("T2map.npy", np.ones(3))
    assert "--overwrite" in refused("fit", "t2", "echoes.npy", *GIVEN, "-o", ".")
    run("fit", "t2", "echoes.npy", *GIVEN, "-o", ".", "--overwrite")
    assert np.load("T2map.npy").shape == (32, 32)
