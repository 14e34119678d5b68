"""A GPU gives what the CPU gives."""

import pytest
import torch

from tests.shots import FULL, scanned, spokes
from tests.simulated import beating, head, interleaved, sampled
from unfoldr import Stream, reconstruct
from unfoldr.core.metrics import psnr

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU with CUDA")

SLICE = sampled(head(shape=(160, 144))).samples
SERIES = torch.stack([frame.samples for frame in interleaved(beating())])


def agree(source, least=55, **options):
    on_cpu, on_gpu = (reconstruct(source, device=name, **options) for name in ("cpu", "cuda"))
    for first, second in (
        zip(on_cpu, on_gpu, strict=True) if "uncertainty" in options else [(on_cpu, on_gpu)]
    ):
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
    trajectory = spokes("golden", 32, 128, 64)
    agree(scanned(FULL, trajectory).samples, trajectory=trajectory, method=method)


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
    planes = torch.stack([sampled(head() * 0.8**at).samples for at in range(8)])
    agree(planes, 45, axes=f"{axis},coil,ky,kx", denoise=True)


@pytest.mark.parametrize("option", [{"sharpen": True}, {"motion": True, "shots": 4}])
def test_a_full_scan_with_options(option):
    agree(head(), 45, **option)


def test_a_reference_scan():
    agree(sampled(head(), acs=0).samples, reference=head()[:, 22:42])


def test_a_field_map():
    trajectory, field = spokes("golden", 32, 128, 64), torch.zeros(64, 64)
    agree(scanned(FULL, trajectory).samples, trajectory=trajectory, field_map=field + 1, dwell=5)
