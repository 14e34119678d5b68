"""Noise and g-factor maps against formulas and true repeats, and the choice of combination."""

import json

import nibabel
import numpy as np
import pydicom
import pytest
import torch

from benchmarks.noise_maps import against_formula
from tests.simulated import centred_ifft, head, picture_of
from unfoldr import UnfoldrError, reconstruct
from unfoldr.core.fourier import fft
from unfoldr.mri.covariance import noise_covariance
from unfoldr.mri.data.kspace import KSpace, Shots
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.noncartesian.designs import spokes
from unfoldr.mri.noncartesian.nufft import Nufft
from unfoldr.mri.simulation.coils import coil_maps

CLEAN = head(4, (96, 96), 0.0).numpy()
INSIDE = picture_of(CLEAN).numpy() > 0.15
MIXING = 0.03 * (np.diag([1, 1.4, 0.7, 1]) + 0.3j * np.eye(4, k=1))


def noise(shape, seed=0):
    white = np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j] / 2**0.5
    return np.einsum("dc,...cyx->...dyx", MIXING, white).astype(np.complex64)


def repeat():
    return CLEAN + noise(CLEAN.shape)


def error(found, wanted):
    return np.median(abs(found / wanted - 1)[..., INSIDE])


@pytest.mark.parametrize("kind", ["line", "poisson", "radial"])
def test_the_covariance_is_found_under_aliasing(kind):
    if kind == "radial":
        points = spokes("golden", 30, 192, 96)
        samples = Nufft(torch.from_numpy(points.reshape(-1, 2)), (96, 96))(centred_ifft(CLEAN))
        kspace = Shots.along(samples.reshape(4, 30, 192) + noise((4, 30, 192)), points, 96)
    else:
        kspace = KSpace.of(repeat(), make_mask(kind, (96, 96), 2, 12))
    found, true = noise_covariance(kspace).numpy(), MIXING @ MIXING.conj().T
    assert (found.trace().real / true.trace().real) ** 0.5 == pytest.approx(1, abs=0.15)
    assert np.linalg.norm(found - true) < 0.5 * np.linalg.norm(true)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_a_full_scan_has_the_noise_of_its_coils_and_a_g_of_1(scale):
    images = centred_ifft(CLEAN)
    wanted = np.linalg.norm(np.einsum("cd,cyx->dyx", MIXING.conj(), images), axis=0)
    wanted *= scale / np.linalg.norm(images, axis=0)
    image, found, g = reconstruct(repeat() * scale, noise_map=True, g_factor=True)
    assert np.array_equal(image, reconstruct(repeat() * scale))
    assert found.dtype == g.dtype == np.float32
    assert error(found, wanted / 2**0.5) < 0.08
    assert np.array_equal(g, np.ones_like(g))
    assert error(reconstruct(repeat() * scale, complex=True, noise_map=True)[1], wanted) < 0.08


def test_each_slice_has_its_own_level_and_an_empty_one_has_none():
    stack = np.stack([repeat(), 0 * CLEAN, CLEAN + 3 * noise(CLEAN.shape, 1)])
    _, found, g = reconstruct(torch.from_numpy(stack), noise_map=True, g_factor=True)
    assert error(found[2].numpy(), 3 * found[0].numpy()) < 0.1
    assert not found[1].any()
    assert not g[1].any()


@pytest.mark.parametrize("gain", [1, 3, 0.01])
def test_a_noise_scan_counts_unless_its_level_cannot_be_the_scans(gain):
    plain = reconstruct(repeat(), noise_map=True)[1]
    given = reconstruct(repeat(), noise=gain * noise((4, 1, 2000), 1)[:, 0], noise_map=True)[1]
    assert error(given, plain) < 0.1


