"""Operators, `solve` and `denoise`, as researchers put them together."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import unfoldr
from tests.simulated import head, picture_of, sampled
from unfoldr import Effect, Fourier, Nufft, Sensitivities, UnfoldrError
from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.fourier import fft, ifft
from unfoldr.core.metrics import psnr

SHAPE = (48, 48)


def noise(*shape):
    return np.random.default_rng(sum(shape)).normal(size=(*shape, 2)) @ [1, 1j] / 2**0.5


def transform(images, axes):
    return np.fft.fftshift(
        np.fft.fftn(np.fft.ifftshift(images, axes), axes=axes, norm="ortho"), axes
    )


def error(found, truth):
    return float(np.linalg.norm(np.asarray(found) - np.asarray(truth)) / np.linalg.norm(truth))


def spokes(count):
    points = np.outer(np.exp(1j * np.pi * np.arange(count) / count), np.arange(-24, 24, 0.5))
    return np.stack([points.imag, points.real], -1)


@cache
def known():
    """One set of maps, an image and a mask."""
    full = head(6, SHAPE, 0.0)
    maps = unfoldr.sensitivity_maps(unfoldr.KSpace.of(head(6, SHAPE)))[0]
    return maps, Sensitivities(maps).H(ifft(full)), torch.as_tensor(sampled(full, acs=8).mask)


class Turned(Effect):
    """Every other sample sees the image under another phase."""

    turn = torch.exp(1j * torch.linspace(-2, 2, 48) ** 2)

    def forward(self, images):
        samples = self.fourier(images)
        samples[..., ::2] = self.fourier(images * self.turn)[..., ::2]
        return samples

    def adjoint(self, samples):
        even = torch.arange(samples.shape[-1]) % 2 == 0
        return self.fourier.H(samples * ~even) + self.fourier.H(samples * even) * self.turn.conj()


@pytest.mark.parametrize(
    "mask",
    [noise(5, 6).real > 0, np.ones((5, 5)), np.ones((4, 1)) * [1, 0, 1], noise(3, 4, 5).real > 0],
)
@pytest.mark.parametrize("stack", [(), (3,)])
def test_the_encoding_gives_numpys_samples_for_arrays_and_tensors(mask, stack):
    maps, images = noise(3, *mask.shape), noise(*stack, *mask.shape)
    axes, encoding = tuple(range(-mask.ndim, 0)), Fourier(mask) @ Sensitivities(maps)
    kspace = transform(maps * np.expand_dims(images, len(stack)), axes)
    for found in (encoding(images), encoding @ images, encoding.forward(images)):
        assert isinstance(found, np.ndarray)
        np.testing.assert_allclose(found, kspace[..., mask != 0], atol=1e-5)
    tensor = torch.from_numpy(images)
    for found in (encoding.normal(tensor), encoding.gram @ tensor, (encoding.H @ encoding)(tensor)):
        np.testing.assert_allclose(found.numpy(), encoding.H(kspace[..., mask != 0]), atol=1e-4)
    for call in (encoding.H, lambda samples: unfoldr.solve(samples, encoding)):
        with pytest.raises(UnfoldrError, match="samples have the shape"):
            call(kspace * mask)


def test_any_object_with_an_adjoint_composes_on_either_side():
    twice = SimpleNamespace(forward=lambda x: 2j * x, adjoint=lambda y: -2j * y)
    fourier, images = Fourier(np.ones((4, 5))), noise(4, 5)
    for operator in (twice @ fourier, fourier @ twice):
        found = conjugate_gradients(operator.normal, operator.H(2j * fourier(images)), 2)
        np.testing.assert_allclose(found, images, atol=1e-5)


def test_solve_reaches_the_default_method_and_keeps_the_second_set_under_an_effect():
    images = ifft(head(8, (64, 48)))
    folded = images[:, 8:56].clone()
    folded[:, :8] += images[:, 56:]
    folded[:, -8:] += images[:, :8]
    scan, truth = sampled(fft(folded)), picture_of(fft(folded))
    maps, fourier = unfoldr.sensitivity_maps(scan), Fourier(scan.mask)

    def score(coil_images):
        return psnr(truth, picture_of(scan.completed(fft(coil_images))))

    def solved(sampler, maps):
        return score(
            Sensitivities(maps)(unfoldr.solve(sampler(folded), sampler @ Sensitivities(maps)))
        )

    wanted = score(unfoldr.choose()(scan).coil_images())
    assert solved(fourier, maps) > wanted - 0.5
    assert solved(Turned(fourier), maps) > max(wanted - 2, solved(Turned(fourier), maps[0]) + 3)


@pytest.mark.parametrize("kind", ["stack", "volume", "opaque", "trajectory"])
def test_solve_takes_stacks_and_volumes_with_maps_at_any_scale(kind):
    maps, image, mask = known()
    images, maps = torch.stack([image, 0.7j * image.flip(1)]), 50 * maps * torch.linspace(1, 2, 48)
    images = images * (maps != 0).any(0)
    operator = Fourier(mask) @ Sensitivities(maps)
    if kind == "volume":
        operator = Fourier(torch.stack([mask, mask.roll(1, 0)])) @ Sensitivities(
            torch.stack([maps] * 2, 1)
        )
    if kind == "opaque":
        operator = SimpleNamespace(forward=operator.forward, adjoint=operator.adjoint)
    if kind == "trajectory":
        operator = Nufft(spokes(24).reshape(-1, 2), SHAPE) @ Sensitivities(maps)
    samples = operator.forward(images)
    samples = (samples + 0.01 * samples.std() * torch.from_numpy(noise(*samples.shape))).numpy()
    assert error(unfoldr.solve(samples, operator), images) < 0.1


@pytest.mark.parametrize("sampling", ["lines", "full", "spokes"])
def test_calibrated_methods_undo_the_effects_of_a_scan(sampling):
    full = head(6, SHAPE)
    scan = sampled(full, accel=2 if sampling == "lines" else 1, acs=8)
    fourier = Fourier(scan.mask)
    if sampling == "spokes":
        scan = unfoldr.Shots.along(np.ones((6, 48, 96)), spokes(48), SHAPE)
        fourier = Nufft(scan.trajectory[scan.mask], SHAPE)
    samples = torch.zeros_like(scan.samples)
    samples[:, scan.mask] = Turned(fourier)(ifft(full))
    scan = replace(scan, samples=samples, reference=full, effects=(Turned,))
    truth = picture_of(full * scan.missing if sampling == "spokes" else full)
    assert error(unfoldr.choose()(replace(scan, effects=())).magnitude(), truth) > 0.12
    for name in ("auto", "sense", "l1-wavelet"):
        assert error(unfoldr.choose(name)(scan).magnitude(), truth) < 0.08, name
    if sampling != "spokes":
        with pytest.raises(UnfoldrError, match="effects"):
            unfoldr.choose("grappa")(scan)


def test_the_uncertainty_of_solve_is_the_size_of_its_error():
    maps, image, mask = known()
    operator, sizes = Turned(Fourier(mask)) @ Sensitivities(maps), []
    for level in (0.01, 0.07):
        samples = operator(image.numpy())
        found, spread = unfoldr.solve(
            samples + level * noise(*samples.shape), operator, uncertainty=True
        )
        sizes.append(np.linalg.norm(spread))
        assert 0.5 < sizes[-1] / np.linalg.norm(abs(found) - abs(image.numpy())) < 2
    assert sizes[1] > 1.5 * sizes[0]


def test_denoising_takes_any_scale_phase_and_offset():
    image = known()[1].numpy()
    hiss, ramp = 0.1 * noise(*SHAPE), np.exp(1j * (1 + np.arange(48) * np.pi / 3))
    plain = unfoldr.denoise(image + hiss, 0.1)
    assert error(plain, image) < 0.7 * error(image + hiss, image)
    factors = np.array([1e-25, 1e25])[:, None, None]
    stack = unfoldr.denoise(factors * ramp * (image + hiss), 0.1 * factors)
    assert error(stack / (factors * ramp), np.stack([plain] * 2)) < 1e-3
    real = unfoldr.denoise(abs(image) + hiss.real - 1000, 0.07)
    assert real.dtype == float
    assert error(real + 1000, abs(image)) < 0.7 * error(abs(image) + hiss.real, abs(image))


def test_denoising_follows_a_map_of_the_noise_and_passes_gradients_on():
    noisy = torch.from_numpy(noise(12, 17)).requires_grad_()
    clean = unfoldr.denoise(noisy, torch.arange(17) // 9)
    assert torch.equal(clean[:, :9], noisy[:, :9])
    assert clean[:, 9:].norm() < 0.7 * noisy[:, 9:].norm()
    gradient = torch.autograd.grad(clean.abs().sum(), noisy)[0]
    assert gradient.isfinite().all()
    assert gradient[:, 9:].all()
    assert not unfoldr.denoise(np.zeros((3, 1), np.uint8), 1).any()
    for image, sigma in ((np.ones(4), 1), (np.ones((4, 4)), -1), (np.ones((4, 4)), np.ones(3))):
        with pytest.raises(UnfoldrError):
            unfoldr.denoise(image, sigma)
