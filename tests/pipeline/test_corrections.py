"""Spikes, bad channels, noise, shading and ringing, through `reconstruct`."""

from functools import partial

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import resample

from tests.shots import FULL, scanned
from tests.simulated import head, picture_of, sampled
from unfoldr import KSpace, UnfoldrError, reconstruct
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.core.metrics import psnr
from unfoldr.mri.corrections.channels import ChannelFaults
from unfoldr.mri.corrections.spikes import find_spikes
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.noncartesian.retrospective import designed

Y, X = torch.meshgrid([torch.linspace(-1, 1, 64)] * 2, indexing="ij")
DISC, SPOT = torch.hypot(Y, X) < 0.8, torch.hypot(Y - 0.3, X + 0.2) < 0.08


def noise(like, deviation, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return deviation * torch.randn(like.shape, dtype=like.dtype, generator=generator)


def surface_coils():
    places = ((1.1, 0), (-1.1, 0), (0, 1.1), (0, -1.1))
    falls = [(1 + ((Y - y) ** 2 + (X - x) ** 2) / 0.25) ** -1.5 for y, x in places]
    return 5 * torch.stack(falls).cfloat()


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.sampled_from([0, 8, 12, 52, 60]), st.integers(0, 63), st.sampled_from([1, 2, 4]))
def test_a_spike_is_mended_wherever_it_strikes(row, column, accel):
    clean = sampled(head(), accel=accel).samples if accel > 1 else head()
    spiked = clean.clone()
    spiked[:, row, column] += clean.abs().amax((1, 2))
    made, wanted = (reconstruct(each, method="zero-filled") for each in (spiked, clean))
    assert psnr(wanted, made) > 55
    assert psnr(wanted, reconstruct(spiked, method="zero-filled", repair=False)) < 30


def test_a_spike_is_predicted_and_reported_and_not_just_zeroed(run, tmp_path):
    clean = head()
    spiked = clean.clone()
    spiked[:, 22, 40] += clean.abs().amax((1, 2))
    np.save(scan := tmp_path / "scan.npy", torch.stack([clean, spiked]))
    said = run("recon", scan, "-o", tmp_path / "a.npy", "--kspace", tmp_path / "k.npy")
    assert "Spikes were mended in 1 of 2 planes" in said.err
    error = torch.from_numpy(np.load(tmp_path / "k.npy"))[1] - clean
    assert error.norm() < 0.5 * clean[:, 22, 40].norm()


@pytest.mark.parametrize("kind", ["golden", "spiral"])
def test_a_spike_on_a_trajectory_is_left_out(kind):
    trajectory = designed(MaskSpec(kind, 1), (64, 64))
    clean = scanned(FULL, trajectory).samples
    spiked = clean.clone()
    spiked[:, 3, -15] += clean.abs().amax((1, 2))
    gridded = partial(reconstruct, method="zero-filled", trajectory=trajectory, matrix=64)
    assert psnr(gridded(clean), gridded(spiked)) > 50
    assert psnr(gridded(clean), gridded(spiked, repair=False)) < 35


@pytest.mark.parametrize("accel", [1, 4])
def test_the_peaks_of_tagging_and_of_a_shifted_echo_are_no_spikes(accel):
    rows = torch.arange(64)[:, None]
    tagged = 1 + torch.cos(2 * torch.pi * (20 * rows + 12 * rows.T) / 64)
    shifted = torch.exp(2j * torch.pi * 12 * rows / 64) * DISC
    for picture in (tagged + 0j, shifted):
        samples = fft(picture)[None]
        samples = (samples + noise(samples, 0.01)) * (rows % accel == 0)
        assert not find_spikes(KSpace.of(samples)).any()


def test_a_noisy_channel_is_mended_and_a_dead_one_reported(run, tmp_path):
    clean = head().clone()
    clean[5] = 0
    faulty = clean.clone()
    faulty[2] += noise(clean[2], 0.3)
    np.save(scan := tmp_path / "scan.npy", faulty)
    said = run("recon", scan, "-o", tmp_path / "a.npy").err
    assert "Channel 5, counted from 0, is dead" in said
    assert "Channel 2, counted from 0, has" in said
    mended = psnr(picture_of(clean), torch.from_numpy(np.load(tmp_path / "a.npy")))
    assert mended > psnr(picture_of(clean), reconstruct(faulty, repair=False)) + 8


def test_a_louder_channel_and_compressed_coils_are_sound():
    louder, flat = head().clone(), head().flatten(1)
    louder[3] *= 10
    compressed = (torch.linalg.eigh(flat @ flat.mH)[1].mH @ flat).reshape(head().shape)
    for samples in (louder, compressed):
        assert not ChannelFaults.of(KSpace.of(samples)).noisy


