"""A channel is judged on all planes, and its repair loses no signal."""

import numpy as np
import pytest
import torch

from tests.simulated import head, picture_of, sampled
from unfoldr import reconstruct
from unfoldr.core.fourier import fft, ifft

Y, X = torch.meshgrid([torch.linspace(-1, 1, 64)] * 2, indexing="ij")
SPOT = torch.hypot(Y - 0.8, X - 0.8) < 0.12


def noise(deviation, *shape):
    return deviation * torch.randn(*shape, dtype=torch.cfloat, generator=torch.manual_seed(0))


def with_local_coil(signal, slices=5):
    """Heads, and a coil with 4 times their noise that alone sees `signal` in the second slice."""
    stack = torch.cat([head(noise=0.0), torch.zeros(1, 64, 64)]).repeat(slices, 1, 1, 1)
    stack[1, -1] = fft(signal + 0j)
    return stack + noise(0.01, *stack.shape) * torch.tensor([1] * 8 + [4])[:, None, None]


@pytest.mark.parametrize(("level", "accel"), [(1, 1), (0.2, 1), (0.06, 1), (1, 2)])
def test_what_a_noisy_coil_alone_sees_is_kept(level, accel):
    stack = with_local_coil(level * SPOT) * sampled(head(), accel=accel).mask
    found, plain = (reconstruct(stack, method="grappa", repair=on) for on in (True, False))
    assert found[1, SPOT].mean() > 0.97 * plain[1, SPOT].mean()


def test_a_loud_coil_with_its_signal_in_one_slice_is_left_alone():
    stack = with_local_coil(4 * ifft(head(noise=0.0))[0])
    np.testing.assert_allclose(reconstruct(stack), picture_of(stack), atol=1e-4)


def test_a_channel_is_mended_where_it_is_noisy_and_dead_only_if_it_is_everywhere(run, tmp_path):
    clean = head().repeat(5, 1, 1, 1)
    clean[2, 5] = 0
    faulty = clean.clone()
    faulty[0, 2] += noise(0.3, 64, 64)
    np.save(scan := tmp_path / "scan.npy", faulty)
    assert "dead" not in run("recon", scan, "-o", tmp_path / "a.npy").err
    errors = np.load(tmp_path / "a.npy") - picture_of(clean).numpy()
    assert abs(errors[1:]).max() < 1e-4
    assert np.linalg.norm(errors) < 0.3 * (picture_of(faulty) - picture_of(clean)).norm()
