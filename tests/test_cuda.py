"""A GPU gives what the CPU gives. Without one, a pretended GPU still catches mixed devices."""

import contextlib

import pytest
import torch

from benchmarks.volume_cases import exact_samples, trajectory
from tests.pretend_gpu import PretendGpu
from tests.shots import FULL, scanned, spokes
from tests.simulated import beating, head, interleaved, sampled
from unfoldr import Stream, reconstruct
from unfoldr.core.fourier import ifft
from unfoldr.core.metrics import psnr

SLICE = sampled(head(4, (160, 48))).samples
SERIES = torch.stack([frame.samples for frame in interleaved(beating())])


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    if torch.cuda.is_available():
        yield
        return
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    with PretendGpu():
        yield


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x.view(3, 1), torch.ones(3, 1)]),
        lambda x: torch.ones(3)[x > 0],
        lambda x: torch.nn.Linear(3, 1)(x),
        lambda x: (2 * x).numpy(),
    ],
)
def test_a_tensor_in_the_wrong_place_is_an_error(mistake):
    mistake(torch.ones(3))
    with pytest.raises((RuntimeError, TypeError)):
        mistake(torch.ones(3, device="cuda"))


def agree(source, least=55, **options):
    def parts(device):
        made = reconstruct(source, device=device, **options)
        return made if isinstance(made, tuple) else [made]

    on_gpu = parts("cuda")
    assert all(each.isfinite().all() and each.any() for each in on_gpu)
    if torch.cuda.is_available():  # A pretended one computes just what the CPU does.
        for first, second in zip(parts("cpu"), on_gpu, strict=True):
            assert psnr(first.abs(), second.abs()) > least


@pytest.mark.parametrize("method", ["auto", "grappa", "sense", "l1-wavelet", "residual-raki"])
def test_a_slice(method):
    agree(SLICE, method=method)


@pytest.mark.parametrize(
    "option", [{"denoise": True}, {"complex": True}, {"normalise": True, "unring": True}]
)
def test_a_slice_with_options(option):
    agree(SLICE, **option)


def test_the_uncertainty():
    agree(SLICE, 20, uncertainty=True)  # The virtual coils differ in phase, and so the noise drawn.


def test_a_quiet_grid_with_partial_fourier():
    samples = sampled(head(noise=0.0005), "grid", "2x2").samples.clone()
    samples[:, :12] = 0
    agree(samples)


@pytest.mark.parametrize("method", ["auto", "zero-filled", "sense"])
def test_a_radial_scan(method):
    path = spokes("golden", 32, 128, 64)
    agree(scanned(FULL, path).samples, trajectory=path, method=method)


@pytest.mark.parametrize("method", ["auto", "streaming", "l1-l1", "view-sharing"])
def test_a_series(method):
    agree(SERIES, axes="time,coil,ky,kx", method=method)


def test_a_stream_stays_on_its_device():
    on_cpu, on_gpu = (torch.stack([*map(Stream(), each)]) for each in (SERIES, SERIES.cuda()))
    assert on_gpu.is_cuda
    assert psnr(on_cpu, on_gpu.cpu()) > 55


def test_gradients_reach_the_samples():
    def gradient(samples):  # That of the network changes with any rounding, on the CPU too.
        image = reconstruct(samples.requires_grad_(), method="sense", device=samples.device.type)
        return torch.autograd.grad(image.square().sum(), samples)[0].cpu()

    on_cpu, on_gpu = gradient(SLICE.clone()), gradient(SLICE.cuda())
    assert (on_cpu - on_gpu).norm() < 0.05 * on_cpu.norm()


@pytest.mark.parametrize("axis", ["echo", "kz"])
def test_planes_that_are_solved_together(axis):
    planes = torch.stack([sampled(head(4, (32, 32)) * 0.8**at, acs=12).samples for at in range(6)])
    agree(planes, 45, axes=f"{axis},coil,ky,kx", denoise=True)


@pytest.mark.parametrize("option", [{"sharpen": True}, {"motion": True, "shots": 4}])
def test_a_full_scan_with_options(option):
    agree(head(4, (48, 48)), 45, **option)


def test_a_reference_scan():
    agree(sampled(head(), acs=0).samples, reference=head()[:, 22:42])


def test_a_field_map():
    path, field = spokes("golden", 16, 128, 64), torch.zeros(64, 64)
    agree(scanned(FULL, path).samples, trajectory=path, field_map=field + 1, dwell=5)


def test_multiband():
    slices = torch.stack([head(), head().flip(1).roll(1, 0)])
    phases = (-1) ** (torch.arange(2)[:, None] * torch.arange(slices.shape[2]))
    summed = (slices * phases[:, None, :, None]).sum(0, keepdim=True)
    agree(summed, 45, multiband=2, reference=slices[:, :, 20:44])


def test_an_echo_planar_run():
    agree(
        sampled(head(), accel=2).samples.expand(8, -1, -1, -1), 45, axes="time,coil,ky,kx", epi=True
    )


def test_the_noise_map():
    assert reconstruct(sampled(head()).samples.cuda(), noise_map=True)[1].is_cuda


def test_a_radial_volume():
    path, images = (
        trajectory("radial", 60, 16),
        ifft(head(3, (16, 16)))[:, None].expand(-1, 16, -1, -1),
    )
    agree(torch.from_numpy(exact_samples(images.contiguous().numpy(), path)), 45, trajectory=path)