@pytest.mark.parametrize(("accel", "method"), [(1, None), (2, None), (2, "grappa")])
def test_denoising_removes_noise_and_its_floor(accel, method):
    truth, noisy = picture_of(head()), head() + noise(head(), 0.06)
    noisy = sampled(noisy, accel=accel).samples if accel > 1 else noisy
    plain, clean = (reconstruct(noisy, method=method, denoise=on) for on in (False, True))
    assert psnr(truth, clean) > psnr(truth, plain) + 5
    assert clean[:4, :4].mean() < plain[:4, :4].mean() / 4


def test_denoising_keeps_a_faint_part_that_folds_in():
    spot, plain = torch.hypot(Y, X - 0.5) < 0.12, ifft(head(noise=1e-4))
    folded = plain + 0.12 * spot * torch.tensor([1, -1, 1j, -1j] * 2)[:, None, None]
    first, second = (reconstruct(fft(x) + noise(x, 0.06), denoise=True) for x in (plain, folded))
    added = folded.norm(dim=0) - plain.norm(dim=0)
    assert float((second - first)[spot].sum() / added[spot].sum()) == pytest.approx(1, abs=0.15)


def test_a_strength_scales_the_denoising_and_the_uncertainty_covers_it():
    noisy = fft(surface_coils() * DISC * (1 + 0.3 * SPOT))
    noisy = noisy + noise(noisy, 0.05)
    plain = reconstruct(noisy)
    gentle = reconstruct(noisy, denoise_strength=0.4)
    usual, error = reconstruct(noisy, denoise=True, uncertainty=True)
    assert (gentle - plain).norm() < (usual - plain).norm()
    assert float(error.norm() / (usual - plain).norm()) == pytest.approx(1, abs=0.05)
    with pytest.raises(UnfoldrError, match="strength"):
        reconstruct(noisy, denoise_strength=0.0)


def test_normalising_evens_a_disc_and_keeps_a_spot_and_the_echoes_decay():
    echoes = torch.stack([fft(surface_coils() * DISC * (1 + 0.3 * SPOT) * t) for t in (1, 0.5)])
    scan = (echoes + noise(echoes, 0.002)).permute(2, 1, 3, 0)
    shaded, even = (reconstruct(scan, axes="ky,coil,kx,echo", normalise=on) for on in (False, True))
    plain = (torch.hypot(Y, X) < 0.75) & ~SPOT
    assert shaded[plain, 0].max() > 3 * shaded[plain, 0].min()
    assert even[plain, 0].max() < 1.05 * even[plain, 0].min()
    assert even[SPOT, 0].mean() > 1.28 * even[plain, 0].mean()
    assert torch.allclose(even[plain, 1], even[plain, 0] / 2, rtol=0.05)


def test_a_slab_is_normalised_along_its_partitions_too():
    volume = surface_coils()[:, None] * DISC * torch.linspace(1, 2, 12)[:, None, None]
    scan = fft(volume, (1, 2, 3))
    even = reconstruct(scan + noise(scan, 0.002), axes="coil,kz,ky,kx", normalise=True)
    inside = even[:, torch.hypot(Y, X) < 0.7]
    assert inside.std() < 0.02 * inside.mean()


def test_unringing_flattens_a_box_and_keeps_its_edge():
    fine = torch.zeros(512, 512)
    fine[130:390, 100:420] = 1
    scan = resize(fft(fine), (64, 64)) / 8
    rung, calm = (reconstruct(scan, method="zero-filled", unring=on) for on in (False, True))
    assert calm[19:46, 15:50].std() < rung[19:46, 15:50].std() / 4
    assert calm[32, 14] > 0.95
    assert calm[32, 11] < 0.05


def test_interpolation_agrees_with_scipy_and_keeps_the_field_of_view(run, tmp_path):
    scan = head(8, (63, 63))
    plain, fine = (reconstruct(scan, complex=True, interpolate=n).numpy() for n in (1, 3))
    theirs = resample(resample(plain, 189, axis=0), 189, axis=1)
    assert np.allclose(fine, np.roll(theirs, 1, (0, 1)), atol=1e-4)
    np.save(tmp_path / "scan.npy", scan)
    out = tmp_path / "a.nii"
    run("recon", tmp_path / "scan.npy", "-o", out, "--fov", "252x252x3", "--interpolate", "2")
    assert nibabel.load(out).shape[:2] == (126, 126)
    assert nibabel.load(out).header.get_zooms()[:3] == (2, 2, 3)


def test_a_sound_scan_is_left_bit_for_bit():
    assert torch.equal(reconstruct(head()), reconstruct(head(), repair=False))
    assert torch.allclose(reconstruct(head()), ifft(head()).norm(dim=0), atol=1e-5)
