"""Maps, a reference scan and noise from the user; devices; and methods of the user's own."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch

import unfoldr
from benchmarks.reference_scans import other_contrast
from tests.simulated import beating, centred_ifft, head, interleaved, picture_of, sampled
from unfoldr import KSpace, Reconstruction, UnfoldrError, choose, reconstruct
from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.core.metrics import psnr
from unfoldr.mri.simulation.coils import coil_maps
from unfoldr.mri.simulation.phantom import head_phantom

FULL = head()
BARE = sampled(FULL, acs=0).samples
CENTRE = resize(FULL, (24, 64))


def score(picture, full=FULL):
    return psnr(picture_of(full), torch.as_tensor(picture))


def under_known_maps(shape=(64, 56)):
    rng = np.random.default_rng(1)
    maps = coil_maps(8, shape, (0.9, 0.75), rng)
    image = resize(head_phantom(64, rng), shape) * torch.exp(2j * torch.linspace(0, 1, shape[1]))
    noise = 0.002 * torch.randn(8, *shape, dtype=torch.cfloat, generator=torch.manual_seed(0))
    return fft(maps * image) + noise, maps, image


@pytest.mark.parametrize("method", ["grappa", "sense", "l1-wavelet", "auto"])
def test_a_separate_reference_serves_almost_as_well_as_centre_lines(method):
    own = score(reconstruct(sampled(FULL, acs=24).samples, method=method))
    assert score(reconstruct(BARE, method=method, reference=CENTRE)) > own - 7.5


def test_a_real_head_has_no_ghosts_with_a_reference_of_either_contrast(data):
    full = torch.from_numpy(np.load(data / "scans" / "head8.npy"))
    bare = sampled(full, acs=0).samples
    same, other = (resize(each, (24, 256)) for each in (full, other_contrast(full)))
    level = score(reconstruct(bare, method="grappa", reference=same), full)
    assert score(reconstruct(bare, reference=other), full) > level > 45
    assert score(reconstruct(bare, method="sense", reference=same), full) > 40


def test_auto_is_level_with_grappa_on_a_quiet_real_brain(data):
    full = torch.from_numpy(np.load(data / "more-scans" / "small16.npy"))
    bare, centre = sampled(full, accel=2, acs=0).samples, resize(full, (24, 96))
    ours, theirs = (reconstruct(bare, method=name, reference=centre) for name in ("auto", "grappa"))
    assert score(ours, full) > score(theirs, full)


def test_a_reference_has_the_scans_axes_and_may_be_padded(run, tmp_path):
    stack = torch.stack([BARE, BARE.flip(0)])
    centres = resize(torch.stack([CENTRE, CENTRE.flip(0)]), (64, 64))
    for name, values in (("k", stack), ("r", 1e3 * centres)):
        np.save(tmp_path / f"{name}.npy", values.permute(3, 2, 0, 1))
    options = "--method", "grappa", "--axes", "kx,ky,slice,coil", "--reference", tmp_path / "r.npy"
    run("recon", tmp_path / "k.npy", "-o", tmp_path / "out.npy", *options)
    wanted = reconstruct(BARE, method="grappa", reference=CENTRE)
    for picture in np.load(tmp_path / "out.npy").T:
        assert psnr(wanted, torch.from_numpy(picture)) > 60


def test_a_3d_reference_may_be_short_along_the_readout():
    profile = fft(torch.hann_window(12) + 0.2j, [-1])
    full = (head(8, (48, 48))[..., None] * profile).permute(0, 2, 1, 3)
    bare = full * (torch.arange(48) % 2 == 0)[:, None]
    options = {"axes": "coil,kz,ky,kx", "method": "grappa"}
    picture = reconstruct(bare, reference=resize(full, (20, 20, 6)), **options)
    assert psnr(reconstruct(full, **options), picture) > 38


@pytest.mark.parametrize("method", ["sense", "l1-wavelet", "auto"])
def test_true_maps_at_any_scale_serve_a_scan_with_no_centre(method):
    full, maps, _ = under_known_maps()
    assert (
        score(reconstruct(sampled(full, acs=0).samples, method=method, maps=1e5 * maps), full) > 30
    )


def test_complex_pictures_have_the_phase_that_the_users_maps_imply():
    full, maps, image = under_known_maps()
    found = reconstruct(full, maps=maps, complex=True, method="zero-filled")
    assert (found / image).angle()[image.abs() > 0.3].abs().max() < 0.1


@pytest.mark.parametrize("suffix", [".npy", ".cfl"])
def test_saved_maps_are_the_true_ones_and_serve_again(run, tmp_path, suffix):
    full, maps, image = under_known_maps()
    stack, saved = torch.stack([full, full.flip(0)]), tmp_path / f"maps{suffix}"
    for _ in range(2):
        reconstruct(stack, method="zero-filled", save_maps=saved)
    if suffix == ".npy":
        agreement = (
            abs((np.load(saved)[0, 0].conj() * maps.numpy()).sum(0)) / maps.norm(dim=0).numpy()
        )
        assert agreement[image.abs() > 0.3].min() > 0.98
    np.save(tmp_path / "k.npy", stack * sampled(full, accel=2, acs=0).mask)
    run("recon", tmp_path / "k.npy", "-o", tmp_path / "o.npy", "--maps", saved, "--method", "sense")
    assert min(score(picture, full) for picture in np.load(tmp_path / "o.npy")) > 35


@pytest.mark.skipif(not shutil.which("bart"), reason="needs BART")
@pytest.mark.parametrize("sets", [1, 3])
def test_barts_maps_are_read(tmp_path, sets):
    full = under_known_maps()[0]
    reconstruct(full, method="zero-filled", kspace=tmp_path / "k.cfl")
    subprocess.run(
        f"bart ecalib -m{sets} k maps".split(), cwd=tmp_path, check=True, capture_output=True
    )
    assert (
        score(reconstruct(sampled(full, accel=2, acs=0).samples, maps=tmp_path / "maps"), full) > 33
    )


def test_noise_samples_give_the_covariance():
    mixing = torch.randn(8, 8, dtype=torch.cfloat, generator=torch.manual_seed(0))
    noise, seen = mixing @ torch.randn(8, 300, dtype=torch.cfloat), []
    for given in (noise, noise.T.numpy()):
        reconstruct(FULL, noise=given, method=lambda k: seen.append(k.noise) or ifft(k.samples))
    for covariance in seen:
        np.testing.assert_allclose(
            covariance, np.einsum("an,bn->ab", noise, noise.conj().resolve_conj()) / 300, atol=1e-4
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"maps": torch.ones(8, 64, 60) + 0j}, r"\[set,\] 8, 64, 64"),
        ({"maps": unfoldr.sensitivity_maps(KSpace.of(FULL)).conj()}, "do not fit"),
        ({"maps": torch.full((8, 64, 64), torch.nan) + 0j}, "NaN"),
        ({"maps": torch.ones(8, 64, 64) + 0j, "method": "grappa"}, "takes no sensitivity maps"),
        ({"maps": "absent.npy"}, "does not exist"),
        ({"reference": 0 * CENTRE}, "centre is 0×0"),
        ({"reference": CENTRE[:6]}, "coil 6.*coil 8"),
        ({"reference": CENTRE[[3, 6, 1, 4, 7, 2, 5, 0]]}, "do not fit"),
        ({"noise": torch.ones(5, 100) + 0j}, "8 coils"),
        ({"device": "cuda:99"}, "no device"),
        ({"device": "tpu"}, "no device"),
        ({"method": 3}, "method is 3"),
        ({"method": lambda kspace: kspace.samples[0, :5]}, r"shape \(5, 64\)"),
    ],
)
def test_what_does_not_fit_is_refused(options, cause):
    with pytest.raises(UnfoldrError, match=cause):
        reconstruct(sampled(FULL, accel=2, acs=0).samples, **options)


def test_an_output_never_replaces_the_maps(tmp_path):
    np.save(file := tmp_path / "maps.npy", unfoldr.sensitivity_maps(KSpace.of(FULL)))
    with pytest.raises(UnfoldrError, match="also an input"):
        reconstruct(BARE, file, maps=file, overwrite=True)


@pytest.mark.parametrize("kind", ["reconstruction", "coil images", "image", "image and maps"])
def test_a_method_may_be_any_callable(kind):
    def doubled(kspace):
        images = 2 * centred_ifft(kspace.samples)
        picture = torch.from_numpy(np.linalg.norm(images, axis=0))
        return {
            "reconstruction": Reconstruction(2 * kspace.samples),
            "coil images": images,
            "image": picture,
            "image and maps": Reconstruction.of_images(picture, torch.from_numpy(images) / picture),
        }[kind]

    found = reconstruct(torch.stack([FULL, BARE]), method=doubled)
    np.testing.assert_allclose(found, 2 * picture_of(torch.stack([FULL, BARE])), atol=1e-4)


@pytest.mark.parametrize(
    "name", ["grappa", "sense", "l1-wavelet", "auto", "l1-l1", "streaming", "cine"]
)
def test_every_tensor_is_made_on_the_device_of_the_samples(name):
    """Any that is made on the default device lands on `meta`, and cannot meet the others."""
    method = choose(model=name) if name == "cine" else choose(name, uncertainty=name == "auto")
    frames = interleaved(beating(3, 4, (32, 32)), acs=8)
    if not method.joins:
        frames = [replace(sampled(head(4, (32, 32)), accel=2, acs=0), reference=head(4, (32, 32)))]
    with torch.device("meta"):
        pictures = [result.magnitude() for result in method.series(frames)]
    assert all(picture.device.type == "cpu" and picture.isfinite().all() for picture in pictures)


class Encoding:
    def __init__(self, maps, mask, gain=1.0):
        self.maps, self.mask, self.gain = maps, mask, gain

    def forward(self, image):
        return 7 * fft(self.maps * image)[:, self.mask]

    def adjoint(self, samples):
        filled = torch.zeros_like(self.maps)
        filled[:, self.mask] = samples
        return 7 * self.gain * (self.maps.conj() * ifft(filled)).sum(0)


def test_the_prior_beats_least_squares_under_the_users_operator():
    full, maps, image = under_known_maps()
    mask = sampled(full, accel=5, acs=6).mask
    operator, samples = Encoding(maps, mask), 7e4 * full[:, mask]
    plain = conjugate_gradients(
        lambda x: operator.adjoint(operator.forward(x)), operator.adjoint(samples), 60
    )
    found = unfoldr.solve(samples.numpy(), operator)
    assert np.linalg.norm(found - 1e4 * image.numpy()) < 0.7 * (plain - 1e4 * image).norm()
    with pytest.raises(UnfoldrError, match="adjoint is not"):
        unfoldr.solve(samples, Encoding(maps, mask, 2.0))
