import warnings

import nibabel
import numpy as np
import pytest

from benchmarks.raw_files import (
    Line,
    coil_images,
    combined,
    error,
    lines_of,
    protocol,
    transform,
    write_twix,
)
from unfoldr.io.scans import open_scan

IMAGES = np.pad(coil_images((32, 28)), ((0, 0), (0, 0), (14, 14)))
KSPACE = transform(IMAGES)
PICTURE = combined(KSPACE)[:, 14:42]
PULSEQ = {"tSequenceFileName": '"%CustomerSeq%\\pulseq"'}


@pytest.fixture
def saved(tmp_path):
    def save(lines, *earlier, **settings):
        return write_twix(tmp_path / "scan.dat", *earlier, (protocol(28, 32, **settings), lines))

    return save


@pytest.mark.parametrize(
    ("name", "oversampled"),
    [
        ("ve11_gre_2ch", True),
        ("ve11_two_repetitions", True),
        ("vb19_pulseq_4ch", False),
        ("xa61_pulseq_16ch", False),
    ],
)
def test_real_samples_agree_with_pymapvbvd(data, name, oversampled):
    path = data / "scanner-files" / f"{name}.dat"
    with warnings.catch_warnings(action="ignore"):
        import mapvbvd

        twix = mapvbvd.mapVBVD(str(path), quiet=True)
        image = (twix[-1] if isinstance(twix, list) else twix).image
        image.flagRemoveOS, image.squeeze = False, True
        theirs = image[""].T  # ([repetition,] line, coil, column)
        del twix, image
    if oversampled:
        quarter = theirs.shape[-1] // 4
        theirs = transform(transform(theirs, [-1], inverse=True)[..., quarter:-quarter], [-1])
    with open_scan(path) as scan:
        ours = np.stack([kspace.samples.transpose(0, 1) for kspace in scan]).squeeze()
    assert error(ours, theirs) < 1e-6


def test_real_spectroscopy_is_refused_by_name(rejected, data):
    assert "This is spectroscopy" in rejected(data / "scanner-files" / "ve11_spectroscopy.twix")


@pytest.mark.parametrize("name", ["ve11_gre_2ch.dat", "skyra_prospective_r3.h5"])
def test_the_air_in_a_real_phantom_is_at_the_top(run, data, tmp_path, name):
    """These phantoms lay on the table, so their bubble shows which way is anterior."""
    run("recon", data / "scanner-files" / name, "-o", tmp_path / "a.nii", "--method", "zero-filled")
    picture = nibabel.as_closest_canonical(nibabel.load(tmp_path / "a.nii")).get_fdata()[..., 0]
    if name.endswith(".dat"):  # The air cuts the sphere off flat.
        widths = (picture > picture.max() / 3).sum(0)
        widths = widths[widths > 10]
        assert widths[-2] > 1.5 * widths[1]
    else:  # The bubble has a bright rim.
        assert np.unravel_index(picture.argmax(), picture.shape)[1] > 90


def test_only_a_pulseq_header_that_fits_the_lines_gives_a_voxel_size(data):
    for name, spacing in (("vb19_pulseq_4ch", (1, 1, 3)), ("xa61_pulseq_16ch", None)):
        with open_scan(data / "scanner-files" / f"{name}.dat") as scan:
            assert (scan.header.geometry.spacing, scan.header.geometry.placed) == (spacing, False)


def test_feedback_and_phase_correction_leave_the_image_unchanged(recon, saved):
    flags = "RTFEEDBACK", "HPFEEDBACK", "PHASESTABSCAN", "REFPHASESTABSCAN", "PHASCOR"
    lines = [Line(np.full((4, 56), 1e9), 16, (flag,)) for flag in flags] + lines_of(KSPACE)
    assert error(recon(saved(lines)), PICTURE) < 1e-6


