"""Public data sets as they are downloaded, and arrays with an axis of real and imaginary parts."""

import h5py
import numpy as np
import pytest
from scipy.io import savemat

import unfoldr
from unfoldr.errors import UnfoldrError
from unfoldr.io.scans import find_scans, open_scan


def transform(image, axes):
    return np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(image, axes), None, axes, "ortho"), axes)


def coil_images(rows=24, columns=20):
    """``(slice, y, x, coil)``."""
    y, x = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
    blob = np.exp(-(((y - 0.1) / 0.5) ** 4) - ((x + 0.2) / 0.4) ** 4) * (1.5 + x)
    coils = np.stack([1 + 0.7 * x, (1 - 0.7 * y) * 1j, 1 + 0.5j * y], -1)
    return np.array([1.0, 2.0])[:, None, None, None] * blob[..., None] * coils


def hdf5(path, **arrays):
    with h5py.File(path, "w", userblock_size=512 * (path.suffix == ".mat")) as file:
        file.update(arrays)
    if path.suffix == ".mat":
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def assert_gives(source, right, error=1e-4, **options):
    image = unfoldr.reconstruct(source, method="zero-filled", **options)
    pixels = np.asarray(getattr(image, "pixels", image))
    assert pixels.shape == right.shape
    assert np.linalg.norm(pixels - right) < error * np.linalg.norm(right)


@pytest.mark.parametrize(
    ("shape", "centred"), [((24, 20), False), ((24, 20), True), ((25, 21), False)]
)
def test_calgary_campinas_gives_the_transform_with_no_shifts(tmp_path, shape, centred):
    kspace = np.fft.fft2(images := coil_images(*shape), axes=(1, 2), norm="ortho")
    kspace = np.fft.fftshift(kspace, (1, 2)) if centred else kspace
    path = hdf5(tmp_path / "e1.h5", kspace=kspace.astype("c8", order="C").view("f4"))
    assert_gives(path, np.linalg.norm(images, axis=-1))


def test_skm_tea_has_its_echoes_before_its_coils(tmp_path):
    images = np.stack([coil_images(), coil_images() / 3], 3)
    path = hdf5(tmp_path / "MTR.h5", kspace=transform(images, (1, 2)), maps=images, target=images)
    assert_gives(path, np.linalg.norm(images, axis=-1), 0.02)


@pytest.mark.parametrize("name", ["kspace_full", "kspace_single_sub04"])
def test_cmrxrecon_is_known_by_its_variable_and_its_masks_are_no_scans(tmp_path, name):
    images = np.stack([coil_images().transpose(1, 2, 3, 0) * gain for gain in (1, 2, 3)], -1)
    right = abs(images := images[:, :, 0]) if "single" in name else np.linalg.norm(images, axis=2)
    kspace = transform(images, (0, 1)).T.astype("c8", order="C")
    path = hdf5(tmp_path / "cine.mat", **{name: kspace.view([("real", "f4"), ("imag", "f4")])})
    hdf5(tmp_path / "cine_mask.mat", mask04=np.ones((20, 24)))
    assert find_scans(tmp_path) == [path]
    assert_gives(path, right)


def test_fastmri_breast_is_a_stack_of_golden_stars_with_its_own_number_of_slices(tmp_path):
    images, at = coil_images(16, 16)[0], np.arange(16) - 8
    k = np.exp(1j * np.arange(34) * np.pi * (5**0.5 - 1) / 2)[:, None] * np.arange(-8, 8, 0.5)
    y, x = (np.exp(-2j * np.pi * part[..., None] * at / 16) for part in (k.imag, k.real))
    profile = np.exp(-((np.arange(8) - 3.5) ** 2) / 6)
    across = transform(profile, (0,))[2:]  # Partial Fourier.
    stars = np.einsum("sny,snx,yxc,z->sncz", y, x, images, across) / 16
    path = hdf5(tmp_path / "b.h5", kspace=[stars.real, stars.imag], temptv=np.zeros((8, 1, 16, 16)))
    assert_gives(path, profile[:, None, None] * np.linalg.norm(images, axis=-1), 0.1)


@pytest.mark.parametrize(
    ("axes", "split"),
    [
        ("slice,ky,kx,coil,complex", lambda k: np.stack([k.real, k.imag], -1)),
        ("complex,slice,ky,kx,coil", lambda k: np.stack([k.real, k.imag])[None]),
        ("slice,ky,kx,coil+complex", lambda k: k.copy(order="C").view("f8")),
        ("slice,ky,kx,complex+coil", lambda k: np.concatenate([k.real, k.imag], -1)),
        ("slice+complex,ky,kx,coil", lambda k: np.stack([k.real, k.imag], 1).reshape(4, 24, 20, 3)),
    ],
)
def test_axes_can_name_the_real_and_imaginary_parts(tmp_path, axes, split):
    parts, right = split(transform(coil_images(), (1, 2))), np.linalg.norm(coil_images(), axis=-1)
    np.save(tmp_path / "a.npy", parts)
    np.savez(tmp_path / "a.npz", samples=parts)
    savemat(tmp_path / "a.mat", {"samples": parts})
    hdf5(tmp_path / "a.h5", kspace=parts, reconstruction_rss=right)
    for source in (parts, *tmp_path.iterdir()):
        assert_gives(source, right, axes=axes)


@pytest.mark.parametrize(
    ("array", "axes"),
    [
        (np.ones((8, 8, 3)), "ky,kx,complex"),
        (np.ones((8, 8, 3)), "ky,kx,coil+complex"),
        (np.ones((8, 8, 2), "c8"), "ky,kx,complex"),
        (np.ones((8, 8, 2)), "coil,ky,kx,complex"),
        (np.ones((2, 8, 8, 2)), "complex,ky,kx,complex"),
    ],
)
def test_parts_that_do_not_fit_are_refused(tmp_path, array, axes):
    np.save(path := tmp_path / "a.npy", array)
    with pytest.raises(UnfoldrError, match="real and imaginary parts"), open_scan(path, axes):
        pass


@pytest.mark.parametrize("name", ["calgary.h5", "skm_tea.h5", "cmrxrecon.mat", "fastmri_breast.h5"])
def test_the_examples_open_with_no_options(data, name):
    pixels = np.asarray(unfoldr.reconstruct(data / "failing" / name, method="zero-filled").pixels)
    right = np.load(data / "failing" / f"{name.split('.')[0]}_right.npy")
    assert pixels.shape == right.shape
    assert np.corrcoef(pixels.ravel(), right.ravel())[0, 1] > 0.97
