"""Bruker's scans: real ones against the scanner's images, and made-up ones of other kinds."""

import json
import re
import shutil

import numpy as np
import pydicom
import pytest

import unfoldr
from benchmarks.bruker import compare
from tests.bruker import Made, jcamp
from unfoldr import UnfoldrError
from unfoldr.io.scans import find_scans, open_scan

PV5, PV6, PV7 = "PV 5.1", "PV 6.0.1", "PV-7.0.0"
OFF, WHOLE = (2.3, -1.7, 4.2), (2.3, -2, 4)
CORONAL = (0, 0, 1), (1, 0, 0), (0, 1, 0)
OBLIQUE = (0.8, 0, 0.6), (0, 1, 0), (-0.6, 0, 0.8)
DOWNWARDS = {"PVM_SPackArrSliceOrient": ["coronal"], "PVM_SPackArrReadOrient": ["H_F"]}
RARE = np.arange(-8, 8).reshape(4, 4).T.ravel()
SHOTS = np.arange(-8, 8).reshape(8, 2).T.ravel()
RAMPS = np.cumsum(np.minimum(np.minimum(np.arange(28), np.arange(28)[::-1]) / 4, 1)) - 11
VOLUME = {"matrix": (24, 16, 12), "offset": OFF}

KINDS = {
    "padded blocks of coils": Made(PV5, gains=(1, 0.5, 2), order=(0, 2, 1), offset=WHOLE),
    "big-endian 16 bits": Made(PV5, word=">i2"),
    "floats": Made(PV6, word="<f4", gradients=OBLIQUE, offset=OFF),
    "odd matrix": Made(matrix=(23, 17), offset=OFF),
    "anti-aliasing": Made(PV6, oversampling=(2, 1.5, 1), offset=OFF),
    "RARE": Made(PV6, steps=RARE, train=4, order=(0, 2, 1)),
    "RARE in 360": Made(steps=RARE, train=4, order=(0, 2, 1), echoes=2),
    "each line's echoes first": Made(PV6, steps=RARE, train=4, echoes=4, echoes_first=True),
    "angiography": Made(train=16, order=(0, 1), more={"AngioMode": "Yes"}),
    "reversed echoes": Made(echoes=3, bipolar=True, order=(1, 0), offset=OFF),
    "movie": Made(PV6, frames=3, order=(0, 2, 1), repetitions=2),
    "weightings": Made(PV7, sets=3, order=(1, 0)),
    "averages in a job": Made(PV6, averages=2, order=(1, 0)),
    "interpolation": Made(matrix=(32, 24), kx=np.arange(-12, 12), steps=np.arange(-9, 9)),
    "partial Fourier": Made(PV6, kx=np.arange(-8, 12), steps=np.arange(-6, 8)),
    "readout downwards": Made(gradients=CORONAL, offset=OFF, order=(0, 1), more=DOWNWARDS),
    "3-D in 5": Made(PV5, (24, 16, 12), offset=WHOLE),
    "3-D RARE": Made(PV6, **VOLUME, steps=RARE, train=4, gradients=CORONAL, more=DOWNWARDS),
    "3-D echoes": Made(**VOLUME, echoes=2, oversampling=(1, 1, 1.25), gradients=OBLIQUE),
    "EPI": Made(epi=True, train=16, kx=RAMPS, order=(1, 0), repetitions=2, offset=OFF),
    "EPI in shots": Made(epi=True, train=8, steps=SHOTS, kx=RAMPS, gains=(1, 2)),
    "EPI off centre in 6": Made(PV6, epi=True, train=16, oversampling=(1.5, 1, 1), offset=OFF),
    "EPI read twice": Made(epi=True, train=16, twice=True, kx=RAMPS),
    "3-D EPI": Made(**VOLUME, epi=True, train=16, kx=RAMPS),
}


def brightest(slices):
    """The place of the brightest point in the first image, and its sum in each image."""
    pixels = np.stack([each.pixels.reshape(-1, *each.pixels.shape[-2:]) for each in slices], 1)
    rows, columns = np.indices(pixels.shape[-2:])[..., None]
    places = np.array([it.origin + rows * it.down + columns * it.right for it in slices])
    near = np.linalg.norm(places - places.reshape(-1, 3)[pixels[0].argmax()], axis=-1) < 3.5
    weights = pixels[0][near] ** 2
    return weights @ places[near] / weights.sum(), np.linalg.norm(pixels[:, near], axis=1)