def test_noise_comes_from_an_earlier_measurement(recon, saved):
    noise = np.random.default_rng(0).normal(size=(4, 32, 256, 2)) @ [1, 1j]
    adjustment = lines_of(noise, None, ("NOISEADJSCAN",)) + lines_of(5 * KSPACE)
    source = saved(lines_of(KSPACE), (protocol(28, 32, tProtocolName='"AdjCoilSens"'), adjustment))
    with open_scan(source) as scan:
        assert error(scan[0].noise.numpy(), 2 * np.eye(4) * 5 / 10) < 0.06
    assert error(recon(source), PICTURE) < 1e-6
    assert error(recon(source, "--variable", 0), 5 * PICTURE) < 1e-6


@pytest.mark.parametrize(("mode", "gain", "measured"), [(2, 1, 24), (4, 30, 16)])
def test_embedded_and_separate_calibration(recon, saved, mode, gain, measured):
    lines = lines_of(gain * KSPACE, range(8, 24), ("PATREFSCAN",))
    source = saved(lines + lines_of(KSPACE, range(0, 32, 2)), sPat__ucRefScanMode=mode)
    with open_scan(source) as scan:
        assert scan[0].mask[:, 0].sum() == measured
    assert error(recon(source, method="grappa"), PICTURE) < 0.05


def test_bipolar_echoes_keep_their_phase_difference(recon, saved):
    second = (KSPACE * 0.5j)[..., ::-1]
    echoes = recon(
        saved(lines_of(KSPACE) + lines_of(second, None, ["REFLECT"], Eco=1)), "--complex"
    )
    assert error(echoes[1], 0.5j * echoes[0]) < 1e-5


def test_phase_oversampling_and_resolution(recon, saved):
    kspace = transform(np.pad(IMAGES, ((0, 0), (8, 8), (0, 0))))
    settings = {"sKSpace__dPhaseOversamplingForDialog": 0.5, "sKSpace__lPhaseEncodingLines": 36}
    picture = recon(saved(lines_of(kspace[:, 6:42]), **settings))
    kspace[:, :6] = kspace[:, 42:] = 0
    assert error(picture, combined(kspace)[8:40, 14:42]) < 1e-6


def test_a_3d_slab_with_slice_oversampling(recon, saved):
    images = IMAGES[:, None] * np.arange(1, 7)[:, None, None]
    kspace = transform(images, (1, 2, 3))
    lines = [line for kz in range(6) for line in lines_of(kspace[:, kz], Par=kz, CenterPar=3)]
    settings = {"lPartitions": 6, "lImagesPerSlab": 4, "dSliceOversamplingForDialog": 0.5}
    source = saved(lines, **{f"sKSpace__{name}": value for name, value in settings.items()})
    assert error(recon(source), np.arange(2, 6)[:, None, None] * PICTURE) < 1e-6
    with open_scan(source) as scan:
        assert scan.header.geometry.spacing == (2, 2, 1)


@pytest.mark.parametrize("first", [0, 8])
def test_pulseq_lines_give_the_matrix_and_its_centre(saved, first):
    kspace = transform(coil_images((40, 40)))
    rows = sorted({*range(first, 40, 2), *range(14, 26)})
    source = saved(lines_of(kspace[:, first:], np.subtract(rows, first), CenterLin=0), **PULSEQ)
    with open_scan(source) as scan:
        wanted = kspace * np.isin(np.arange(40), rows)[:, None]
        assert error(scan[0].samples.numpy(), wanted) < 1e-6


@pytest.mark.parametrize(
    ("lines", "settings", "words"),
    [
        (lines_of(KSPACE), {"sKSpace__ucTrajectory": 2}, "non-Cartesian (radial)"),
        (lines_of(KSPACE), {"sSliceAcceleration__lMultiBandFactor": 2}, "multiband"),
        (lines_of(KSPACE, None, ["SLICE_ACCEL_REFSCAN"]), {}, "no image lines"),
        ([Line(KSPACE[:, 16], ky) for ky in range(32)], PULSEQ, "non-Cartesian"),
        ([Line(KSPACE[:, ky], ky, (), {"TimeStamp": ky // 4}) for ky in range(32)], PULSEQ, "EPI"),
        ([Line(KSPACE[:, ky]) for ky in range(32)], PULSEQ, "unlabelled Pulseq"),
    ],
)
def test_other_kinds_of_scan_are_refused_by_name(rejected, saved, lines, settings, words):
    assert words in rejected(saved(lines, **settings))
