import json

import h5py
import numpy as np
import pytest
import torch

from benchmarks.raw_files import coil_images, combined, error, transform
from unfoldr.io.arrays.fastmri_output import write_training_file
from unfoldr.io.scans import open_scan

KSPACE = np.stack([transform(coil_images((48, 36), seed=seed)) for seed in range(2)])


def header(recon=(24, 25), last=35, centre=18):
    return f"""<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>
    <encodedSpace><matrixSize><x>48</x><y>36</y><z>1</z></matrixSize></encodedSpace>
    <reconSpace><matrixSize><x>{recon[0]}</x><y>{recon[1]}</y><z>1</z></matrixSize></reconSpace>
    <encodingLimits><kspace_encoding_step_1><maximum>{last}</maximum><center>{centre}</center>
    </kspace_encoding_step_1></encodingLimits></encoding></ismrmrdHeader>"""


@pytest.fixture
def saved(tmp_path):
    def save(kspace=KSPACE, xml=None, **datasets):
        with h5py.File(tmp_path / "file.h5", "w") as file:
            file.update(kspace=kspace.astype("c8"), ismrmrd_header=xml or header(), **datasets)
            file.attrs["patient_id"] = "secret-patient"
        return tmp_path / "file.h5"

    return save


def test_results_have_the_submission_layout_and_no_patient(run, saved, tmp_path):
    run("recon", saved(), "-o", tmp_path / "out.h5", "--method", "zero-filled")
    with h5py.File(tmp_path / "out.h5") as file:
        assert error(file["reconstruction"][()], combined(KSPACE)[:, 12:36, 5:30]) < 1e-6
        assert file.attrs["method"] == "zero-filled"
    assert b"secret" not in (tmp_path / "out.h5").read_bytes()


def test_the_target_decides_the_crop_and_a_single_coil_has_no_axis(recon, saved):
    source = saved(KSPACE[:, 0], reconstruction_esc=np.zeros((2, 20, 20)))
    assert error(recon(source), combined(KSPACE[:, :1])[:, 14:34, 8:28]) < 1e-6


def test_a_picture_narrower_than_the_recon_size_is_cropped_square(recon, saved):
    assert error(recon(saved(xml=header((40, 40)))), combined(KSPACE)[:, 6:42]) < 1e-6


@pytest.mark.parametrize("kind", [bool, np.float32])
def test_values_in_the_padding_or_off_the_mask_change_nothing(recon, saved, kind):
    mask = (np.arange(36) % 2 == 0) | (abs(np.arange(36) - 18) < 7)
    measured = mask & (np.arange(36) >= 4) & (np.arange(36) < 32)
    options = {"xml": header(last=27, centre=14), "mask": mask.astype(kind)}
    clean = recon(saved(KSPACE * measured, **options), method="grappa")
    source = saved(np.where(measured, KSPACE, np.nan), **options)
    assert np.array_equal(recon(source, method="grappa"), clean)
    with open_scan(source) as scan:
        assert scan[0].sampling.acceleration == 28 / measured.sum()


def test_a_real_header_gives_padding_crop_and_voxel_size(run, saved, data):
    xml = (data / "scanner-files" / "fastmri_brain_header.xml").read_bytes()
    found = json.loads(run("info", saved(np.ones((1, 2, 640, 264)), xml), "--json").out)
    assert (found["matrix"], found["acquired"]) == ([640, 264], [640, 198])
    assert (found["image"], found["acceleration"]) == ([320, 260], 1)
    assert found["voxel_mm"] == pytest.approx([0.6875, 0.6872, 5], abs=1e-4)


def test_undersampling_gives_the_test_layout(run, recon, saved, tmp_path):
    run("undersample", saved(), "-o", tmp_path / "test.h5", "--accel", 3, "--acs", 8)
    with h5py.File(tmp_path / "test.h5") as file:
        mask = file["mask"][()]
        assert np.array_equal(mask, (np.arange(36) % 3 == 0) | (abs(np.arange(36) - 17.5) < 4))
        assert np.array_equal(file["kspace"], (KSPACE * mask).astype("c8"))
        assert {"acceleration", "num_low_frequency"} <= set(file.attrs)
        assert "patient_id" not in file.attrs
    assert error(recon(tmp_path / "test.h5"), combined(KSPACE * mask)[:, 12:36, 5:30]) < 1e-6


def test_a_training_file_reads_back_with_its_target_and_subject(recon, tmp_path):
    subjects = []
    for name in "aab":
        write_training_file(tmp_path / "t.h5", iter(torch.from_numpy(KSPACE)), subject=name)
        with open_scan(tmp_path / "t.h5") as scan:
            assert scan.header.simulated
            assert error(scan[1].samples.numpy(), KSPACE[1]) < 1e-6
            subjects.append(scan.subject)
    assert subjects[0] == subjects[1] != subjects[2]
    with h5py.File(tmp_path / "t.h5") as file:  # A caller may have it open too.
        assert error(recon(tmp_path / "t.h5"), file["reconstruction_rss"][()]) < 1e-6
        assert file.attrs["max"] == pytest.approx(combined(KSPACE).max())


@pytest.mark.parametrize("shape", [(1, 54, 42, 4), (54, 42, 4), (2, 54, 42, 12), (54, 42, 12)])
@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("extra", [{}, {"ismrmrd_header": header()}])
def test_a_kspace_with_its_coils_last_needs_axes(recon, rejected, tmp_path, shape, centred, extra):
    kspace = transform(coil_images(shape[-3:-1], shape[-1]))
    stored = np.moveaxis(kspace if centred else np.fft.ifftshift(kspace, (1, 2)), 0, -1)
    with h5py.File(source := tmp_path / "scan.h5", "w") as file:
        file.update(kspace=np.broadcast_to(stored, shape), **extra)
    assert "another order" in rejected(source)
    if not extra:
        found = recon(source, "--axes", "slice," * (len(shape) - 3) + "kx,ky,coil")
        assert error(found.reshape(-1, 54, 42)[0], combined(kspace)) < 1e-5
