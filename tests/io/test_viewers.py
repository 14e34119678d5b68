"""NIfTI, DICOM and PNG: what a viewer shows, and where."""

import json
import shutil
import subprocess

import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
from scipy.spatial.transform import Rotation

import unfoldr
from benchmarks.raw_files import error, lines_of, protocol, transform, write_mrd, write_twix

CENTRE = np.array([21.0, -34.0, 48.0])
MARKER = CENTRE + np.array([12.0, 3.0, -2.0])  # LPS: to the patient's left.
PATIENT = """<subjectInformation><patientName>Döe^Jane</patientName><patientID>id\\77</patientID>
<patientBirthdate>1970-02-03</patientBirthdate></subjectInformation>"""
TIMES = "<sequenceParameters><TR>500</TR><TE>5</TE><TE>10</TE></sequenceParameters>"
# Rows are readout, phase and slice. The last is left-handed.
TURNS = {
    "axial": Rotation.from_euler("xyz", [12, -9, 20], True).as_matrix(),
    "swapped": Rotation.from_euler("xyz", [170, 10, 100], True).as_matrix(),
    "sagittal": Rotation.from_euler("xyz", [5, 80, 15], True).as_matrix().T,
    "coronal": Rotation.from_euler("xyz", [75, 10, -8], True).as_matrix().T * [[1], [1], [-1]],
}


def blob(directions, spacing, shape=(12, 25, 30)):
    """``(z, y, x)`` with the marker in it."""
    offsets = np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) // 2
    places = CENTRE + (offsets[..., ::-1] * spacing) @ directions
    return np.exp(-np.square(places - MARKER).sum(-1) / 18)[None]


def scan(path, directions=TURNS["axial"], three_d=False, echoes=1, gaps=None):
    volume = blob(directions, (2, 2.4, 4))
    axes = dict(zip(("read_dir", "phase_dir", "slice_dir"), directions, strict=True))
    lines = []
    for echo in range(echoes):
        kspace = transform(volume, (1, 2, 3) if three_d else (2, 3)) * (0.5j) ** echo
        for counter, z in enumerate([*range(1, 12, 2), *range(0, 12, 2)]):
            centre = CENTRE + directions[2] * (gaps or (lambda z: 4 * (z - 6)))(z)
            place = (
                {"kspace_encode_step_2": z} if three_d else {"slice": counter, "position": centre}
            )
            lines += lines_of(
                kspace[:, z], **{"position": CENTRE, "contrast": echo, **axes, **place}
            )
    size, depth = (30, 25, 12 if three_d else 1), 48 if three_d else 3
    return write_mrd(path / "scan.h5", lines, size, fov=(60, 60, depth), extra=PATIENT + TIMES)


@pytest.fixture
def write(run, tmp_path):
    def call(source, name, *options):
        call.outcome = run(
            "recon", source, "-o", tmp_path / name, "--method", "zero-filled", *options
        )
        return tmp_path / name

    return call


def marker_in(path):
    volume = nibabel.load(path)
    weights = volume.get_fdata()
    index = [np.average(axis, weights=weights) for axis in np.indices(weights.shape)]
    return (volume.affine @ [*index, 1])[:3] * [-1, -1, 1]


def converted(series):
    if not shutil.which("dcm2niix"):
        pytest.skip("needs Debian's dcm2niix")
    command = ["dcm2niix", "-f", "theirs", "-o", series.parent, series]
    subprocess.run(command, check=True, capture_output=True)
    return nibabel.load(series.parent / "theirs.nii")


def check_with_dciodvfy(files):
    if not shutil.which("dciodvfy"):
        pytest.skip("needs Debian's dicom3tools")
    for file in files:
        report = subprocess.run(["dciodvfy", file], capture_output=True, text=True).stderr
        assert "MRImage" in report
        assert "Error" not in report


@pytest.mark.parametrize("three_d", [False, True])
@pytest.mark.parametrize("turn", TURNS)
def test_left_stays_left_in_nifti_and_dicom(write, tmp_path, turn, three_d):
    source = scan(tmp_path, TURNS[turn], three_d)
    ours = nibabel.load(write(source, "ours.nii.gz"))
    assert marker_in(tmp_path / "ours.nii.gz") == pytest.approx(MARKER, abs=0.05)
    assert np.allclose(ours.get_qform(coded=True)[0], ours.get_sform(coded=True)[0], atol=1e-3)
    series = write(source, "series/image.dcm").parent
    assert len(list(series.iterdir())) == 12
    check_with_dciodvfy([series / "image_0001.dcm"])
    theirs = converted(series)
    assert np.allclose(theirs.affine, ours.affine, atol=1e-3)
    assert np.allclose(theirs.get_fdata(), ours.get_fdata(), atol=1 / 32767)


def test_left_stays_left_from_twix(write, tmp_path):
    readout, phase, normal = directions = TURNS["axial"] * [[1], [1], [-1]]
    quaternion = Rotation.from_matrix(np.transpose([phase, readout, normal])).as_quat()
    # Siemens' samples have the opposite sign of k.
    kspace = transform(blob(directions, (2, 2, 4), (12, 24, 60)), inverse=True)
    lines = []
    for z in range(12):
        place = tuple(CENTRE + 4 * (z - 6) * normal - [0, 0, 30]), np.roll(quaternion, 1)
        lines += lines_of(kspace[:, z], Sli=11 - z, SliceData=place)
    source = write_twix(tmp_path / "scan.dat", (protocol(30, 24, lScanRegionPosTra=30), lines))
    assert marker_in(write(source, "ours.nii")) == pytest.approx(MARKER, abs=0.05)


