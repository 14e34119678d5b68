"""NIfTI, DICOM and PNG: what a viewer shows, and where."""

import json
import shutil
import subprocess
from dataclasses import replace

import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
from pydicom.pixels import apply_modality_lut, apply_voi_lut
from scipy.spatial.transform import Rotation

import unfoldr
from benchmarks.raw_files import (
    coil_images,
    combined,
    error,
    lines_of,
    protocol,
    transform,
    write_mrd,
    write_twix,
)
from unfoldr.io.images import dicom
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.image import Image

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


def physical(dataset):
    (mapping,) = dataset.RealWorldValueMappingSequence
    return dataset.pixel_array * mapping.RealWorldValueSlope + mapping.RealWorldValueIntercept


def drawn_by_dcmtk(file):
    if not shutil.which("dcmj2pnm"):
        pytest.skip("needs Debian's dcmtk")
    command = ["dcmj2pnm", "+Wi", "1", "+on", file, file.with_suffix(".png")]
    subprocess.run(command, check=True, capture_output=True)
    with PIL.Image.open(file.with_suffix(".png")) as picture:
        return np.asarray(picture, float)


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
    turn = (second.pixel_array.astype(int) - first.pixel_array) * second.RescaleSlope * np.pi / 4096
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
            file.suffix in (".cfl", ".json")
            or f"unfoldr {unfoldr.__version__}".encode() in file.read_bytes()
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
    assert error(physical(dataset), picture) < 1e-3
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


@pytest.mark.parametrize("scale", [1e-8, 1, 30, 1e4, 1e12])
def test_every_viewer_draws_the_picture_at_any_scale(write, tmp_path, scale):
    np.save(tmp_path / "k.npy", kspace := transform(coil_images((24, 20))) * scale)
    picture = combined(kspace)
    with PIL.Image.open(write(tmp_path / "k.npy", "quick.png")) as sheet:
        greys = np.asarray(sheet, float)
    assert error(greys, 255 * picture / picture.max()) < 0.02
    dataset = pydicom.dcmread(file := write(tmp_path / "k.npy", "a.dcm"))
    assert error(physical(dataset), picture) < 1e-4
    rescaled = apply_modality_lut(dataset.pixel_array, dataset)
    assert (error(rescaled, picture) < 1e-4) == (scale == 1e4)
    shown = apply_voi_lut(rescaled, dataset)
    assert abs(255 * shown / shown.max() - greys).max() <= 1.5
    assert abs(drawn_by_dcmtk(file) - greys).max() <= 1.5
    check_with_dciodvfy([file])
    if not shutil.which("gdcmimg"):
        pytest.skip("needs Debian's libgdcm-tools")
    subprocess.run(["gdcmimg", file, tmp_path / "a.pgm"], check=True, capture_output=True)
    levels = np.frombuffer((tmp_path / "a.pgm").read_bytes()[-2 * picture.size :], ">u2")
    assert error(levels.reshape(24, 20), 32767 * picture / picture.max()) < 1e-4


def test_dcmtk_draws_the_phase_from_black_to_white(write, tmp_path):
    np.save(tmp_path / "k.npy", transform(coil_images((24, 20), 1)))
    phase = np.angle(np.load(write(tmp_path / "k.npy", "a.npy", "--complex")))
    file = write(tmp_path / "k.npy", "a.dcm", "--complex").with_name("a_0002.dcm")
    assert abs(physical(pydicom.dcmread(file)) - phase).max() < 1e-3
    assert abs(drawn_by_dcmtk(file) - 255 * (phase / (2 * np.pi) + 0.5)).max() <= 1.5


def test_the_window_shows_the_heart_beside_its_fat(write, data):
    source = data / "scans" / "heart10.npy"
    with PIL.Image.open(write(source, "a.png")) as sheet:
        greys = np.asarray(sheet, float)
    assert 130 < np.median(greys[45:55, 80:95]) < 230  # The blood of the right ventricle.
    assert (greys == 255).mean() < 0.03
    assert abs(drawn_by_dcmtk(write(source, "b.dcm")) - greys).max() <= 1.5


def test_a_picture_and_its_uncertainty_are_two_series_of_one_study(tmp_path):
    def written(name, pixels):
        plain = Image(pixels, ("y", "x"), Header("npy"), {"software": "unfoldr"})
        spread = replace(
            plain, pixels=pixels * 0 + 1, provenance={**plain.provenance, "content": "uncertainty"}
        )
        image = replace(plain, companions={"uncertainty": spread})
        for file, each in ((f"{name}.dcm", image), (f"{name}-error.dcm", image.uncertainty)):
            dicom.write_dicom(tmp_path / file, each)
            yield pydicom.dcmread(tmp_path / file)

    picture, spread = written("a", np.eye(8, dtype="f4"))
    _, other = written("b", 2 * np.eye(8, dtype="f4"))
    for key in ("StudyInstanceUID", "FrameOfReferenceUID"):
        assert picture[key] == spread[key] != other[key]
    for key in ("SeriesInstanceUID", "SOPInstanceUID"):
        assert picture[key] != spread[key] != other[key]
    assert picture.SeriesNumber != spread.SeriesNumber
    check_with_dciodvfy([tmp_path / "a-error.dcm"])


