"""Is an array centred Cartesian k-space? Real k-space must always pass."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import unfoldr
from tests.simulated import head, picture_of, sampled
from unfoldr import UnfoldrError, reconstruct
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.core.metrics import psnr
from unfoldr.io.pictures import read_pictures
from unfoldr.mri.data.masks import make_mask

Y, X = torch.meshgrid(*[torch.arange(64.0) - 32] * 2, indexing="ij")
PLAIN = {"method": "zero-filled"}


def test_it_says_how_the_axes_were_read(run, tmp_path):
    np.save(scan := tmp_path / "k.npy", head(4, (40, 48)))
    assert "Read as coil,ky,kx (4×40×48)" in run("recon", scan, "-o", tmp_path / "a.npy").err
    assert "Read as coil,ky,kx" in run("info", scan).out


@settings(max_examples=60)
@given(
    st.sampled_from([1, 2, 5, 12]),
    st.sampled_from([(4, 64), (16, 16), (33, 64), (64, 40), (64, 64)]),
    st.sampled_from([0, 0.003, 0.03, 0.3, 30]),
    st.sampled_from([1, 2, 5]),
    st.sampled_from([1, 2, 8, 64]),
    st.integers(-12, 12),
)
def test_cartesian_kspace_passes_however_noisy_small_or_sparse(coils, shape, level, rate, size, at):
    if coils > min(shape):
        coils = 1
    images = ifft(head(coils, (64, 64), 0.0)) * (torch.hypot(Y - at, X) < size)
    samples = resize(fft(images), shape)
    samples = samples + level * images.abs().max() * torch.randn(
        samples.shape, dtype=torch.cfloat, generator=torch.manual_seed(0)
    )
    samples = samples * make_mask("line", shape, rate, shape[0] // 4)
    np.testing.assert_allclose(reconstruct(samples, **PLAIN), picture_of(samples), atol=1e-3)


@pytest.mark.parametrize("thing", [(Y == 0) & (X.abs() < 20), (Y == 0) & (X == 0), Y % 8 == 0])
def test_the_kspace_of_lines_and_points_passes_as_it_is(thing):
    np.testing.assert_allclose(
        reconstruct(fft(thing + 0j), complex=True, **PLAIN), thing + 0j, atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("trajectories/radial_delays_16ch.cfl", "radial or spiral"),
        ("trajectories/spiral_20ch.mat", "radial or spiral"),
        *(
            (f"more-scans/image_{part}.npy", "holds images")
            for part in ("knee", "heart", "sagittal")
        ),
    ],
)
def test_real_arrays_of_other_kinds_are_refused(data, name, cause):
    with pytest.raises(UnfoldrError, match=cause):
        unfoldr.info(data / name)


@pytest.mark.parametrize("images", [ifft(head()), (torch.hypot(Y, X) < 20) + 0j])
def test_images_are_refused(images):
    with pytest.raises(UnfoldrError, match="holds images"):
        reconstruct(images)


def test_spokes_are_refused():
    angles, radii = torch.arange(30) * torch.pi / 30, torch.arange(64.0) - 32
    ky, kx = torch.outer(angles.sin(), radii), torch.outer(angles.cos(), radii)
    waves = torch.exp(
        -2j * torch.pi * (ky[..., None] * Y.flatten() + kx[..., None] * X.flatten()) / 64
    )
    with pytest.raises(UnfoldrError, match="--trajectory"):
        reconstruct(torch.einsum("snp,cp->csn", waves, ifft(head(4)).flatten(1)))


def test_slices_and_partitions_do_not_pass_for_coils(data):
    volume = torch.from_numpy(read_pictures(data / "anatomy/patient19/study2_T1W.nii.gz")) + 0j
    slices = resize(fft(volume[len(volume) // 2 - 10 :][:20]), (64, 64))
    with pytest.raises(UnfoldrError, match="--axes slice,ky,kx"):
        reconstruct(slices)
    assert reconstruct(slices, axes="slice,ky,kx").shape == (20, 64, 64)
    scan = resize(
        fft(volume * torch.tensor([1, 2, 1j, -1]).reshape(4, 1, 1, 1), (1, 2, 3)), (32, 64, 64)
    )
    with pytest.raises(UnfoldrError, match="--axes coil,kz,ky,kx"):
        reconstruct(scan)
    with pytest.raises(UnfoldrError, match="--axes kz,coil,ky,kx"):
        reconstruct(scan.transpose(0, 1))


@pytest.mark.parametrize("shift", [(0, 20), (11, 0), (-14, -18), (32, 32)])
def test_kspace_off_its_centre_gives_the_same_picture(shift):
    samples = sampled(head()).samples
    wanted = psnr(picture_of(head()), reconstruct(samples, method="l1-wavelet"))
    score = psnr(picture_of(head()), reconstruct(samples.roll(shift, (1, 2)), method="l1-wavelet"))
    assert score > wanted - 0.5


def test_a_plain_fft_gives_its_image_back():
    images = ifft(head())
    np.testing.assert_allclose(
        reconstruct(torch.fft.fft2(images, norm="ortho")), images.norm(dim=0), atol=1e-5
    )


@pytest.mark.parametrize("axis", [1, 2])
def test_partial_fourier_needs_no_padding(axis):
    full, fast = (
        each.narrow(axis, 24, 72)
        for each in (head(8, (96, 96)), sampled(head(8, (96, 96))).samples)
    )
    plain = psnr(picture_of(full), picture_of(fast))
    assert psnr(picture_of(full), reconstruct(fast)) > plain + 12


def test_a_spike_is_not_taken_for_the_centre():
    samples = head().clone()
    samples[:, 9, 50] = 5 * samples.abs().max()
    picture = reconstruct(samples[0], complex=True, repair=False)
    np.testing.assert_allclose(picture, ifft(samples[0]), atol=1e-4)


def test_a_zero_at_dc_is_no_undersampling():
    samples = head().clone()
    samples[:, 32, 32] = 0
    np.testing.assert_allclose(reconstruct(samples), picture_of(samples), atol=1e-5)
    with pytest.raises(UnfoldrError, match="k = 0 is zero"):
        reconstruct(sampled(samples).samples)


def test_an_arrays_averages_are_brought_to_one_phase():
    drifting = head() * torch.exp(1j * torch.tensor([0, 0.9, 2.0])).reshape(3, 1, 1, 1)
    picture = reconstruct(drifting, axes="average,coil,ky,kx")
    np.testing.assert_allclose(picture, picture_of(head()), atol=1e-4)
