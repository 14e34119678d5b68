"""BIDS's names and sidecars, held to its own schema."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
from bidsschematools.schema import load_schema
from bidsschematools.validator import validate_bids

import unfoldr
from benchmarks.raw_files import coil_images, combined, error, lines_of, transform, write_mrd
from tests.io.test_viewers import scan as placed_scan
from unfoldr.io.images.bids import part_names, write_sidecar
from unfoldr.io.kinds import SOFTWARE
from unfoldr.mri.data.header import Header

KSPACE = transform(coil_images((16, 12)))


def series(path, counts, **settings):
    """An ISMRMRD scan whose images grow by one in brightness, in the order of `counts`."""
    lines = []
    for gain, index in enumerate(np.ndindex(*counts.values()), 1):
        counters = dict(zip(counts, index, strict=True))
        stamp = 400 * counters.get("repetition", 0)
        lines += lines_of(gain * KSPACE, acquisition_time_stamp=stamp, **counters)
    times = "".join(f"<{name}>{v}</{name}>" for name, values in settings.items() for v in values)
    extra = f"<sequenceParameters>{times}</sequenceParameters>"
    path.parent.mkdir(exist_ok=True)
    return write_mrd(path, lines, (12, 16, 1), extra=extra)


def recon(source, output, **options):
    unfoldr.reconstruct(source, output, **{"method": "zero-filled", **options})


def conforms(value, rule):
    if "anyOf" in rule:
        return any(conforms(value, each) for each in rule["anyOf"])
    if rule["type"] == "array":
        return isinstance(value, list) and all(conforms(each, rule["items"]) for each in value)
    if rule["type"] in ("number", "integer"):
        if type(value) not in (float, int):
            return False
        least = value >= rule["minimum"] if "minimum" in rule else value > 0
        return least and value <= rule.get("maximum", np.inf)
    return isinstance(value, str) and value in rule.get("enum", [value])


def sidecar(path):
    """Its fields, of which those that BIDS defines are as it defines them."""
    fields, rules = json.loads(path.read_text()), load_schema().objects.metadata
    for key in fields.keys() & rules.keys():
        assert conforms(fields[key], rules[key].to_dict()), key
    return fields


def add(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_the_pair_holds_the_complex_picture(run, refused, tmp_path):
    command = ("recon", placed_scan(tmp_path, echoes=2), "--method", "zero-filled", "-o")
    run(*command, tmp_path / "whole.nii", "--complex")
    run(*command, tmp_path / "out" / "sub-1_MEGRE.nii.gz", "--complex", "--mag-phase")
    names = sorted((tmp_path / "out").iterdir())
    assert [name.name for name in names] == [
        f"sub-1_echo-{echo}_part-{part}_MEGRE.{suffix}"
        for echo in (1, 2)
        for part in ("mag", "phase")
        for suffix in ("json", "nii.gz")
    ]
    whole, *parts = map(nibabel.load, (tmp_path / "whole.nii", *names[1::2]))
    for echo, (magnitude, phase) in enumerate((parts[:2], parts[2:])):
        joined = magnitude.get_fdata() * np.exp(1j * phase.get_fdata())
        assert np.allclose(joined, whole.dataobj[..., echo], atol=1e-6)
        assert np.array_equal(phase.affine, whole.affine)
    assert [sidecar(name).get("Units") for name in names[::2]] == [None, "rad"] * 2
    names[2].write_text("mine")
    assert "exists" in refused(*command, tmp_path / "out" / "sub-1_MEGRE.nii.gz", "--mag-phase")
    assert "NIfTI" in refused(*command, tmp_path / "a.npy", "--mag-phase")


@pytest.mark.parametrize(
    ("name", "phase"),
    [
        ("my_scan.nii", "my_scan_part-phase.nii"),
        ("sub-1_part-mag_T1w.nii", "sub-1_part-phase_T1w.nii"),
        ("sub-1_echo-2_desc-a_T1w.nii", "sub-1_echo-2_part-phase_desc-a_T1w.nii"),
    ],
)
def test_the_part_takes_its_place_among_the_entities(name, phase):
    assert part_names(Path(name))[1] == Path(phase)


def test_the_repetition_time_of_a_real_series_is_its_time_step(data, tmp_path):
    recon(data / "scanner-files" / "ve11_two_repetitions.dat", tmp_path / "sub-1_task-a_bold.nii")
    fields = sidecar(tmp_path / "sub-1_task-a_bold.json")
    step = nibabel.load(tmp_path / "sub-1_task-a_bold.nii").header["pixdim"][4]
    assert [fields["RepetitionTime"], step] == pytest.approx([1.28, 1.28])
    assert fields["RepetitionTimeExcitation"] == 0.01


@pytest.mark.parametrize(
    ("name", "counts", "settings", "files"),
    [
        ("sub-1_IRT1", {"set": 2}, {"TE": [4], "TI": [50, 400]}, {"inv-1": 1, "inv-2": 2}),
        ("sub-1_IRT1", {"contrast": 2}, {"TE": [4], "TI": [50, 400]}, {"inv-1": 1, "inv-2": 2}),
        (
            "sub-1_MP2RAGE",
            {"set": 2, "contrast": 2},
            {"TE": [4, 8], "TI": [50, 400]},
            {"echo-1_inv-1": 1, "echo-1_inv-2": 3, "echo-2_inv-1": 2, "echo-2_inv-2": 4},
        ),
    ],
)
def test_each_echo_and_inversion_gets_its_file(tmp_path, name, counts, settings, files):
    scan, folder = series(tmp_path / "a.h5", counts, **settings), tmp_path / "set/sub-1/anat"
    recon(scan, folder / f"{name}.nii.gz")
    volumes = sorted(folder.glob("*.nii.gz"))
    for file, (entities, gain) in zip(volumes, files.items(), strict=True):
        assert file.name == f"{name.replace('_', f'_{entities}_')}.nii.gz"
        assert error(nibabel.load(file).get_fdata().T, gain * combined(KSPACE)[None]) < 0.03
        fields = sidecar(file.with_suffix("").with_suffix(".json"))
        assert fields["EchoTime"] == (0.008 if "echo-2" in entities else 0.004)
        assert fields["InversionTime"] == (0.4 if "inv-2" in entities else 0.05)
    (tmp_path / "set/dataset_description.json").write_text("{}")
    assert not validate_bids(str(tmp_path / "set"), suppress_errors=True)["path_tracking"]
    recon(scan, tmp_path / "plain.nii")
    assert sidecar(tmp_path / "plain.json")["InversionTimes"] == [0.05, 0.4]


def test_a_folder_of_echoes_resumes_and_keeps_the_users_fields(tmp_path):
    scans, out = tmp_path / "scans", tmp_path / "out"

    def redone(echoes=None):
        if echoes:
            (scan := scans / "sub-1_task-a_bold.h5").unlink(missing_ok=True)
            series(scan, {"contrast": echoes, "repetition": 2}, TR=[10], TE=[4, 8, 12][:echoes])
        before = {file: file.stat().st_ino for file in out.glob("*")}
        recon(scans, out)
        return any(before.get(file) != file.stat().st_ino for file in out.iterdir())

    redone(1)
    add(out / "sub-1_task-a_bold.json", TaskName="Tapping")
    assert redone(3)
    assert not redone()
    (out / "sub-1_task-a_echo-2_bold.nii.gz").unlink()
    assert redone()
    assert len(list(out.iterdir())) == 6
    fields = sidecar(out / "sub-1_task-a_echo-2_bold.json")
    header = nibabel.load(out / "sub-1_task-a_echo-2_bold.nii.gz").header
    assert (fields["TaskName"], fields["EchoTime"], fields["RepetitionTime"]) == (
        "Tapping",
        0.008,
        1,
    )
    assert (header["dim"][0], header["dim"][4], header["pixdim"][4]) == (4, 2, 1)
    assert redone(2)
    assert [file.name for file in out.glob("*echo-3*")] == ["sub-1_task-a_echo-3_bold.json"]


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_users_fields_stay_and_our_stale_ones_go(tmp_path, overwrite):
    recon(series(tmp_path / "a.h5", {}, TE=[4], TI=[50]), tmp_path / "a.nii.gz")
    theirs = {"TaskName": "rést", "FlipAngle": 30.0, "software": "mine"}
    add(tmp_path / "a.json", **theirs)
    for _ in range(2):
        scan = series(tmp_path / f"b{_}.h5", {}, TE=[9])
        recon(scan, tmp_path / "a.nii.gz", overwrite=overwrite)
        fields = sidecar(tmp_path / "a.json")
        assert fields.items() >= (theirs | {"EchoTime": 0.009}).items()
        assert "InversionTime" not in fields


def test_the_sidecar_names_the_model(tmp_path):
    image = unfoldr.Image(
        np.ones((4, 4), "f4"), ("y", "x"), Header("npy"), {**SOFTWARE, "model": "denoiser 1a2b"}
    )
    write_sidecar(tmp_path / "a.nii", image, None)
    assert json.loads((tmp_path / "a.json").read_text())["ReconstructionModel"] == "denoiser 1a2b"