@pytest.mark.parametrize("format", ["h5", "dat"])
def test_a_cine_keeps_its_timing_and_the_patients_position(write, tmp_path, format):
    kspace = transform(np.pad(coil_images((16, 12)), ((0, 0), (0, 0), (6, 6))))
    if format == "h5":
        stamps = [{"phase": at, "physiology_time_stamp": (4 + 16 * at, 0, 0)} for at in range(3)]
        extra = """<measurementInformation><patientPosition>FFS</patientPosition>
        </measurementInformation><sequenceParameters><TR>3</TR><TE>1.5</TE><TI>250</TI>
        </sequenceParameters>"""
    else:
        stamps = [{"Phs": at, "PMUTimeStamp": 4 + 16 * at} for at in range(3)]
    lines = [line for fields in stamps for line in lines_of(kspace, **fields)]
    if format == "h5":
        source = write_mrd(tmp_path / "scan.h5", lines, (24, 16, 1), (12, 16, 1), extra=extra)
    else:
        times = {"alTR[0]": 3000, "alTE[0]": 1500, "alTI[0]": 250000, "sPrepPulses.ucInversion": 2}
        source = write_twix(tmp_path / "scan.dat", (protocol(12, 16, **times), lines))
    files = sorted(write(source, "series/a.dcm").parent.iterdir())
    datasets = [pydicom.dcmread(file) for file in files]
    assert [each.TriggerTime for each in datasets] == [10, 50, 90]
    assert (datasets[0].InversionTime, datasets[0].PatientPosition) == (250, "FFS")
    check_with_dciodvfy(files[:1])
    header = nibabel.load(write(source, "a.nii.gz")).header
    assert (header["pixdim"][4], header.get_xyzt_units()[1]) == (pytest.approx(0.04), "sec")
    ours = json.loads((tmp_path / "a.json").read_text())
    converted(files[0].parent)
    theirs = json.loads((tmp_path / "theirs.json").read_text())
    for key in ("EchoTime", "InversionTime", "PatientPosition"):
        assert ours[key] == theirs[key]
    assert ours["RepetitionTimeExcitation"] == theirs["RepetitionTime"]
    assert ours["RepetitionTime"] == pytest.approx(0.04)


def test_the_sidecar_lists_the_echoes_and_replaces_only_our_own(write, refused, tmp_path):
    source = scan(tmp_path, echoes=2)
    for _ in range(2):
        write(source, "a.nii.gz")
    sidecar = json.loads((tmp_path / "a.json").read_text())
    assert (sidecar["EchoTime"], sidecar["RepetitionTime"]) == ([0.005, 0.01], 0.5)
    assert "InversionTime" not in sidecar
    (tmp_path / "b.json").write_text('{"mine": 1}')
    assert "b.json" in refused("recon", source, "-o", tmp_path / "b.nii", "--method", "zero-filled")


def test_real_repetitions_are_as_far_apart_as_their_stamps(write, data):
    volume = nibabel.load(write(data / "scanner-files" / "ve11_two_repetitions.dat", "a.nii"))
    assert volume.header["pixdim"][4] == pytest.approx(128 * 0.010)


def test_twix_is_placed_as_the_scanner_places_it(write, data, tmp_path):
    """The scanner takes a Pulseq scan for an ordinary one, and so does this, once it is renamed."""
    content = (data / "more-files" / "vb19_sagittal.dat").read_bytes()
    (tmp_path / "a.dat").write_bytes(
        content.replace(b"pulseq", b"plain_").replace(b".seq", b".txt")
    )
    ours = pydicom.dcmread(write(tmp_path / "a.dat", "a.dcm"))
    theirs = pydicom.dcmread(data / "more-files" / "vb19_sagittal.dcm")
    assert ours.ImageOrientationPatient == theirs.ImageOrientationPatient
    assert ours.PatientPosition == theirs.PatientPosition
    # Our first column lies one pixel further back, since the transform runs the other way.
    assert np.subtract(ours.ImagePositionPatient, theirs.ImagePositionPatient) == pytest.approx(
        [0, 1, 0], abs=1e-3
    )
    shared = ours.pixel_array[:, :-1], theirs.pixel_array[:, 1:]
    assert np.corrcoef(*map(np.ravel, shared))[0, 1] > 0.999