def test_grappa_agrees_with_true_repeats():
    small = head(4, (48, 48), 0.0).numpy()
    scans = (small + noise((31, *small.shape))) * make_mask("line", (48, 48), 2, 16).numpy()
    true = reconstruct(scans[1:], method="grappa", repair=False).std(0, ddof=1)
    found = reconstruct(scans[0], method="grappa", noise_map=True)[1]
    assert np.median(abs(found / true - 1)[picture_of(small) > 0.15]) < 0.15


def test_a_callable_runs_twice_and_its_map_is_that_of_the_finished_image():
    calls = []

    def halved(kspace):
        calls.append(kspace)
        return picture_of(kspace.samples.numpy()) / 2

    found = reconstruct(repeat(), method=halved, interpolate=2, noise_map=True)[1]
    assert (len(calls), found.shape) == (2, (192, 192))
    assert error(found[::2, ::2], reconstruct(repeat(), noise_map=True)[1] / 2) < 0.1


def test_sense_has_the_g_of_its_formula():
    formula, miss, _ = map(float, against_formula(3, 0.005, regularisation=0.0))
    assert formula > 1.2
    assert miss < 0.1


def test_each_map_is_a_file_and_a_series_of_its_own(run, tmp_path):
    np.save(scan := tmp_path / "scan.npy", repeat())
    names = "uncertainty", "noise-map", "g-factor"
    flags = [part for name in names for part in (f"--{name}", tmp_path / f"{name}.dcm")]
    run("recon", scan, "-o", tmp_path / "image.dcm", *flags)
    files = [pydicom.dcmread(tmp_path / f"{name}.dcm") for name in ("image", *names)]
    assert len({file.SeriesNumber for file in files}) == 4
    assert len({file.StudyInstanceUID for file in files}) == 1
    assert "g_factor" in files[3].SeriesDescription


def test_a_folder_resumes_until_another_map_is_asked_for(tmp_path):
    (scans := tmp_path / "scans").mkdir()
    np.save(scans / "a.npy", repeat())
    file, seen = tmp_path / "maps" / "a.nii.gz", []
    for name in ("noise_map", "noise_map", "g_factor"):
        reconstruct(scans, tmp_path / "out", format="nii.gz", **{name: file.parent})
        record = json.loads(nibabel.load(file).header.extensions[0].get_content())
        assert record["content"] == name
        seen.append(file.stat().st_mtime_ns)
    assert seen[0] == seen[1] != seen[2]


B_VALUES = np.array([0, 1000, 2000, 3000])
Y, X = np.ogrid[-1:1:48j, -1:1:48j]


def diffusion():
    """A disc with an ADC of 0.8, and another phase in each image."""
    maps = coil_maps(16, (48, 48), (0.8, 0.8), np.random.default_rng(1))
    weights = np.exp(-0.8e-3 * B_VALUES[:, None, None] + 1j * np.arange(4)[:, None, None] * X * Y)
    images = (maps / maps.norm(dim=0)).numpy() * (weights * (np.hypot(Y, X) < 0.8))[:, None]
    white = np.random.default_rng(0).normal(size=(*images.shape, 2)) @ [1, 1j]
    return (fft(images) + 0.02 * white).astype(np.complex64)


def adc(images):
    return -1e3 * np.polyfit(B_VALUES, np.log(images[:, np.hypot(Y, X) < 0.7].mean(1)), 1)[0]


@pytest.mark.parametrize(
    ("axis", "combine", "wanted"),
    [("b", None, 0.8), ("set", "sense", 0.8), ("set", None, 0.65), ("echo", "rss", 0.65)],
)
def test_sense_has_no_floor_and_is_the_default_before_a_fit(axis, combine, wanted):
    images = reconstruct(diffusion(), axes=f"{axis},coil,ky,kx", combine=combine)
    assert adc(images) == pytest.approx(wanted, abs=0.015)


def test_rss_cannot_keep_the_phase():
    with pytest.raises(UnfoldrError, match="loses the phase"):
        reconstruct(repeat(), combine="rss", complex=True)
