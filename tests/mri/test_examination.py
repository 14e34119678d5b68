"""Is an array centred Cartesian k-space? Real k-space must always pass."""

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import unfoldr
from benchmarks.raw_files import combined, error, transform
from tests.simulated import head, picture_of, sampled
from unfoldr import UnfoldrError, reconstruct
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.core.metrics import psnr
from unfoldr.io.pictures import read_images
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
    volume = torch.from_numpy(read_images(data / "anatomy/patient19/study2_T1W.nii.gz")) + 0j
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


@pytest.mark.parametrize("late", [3, 5, 12])
@pytest.mark.parametrize(("pitch", "reach"), [(3, 4), (4, 5), (6, 7)])
def test_a_grid_phantom_with_a_late_echo_is_no_image(pitch, reach, late):
    y, x = np.mgrid[-32:32:0.5, -32:32:0.5]
    dots = (y % pitch < 1) & (x % pitch < 1) & (np.hypot(y, x) < reach)
    samples = transform(dots * np.exp(2j * np.pi * late * x / 64))[None, 32:96, 32:96]
    assert error(reconstruct(samples), combined(samples)) < 1e-5


@pytest.mark.parametrize("levels", [10, 30, 100])
def test_coarsely_rounded_samples_count_as_measured(levels):
    samples = head().numpy() * np.geomspace(1, 0.1, 8)[:, None, None]
    samples = np.round(samples * levels / abs(samples).max())
    assert error(reconstruct(samples, repair=False), combined(samples)) < 1e-5


def test_rounding_does_not_hide_undersampling():
    samples = np.round(sampled(head()).samples.numpy() * 100)
    assert error(reconstruct(samples) / 100, combined(head().numpy())) < 0.06


@pytest.mark.parametrize("axis", [0, 1])
def test_a_strong_middle_coil_or_slice_is_no_third_axis(axis):
    gains = 0.5 ** abs(np.arange(16) - 8.0)
    samples = np.stack([head(16).numpy()] * (1 if axis else 16))
    samples = samples * np.expand_dims(gains, (1 - axis, 2, 3))
    assert error(reconstruct(samples, repair=False), combined(samples)) < 1e-5


@pytest.mark.parametrize("suffix", ["", ".npy", ".npz", ".h5"])
@pytest.mark.parametrize(
    "samples",
    [
        ifft(head()).numpy(),
        np.stack([head()[0] * (X > -3), head()[0] * (X < 3)]),
        head(4).numpy()[:, [32] * 40] * np.linspace(1, 1.5, 40)[:, None],
        head(4).numpy().T,
    ],
    ids=["images", "half echoes", "spokes", "coils last"],
)
def test_named_axes_override_every_guess(tmp_path, samples, suffix):
    source = tmp_path / f"k{suffix}" if suffix else samples
    if suffix == ".h5":
        with h5py.File(source, "w") as file:
            file["kspace"] = samples[None]
    elif suffix:
        (np.save if suffix == ".npy" else np.savez)(source, samples[None])
    with pytest.raises(UnfoldrError, match="--axes"):
        reconstruct(source if suffix != ".npz" or len(samples) < 64 else samples, **PLAIN)
    found = reconstruct(source, axes="coil,ky,kx", repair=False, **PLAIN)
    assert error(found.pixels if suffix else found, combined(samples)) < 1e-5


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


@pytest.mark.parametrize("axes", [None, "coil,kx,ky"])
@pytest.mark.parametrize(("kind", "accel"), [("line", 2), ("line", 4), ("grid", "2x2")])
def test_rounding_does_not_hide_gaps_that_lie_outside_the_strong_region(
    tmp_path, kind, accel, axes
):
    mask = make_mask(kind, (64, 64), accel, 24).numpy()
    samples = head(4, (64, 64)).numpy() * mask
    noise = np.random.default_rng(0).normal(0, 0.4, (*samples.shape, 2)) @ [1, 1j]
    np.save(scan := tmp_path / "k.npy", np.round(samples * 40 / abs(samples).max() + noise * mask))
    assert unfoldr.info(scan, axes=axes).acceleration > 0.95 * mask.size / mask.sum()


@pytest.mark.parametrize("name", ["lungs_3d", "spiral_off_resonant"])
@pytest.mark.parametrize("step", [1, 2])
def test_real_shots_from_the_centre_are_not_cartesian(data, name, step):
    samples = np.load(data / "trajectories" / f"{name}.npy")[:, ::step]
    with pytest.raises(UnfoldrError, match="Give its trajectory"):
        reconstruct(samples, **PLAIN)


def test_shots_from_the_centre_whose_signal_decays_are_not_cartesian():
    shots = head(4, (64, 64)).numpy()[:, 32:33, 32:] * np.geomspace(1, 0.1, 200)[:, None]
    with pytest.raises(UnfoldrError, match="Give its trajectory"):
        reconstruct(shots, **PLAIN)
