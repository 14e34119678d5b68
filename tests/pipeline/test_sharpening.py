"""``--sharpen``, against finer scans and NumPy's transform."""

import nibabel
import numpy as np
import pytest

from benchmarks.raw_files import coil_images, combined, lines_of, transform, write_mrd
from tests.simulated import head
from unfoldr import reconstruct


def middle(kspace, *shape):
    starts = (
        size // 2 - width // 2
        for size, width in zip(kspace.shape[-len(shape) :], shape, strict=True)
    )
    return kspace[..., *(slice(at, at + width) for at, width in zip(starts, shape, strict=True))]


def padded(kspace, *shape):
    whole = np.zeros((*kspace.shape[: -len(shape)], *shape), kspace.dtype)
    middle(whole, *kspace.shape[-len(shape) :])[:] = kspace
    return whole


def gain(truth, plain, sharp):
    return 20 * np.log10(np.linalg.norm(plain - truth) / np.linalg.norm(sharp - truth))


@pytest.mark.parametrize(("coils", "noise"), [(1, 0.005), (4, 0.0)])
def test_a_halved_scan_comes_closer_to_the_whole_and_keeps_its_samples(coils, noise, tmp_path):
    full = head(coils, (62, 64), noise).numpy()
    half, file = middle(full, 31, 32), tmp_path / "k.npy"
    sharp, error = reconstruct(half, sharpen=True, uncertainty=True, kspace=file)
    truth = 2 * combined(full)
    assert gain(truth, 2 * combined(padded(half, 62, 64)), sharp) > 1
    assert sharp.mean() == pytest.approx(combined(half).mean(), rel=0.08)
    assert 0.5 < np.linalg.norm(error) / np.linalg.norm(sharp - truth) < 2
    assert np.array_equal(middle(np.load(file), 31, 32), 2 * half)
    np.testing.assert_allclose(combined(np.load(file)), sharp, atol=1e-4)


def test_a_box_loses_its_ringing():
    fine = np.zeros((256, 256))
    fine[67:197, 50:211] = 1
    half = middle(transform(fine), 32, 32) / 8
    sharp, rung = (
        reconstruct(half, sharpen=True),
        2 * abs(transform(padded(half, 64, 64), inverse=True)),
    )
    inside = np.s_[20:46, 16:50]
    assert sharp[inside].std() < rung[inside].std() / 3
    assert sharp[inside].mean() == pytest.approx(1, abs=0.01)


def test_a_volume_is_sharpened_along_y_and_x_and_not_along_z(tmp_path):
    full = transform(head(2, (32, 48), 0.003).numpy(), inverse=True)[:, None] * [[[1]], [[0.6]]]
    full = transform(full, (1, 2, 3)).astype(np.complex64)
    half, file = middle(full, 16, 24), tmp_path / "k.npy"
    sharp = reconstruct(half, axes="coil,kz,ky,kx", sharpen=True, kspace=file)
    truth, plain = (2 * combined(each, (1, 2, 3)) for each in (full, padded(half, 32, 48)))
    assert gain(truth, plain, sharp) > 0.5
    np.testing.assert_allclose(middle(np.load(file), 16, 24), 2 * half, atol=1e-4)


def test_the_pixels_stay_in_their_places_in_the_patient(tmp_path):
    place = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}
    images = np.pad(coil_images((15, 16)), [(0, 0), (0, 0), (8, 8)])
    lines = lines_of(transform(images), position=(5, -7, 3), **place)
    scan = write_mrd(tmp_path / "scan.h5", lines, (32, 15, 1), (16, 15, 1))

    def centre_of_mass(name, **options):
        reconstruct(scan, tmp_path / name, **options)
        volume = nibabel.load(tmp_path / name)
        power, places = volume.get_fdata() ** 2, np.indices(volume.shape)
        return volume.shape, volume.affine @ [*(places * power).sum((1, 2, 3)) / power.sum(), 1]

    (_, plain), (shape, sharp) = centre_of_mass("a.nii"), centre_of_mass("b.nii", sharpen=True)
    assert shape == (32, 30, 1)
    pixel = nibabel.load(tmp_path / "b.nii").header.get_zooms()[0]
    np.testing.assert_allclose(sharp, plain, atol=0.2 * pixel)


def test_a_filtered_liver_is_not_given_edges_that_it_never_had(data):
    full = transform(np.load(data / "more-scans" / "image_liver_echoes.npy")[:1])
    half = middle(full, 80, 128)
    plain, sharp = 2 * combined(padded(half, 160, 256)), reconstruct(half, sharpen=True)
    assert gain(2 * combined(full), plain, sharp) > 0.3