@pytest.mark.parametrize("kind", KINDS)
def test_points_lie_where_they_were_in_the_subject(kind, tmp_path):
    made = KINDS[kind]
    image = unfoldr.reconstruct(made.write(tmp_path / "1"), method="zero-filled")
    slices = image.slices()
    groups = [slices] if len(made.matrix) == 3 else [[each] for each in slices]
    found = [brightest(group) for group in groups]
    series = np.ndindex(made.sets, made.repetitions, made.echoes * made.frames)
    levels = [made.level(*at) for at in series]
    for at in range(len(made.order)):
        place, sums = min(found, key=lambda it: np.linalg.norm(it[0] - made.brightest(at)))
        np.testing.assert_allclose(place, made.brightest(at), atol=0.06)
        np.testing.assert_allclose(sums / sums[0], levels, rtol=0.02)
    # Lines out of order, or a ghost, would spread the two points over the view.
    power = sum(
        np.square(each.pixels).reshape(-1, *each.pixels.shape[-2:])[0].sum() for each in slices
    )
    assert sum(sums[0] ** 2 for _, sums in found) * (1 + 0.6**2) / power > 0.99
    assert image.sizes.get("time", 1) == made.frames
    assert image.axes[-1] == ("y" if made.more is DOWNWARDS else "x")
    assert image.header.patient_position == "FFDL"


@pytest.mark.parametrize(
    "name", ["pv5_flash", "pv6_flash", "pv6_rare", "pv360_flash", "pv360_rare", "pv360_epi"]
)
def test_real_scans_match_the_scanners_images(name, data):
    least, _, distance = compare(data / "bruker" / name, "zero-filled")
    assert least > 0.97
    assert distance < 1e-3


def test_coils_are_levelled(tmp_path):
    folders = [Made(gains=gains).write(tmp_path / str(gains)) for gains in [(1, 1), (0.5, 2)]]
    even, uneven = (unfoldr.reconstruct(it, method="zero-filled").pixels for it in folders)
    np.testing.assert_allclose(uneven, even, atol=1e-3 * even.max())


def test_undersampling_and_its_reference_lines(tmp_path):
    steps = [ky for ky in range(-16, 16) if ky % 2 == 0 or -4 <= ky < 4]
    found = unfoldr.info(Made(PV5, (24, 32), steps=steps, gains=(1,) * 4).write(tmp_path / "1"))
    assert (found.acceleration, found.calibration[0]) == (32 / 20, 9)
    pairs = [(y, z) for y, z in np.ndindex(16, 12) if (y + z) % 2 == 0]
    made = Made(matrix=(24, 16, 12), steps=np.random.default_rng(0).permutation(pairs) - [8, 6])
    assert unfoldr.info(made.write(tmp_path / "2")).acceleration == 2


@pytest.fixture
def study(tmp_path):
    for name in "2", "10":
        Made(gains=(1, 1)).write(tmp_path / "study" / name)
    (tmp_path / "study/AdjResult").mkdir()
    subject = {"SUBJECT_name_string": "<Minnie>", "SUBJECT_id": "<Mouse77>"}
    (tmp_path / "study/subject").write_text(
        jcamp(subject | {"SUBJECT_study_instance_uid": "<1.2>"})
    )
    return tmp_path / "study"


def test_a_study_gives_its_scans_and_resumes(study, run, tmp_path):
    assert find_scans(study) == [study / "2", study / "10"]
    command = "recon", study, "-o", tmp_path / "out", "--method", "zero-filled"
    run(*command)
    assert {file.name for file in (tmp_path / "out").glob("*.nii.gz")} == {"2.nii.gz", "10.nii.gz"}
    (study / "10/method").write_text((study / "10/method").read_text().replace("=100", "=200"))
    assert re.findall(r"(\d+) is done already", run(*command).err) == ["2"]
    assert list(json.loads(run("info", study, "--json").out)["scans"]) == ["2", "10"]