def test_complex_echoes_keep_their_phases_and_times(write, tmp_path):
    source = scan(tmp_path, echoes=2)
    voxels = np.asarray(nibabel.load(write(source, "a.nii", "--complex")).dataobj)
    assert error(voxels[..., 1], 0.5j * voxels[..., 0]) < 1e-5
    files = sorted(write(source, "series/a.dcm", "--complex").parent.iterdir())
    first, second = (pydicom.dcmread(files[index]) for index in (30, 42))
    assert (first.ImageType[3], first.EchoTime, second.EchoTime) == ("P", 5, 10)
    turn = (second.pixel_array.astype(int) - first.pixel_array) * second.RescaleSlope
    assert np.median(turn % (2 * np.pi)) == pytest.approx(np.pi / 2, abs=1e-3)
    check_with_dciodvfy([files[0], files[-1]])


def test_uneven_slices_go_to_dicom_and_are_not_misplaced_in_nifti(write, refused, tmp_path):
    source = scan(tmp_path, gaps=lambda z: z * z)
    assert ".dcm" in refused("recon", source, "-o", tmp_path / "a.nii", "--method", "zero-filled")
    files = sorted(write(source, "series/a.dcm").parent.iterdir())
    places = [pydicom.dcmread(file).SliceLocation for file in files]
    assert np.diff(places) == pytest.approx(np.arange(1, 23, 2), abs=1e-3)


def test_the_patient_is_copied_only_on_request(run, write, tmp_path):
    source = scan(tmp_path)
    for suffix in ("dcm", "nii", "png", "npy", "cfl", "h5"):
        write(source, f"out/a.{suffix}", "--kspace", tmp_path / "out" / "k.h5")
        assert "Jane" not in write.outcome.err
    for file in (tmp_path / "out").iterdir():
        assert not any(word in file.read_bytes() for word in (b"Jane", b"1970", b"id 77"))
        assert (
            file.suffix == ".cfl" or f"unfoldr {unfoldr.__version__}".encode() in file.read_bytes()
        )
    assert "Jane" not in run("info", source).out + run("info", source, "--json").out
    file = write(source, "named/a.dcm", "--keep-patient").with_name("a_0001.dcm")
    named = pydicom.dcmread(file)
    assert (named.PatientName, named.PatientID) == ("Döe^Jane", "id 77")
    assert named.PatientBirthDate == "19700203"
    check_with_dciodvfy([file])


def test_unknown_geometry_is_marked_and_the_field_of_view_can_be_given(write, tmp_path):
    picture = blob(np.eye(3), (2, 2, 2))[0, 5] * 1e-7
    np.save(tmp_path / "k.npy", transform(picture))
    volume = nibabel.load(write(tmp_path / "k.npy", "a.nii.gz"))
    assert "geometry is unknown" in write.outcome.err
    assert (volume.header["qform_code"], volume.header["sform_code"]) == (0, 0)
    assert b"geometry unknown" in volume.header["descrip"].item()
    assert json.loads(volume.header.extensions[0].content)["method"] == "zero-filled"
    assert error(volume.get_fdata()[..., 0].T, picture) < 1e-6
    for fov, sizes in (("60x100x3", (2, 4, 3)), ("60", (2, 2, 2))):
        volume = nibabel.load(write(tmp_path / "k.npy", "a.nii.gz", "--fov", fov))
        assert volume.header.get_zooms() == sizes
    dataset = pydicom.dcmread(write(tmp_path / "k.npy", "a.dcm", "--fov", "60,100"))
    assert dataset.PixelSpacing == [4, 2]
    assert "geometry unknown" in dataset.SeriesDescription
    assert error(dataset.pixel_array * float(dataset.RescaleSlope), picture) < 1e-3
    check_with_dciodvfy([tmp_path / "a.dcm"])


def test_a_shorter_series_replaces_a_longer_one_and_spares_other_files(write, tmp_path):
    series = write(scan(tmp_path), "series/a.dcm").parent
    foreign = pydicom.dcmread(series / "a_0012.dcm")
    foreign.Manufacturer = "another"
    foreign.save_as(series / "a_0012.dcm")
    np.save(tmp_path / "k.npy", np.ones((8, 8), complex))
    write(tmp_path / "k.npy", "series/a_2024.dcm")
    write(tmp_path / "k.npy", "series/a.dcm")
    assert sorted(file.name for file in series.iterdir()) == ["a.dcm", "a_0012.dcm", "a_2024.dcm"]


def test_png_shows_all_slices_upright(write, tmp_path):
    with PIL.Image.open(write(scan(tmp_path, np.diag([-1.0, -1, 1])), "a.png")) as sheet:
        assert sheet.text["Method"] == "zero-filled"
        tiles = np.asarray(sheet).reshape(3, 25, 4, 30).sum((0, 2))
    assert np.unravel_index(tiles.argmax(), tiles.shape) == (13, 20)  # Left is on the right.


def test_a_real_series_of_tiny_values_survives_dicom(write, data, tmp_path):
    source = data / "scanner-files" / "ve11_two_repetitions.dat"
    ours, theirs = nibabel.load(write(source, "a.nii")), converted(write(source, "s/a.dcm").parent)
    assert np.allclose(theirs.affine, ours.affine, atol=1e-3)
    assert error(theirs.get_fdata(), ours.get_fdata()) < 1e-4
