import re

import h5py
import nibabel
import numpy as np
import pytest
from PIL import Image

import unfoldr
from tests.simulated import picture_of
from unfoldr.io.pictures import read_images
from unfoldr.mri.simulation.phantom import head_phantom

PICTURE = head_phantom(48, np.random.default_rng(0))[:, 4:44].numpy()


def volume(path, order=(0, 1, 2)):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.stack([PICTURE, 0 * PICTURE, PICTURE], -1).transpose(order)
    affine = np.diag([*np.array([1, 1, 4])[list(order)], 1])
    nibabel.save(nibabel.Nifti1Image((values * 900).astype(np.int16), affine), path)
    return path


def subjects(folder):
    found = {}
    for file in sorted(folder.iterdir()):
        with unfoldr.open_scan(file) as scan:
            found[file.name] = scan.subject
    return found


def test_inputs_that_share_a_name_get_their_own_and_their_folders_subject(run, tmp_path):
    names = ["a/x/t1.nii.gz", "a/x/t1.nii", "b/x/t1.nii.gz"]
    run("simulate", *(volume(tmp_path / name) for name in names), "-o", tmp_path / "out")
    found = subjects(tmp_path / "out")
    assert len(found) == 3
    assert sorted(list(found.values()).count(each) for each in set(found.values())) == [1, 2]


def test_volumes_in_one_folder_are_a_subject_each(run, tmp_path):
    volume(tmp_path / "in/one.nii.gz"), volume(tmp_path / "in/TWO.NII")
    run("simulate", tmp_path / "in", "-o", tmp_path / "out", "--coils", 2)
    assert len(set(subjects(tmp_path / "out").values())) == 2


@pytest.mark.parametrize("names", [["Doe_1961/t1.nii", "Roe/t1.nii"], ["a/Doe.nii", "a/Roe.nii"]])
def test_no_name_is_carried_over_unasked(tmp_path, names):
    files = [volume(tmp_path / name) for name in names]
    for scan in unfoldr.simulate(files, tmp_path / "out", coils=2):
        with h5py.File(scan) as file:
            told = f"{scan.name} {dict(file.attrs)} {file['ismrmrd_header'][()]}"
        assert not re.search("Doe|Roe|t1", told)
    assert len(set(subjects(tmp_path / "out").values())) == 2
    named = unfoldr.simulate(files, tmp_path / "named", coils=2, keep_names=True)
    assert named[0].stem == names[0].removesuffix(".nii").replace("/", "_")


def test_separate_calls_keep_their_scans_and_subjects_apart(tmp_path):
    for folders in (["ann", "bob"], ["cy", "ann"]):
        files = [volume(tmp_path / folder / f"{folders[0]}.nii") for folder in folders]
        unfoldr.simulate(files, tmp_path / "out", coils=2)
    found = subjects(tmp_path / "out")
    assert (len(found), len(set(found.values()))) == (4, 3)


def test_the_scan_shows_the_slices_that_are_not_empty_and_repeats(tmp_path):
    source = volume(tmp_path / "head.nii")
    scans = []
    for _ in range(2):
        (file,) = unfoldr.simulate(source, tmp_path / "out", coils=5)
        with unfoldr.open_scan(file) as scan:
            scans.append(np.stack([plane.samples for plane in scan]))
            assert scan.header.simulated
    assert scans[0].shape == (2, 5, 48, 40)
    np.testing.assert_array_equal(*scans)
    assert np.corrcoef(picture_of(scans[0][0]).flatten(), PICTURE.flatten())[0, 1] > 0.9


def test_slices_are_found_along_any_axis(tmp_path):
    plain, turned = volume(tmp_path / "a.nii"), volume(tmp_path / "b.nii", (2, 0, 1))
    np.testing.assert_array_equal(read_images(plain), read_images(turned))


@pytest.mark.parametrize(("name", "mode"), [("a.PNG", "RGBA"), ("a.png", "I;16"), ("a.tif", "F")])
def test_pictures_of_any_depth_read_alike(tmp_path, name, mode):
    grey = (PICTURE * 200).astype(np.uint8)
    Image.fromarray(grey).convert(mode).save(tmp_path / name)
    np.testing.assert_allclose(read_images(tmp_path / name)[0], grey, atol=1e-3)


@pytest.mark.parametrize("name", ["z.nii.gz", "z.nii", "z.png", "z.npz", "z.npy"])
def test_a_damaged_input_leaves_nothing(refused, tmp_path, name):
    good, bad = volume(tmp_path / "good.nii.gz"), tmp_path / name
    whole = (volume(bad) if "nii" in name else good).read_bytes()
    bad.write_bytes(whole[: len(whole) * 6 // 10])
    assert "cut off" in refused("simulate", good, bad, "-o", tmp_path / "out", "--coils", 2)
    assert not (tmp_path / "out").exists()


def test_absurd_options_are_refused(refused, tmp_path):
    source = volume(tmp_path / "a.nii")
    assert "--coils" in refused("simulate", source, "-o", tmp_path / "out", "--coils", 0)