def test_a_scan_is_named_by_its_folder(study, run, tmp_path):
    (out := tmp_path / "out").mkdir()
    run("recon", study / "2/rawdata.job0", "-o", out, "--method", "zero-filled")
    assert (out / "2.nii.gz").exists()
    mask = "--mask", "equispaced", "--accel", 2, "--acs", 4
    run("undersample", study / "2", "-o", out / "alone.npy", *mask)
    run("undersample", study, "-o", out, *mask)
    np.testing.assert_array_equal(np.load(out / "alone.npy"), np.load(out / "2.npy"))
    run("eval", study, "--method", "zero-filled", *mask, "--csv", out / "scores.csv")
    assert re.findall(r"(?m)^\d+", (out / "scores.csv").read_text()) == ["2", "10"]


def test_a_localiser_in_a_study_becomes_dicom(data, run, tmp_path):
    shutil.copytree(
        data / "bruker" / "pv5_flash", tmp_path / "study/1", ignore=lambda *_: ["pdata"]
    )
    run("recon", tmp_path / "study", "-o", tmp_path / "out", "--method", "zero-filled")
    assert len(list((tmp_path / "out").glob("1_*.dcm"))) == 3


@pytest.mark.parametrize("name", ["rawdata.job0", "acqp", "method"])
def test_no_file_of_a_scan_is_replaced(name, study, refused, tmp_path):
    (tmp_path / "out.npy").symlink_to(study / "2" / name)
    assert "also an input" in refused(
        "recon", study / "2", "-o", tmp_path / "out.npy", "--overwrite"
    )


def test_no_name_reaches_an_output(study, run, tmp_path):
    said = run("info", study / "2", "--json").out
    for suffix in ".dcm", ".nii", ".mrd":
        run("recon", study / "2", "-o", tmp_path / f"out{suffix}", "--method", "zero-filled")
    written = b"".join(file.read_bytes() for file in tmp_path.glob("out*")) + said.encode()
    assert not re.search(b"Minnie|Mouse77|Olga", written)
    dicom = pydicom.dcmread(tmp_path / "out.dcm")
    assert (dicom.SeriesNumber, dicom.ProtocolName[:2]) == (2, "T2")


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"ACQ_dim_desc": ["Spectroscopic", "Spatial"]}, "Made scan is spectroscopy"),
        ({"NPro": 402}, "is radial"),
        ({"PVM_SpiralNbOfInterleaves": 4}, "is spiral"),
        ({"SelfGating": "Yes"}, "is self-gated"),
        ({"PVM_MbEncNBands": 2}, "is multiband"),
        ({"NR": 2}, "cut off: it has 3,072 bytes"),
        ({"NR": 10**9}, "cut off"),
        ({"PVM_EncGenSteps1": np.arange(-4, 4)}, "size disagrees with its header"),
        ({"PVM_EncGenSteps1": "( 9 )\n@999999999*(0)"}, "has over"),
        ({"PVM_Matrix": [24, 10**6]}, "matrix"),
        ({"PVM_Matrix": None}, "lack PVM_Matrix"),
    ],
)
def test_refusals_name_their_cause(more, cause, tmp_path):
    with pytest.raises(UnfoldrError, match=cause):
        unfoldr.info(Made(more=more).write(tmp_path / "1"))


def test_missing_and_cut_parameters(study):
    (study / "2/method").unlink()
    (study / "10/acqp").write_text((study / "10/acqp").read_text()[:300])
    for name, cause in ("2", "needs its method"), ("10", "its acqp has no end mark"):
        with pytest.raises(UnfoldrError, match=cause):
            unfoldr.info(study / name)


@pytest.mark.parametrize("kind", ["padded blocks of coils", "3-D RARE", "EPI"])
def test_damaged_parameters_are_read_or_refused(kind, tmp_path):
    folder, rng = KINDS[kind].write(tmp_path / "1"), np.random.default_rng(0)
    values = [
        "0",
        "-1",
        "1",
        "3",
        "0.5",
        "99999",
        "2e9",
        "1e300",
        "nan",
        "",
        "<",
        "@9*(",
        "@99*(2)",
    ]
    for _ in range(30):
        file = folder / rng.choice(["acqp", "method"])
        text = file.read_text()
        words = [*re.finditer(r"(?<==).+|(?<=\)\n)[^\s#$]+|(?<=\$)\w+", text)]
        start, stop = words[rng.integers(len(words))].span()
        file.write_text(text[:start] + rng.choice(values) + text[stop:])
        try:
            with open_scan(folder) as scan:
                scan.plane(0)
        except UnfoldrError:
            pass
        file.write_text(text)
