"""Which planes ``--denoise`` takes together, and at what noise."""

import numpy as np
import pytest

from benchmarks.raw_files import coil_images, transform
from unfoldr import reconstruct
from unfoldr.mri.auto.prior import Prior


@pytest.fixture
def calls(monkeypatch):
    """What the prior is given, in place of its work."""
    seen = []

    def averaged(_, images, noise, joint=None):
        seen.append((joint, images.shape[1], noise.flatten().numpy()))
        return images

    monkeypatch.setattr(Prior, "averaged", averaged)
    return seen


def noise(*shape):
    return np.random.default_rng(0).normal(0, 0.01, (*shape, 2)).view(complex)[..., 0]


@pytest.mark.parametrize(
    ("axis", "count", "method", "wanted"),
    [
        ("echo", 3, "grappa", [("contrasts", 3)]),
        ("time", 18, None, [(None, 9)] * 2),
        ("time", 3, "zero-filled", [("neighbours", 3)]),
        ("slice", 2, None, [(None, 1)] * 2),
    ],
)
def test_echoes_and_frames_come_in_windows_and_keep_their_order(calls, axis, count, method, wanted):
    images = coil_images((16, 16))[:1] * np.linspace(1, 2, count)[:, None, None, None]
    scan = transform(images + noise(*images.shape))
    plain, kept = (
        reconstruct(scan, axes=f"{axis},coil,ky,kx", method=method, denoise=on)
        for on in (False, True)
    )
    assert [call[:2] for call in calls] == wanted
    np.testing.assert_allclose(kept, plain, atol=1e-4)


def test_frames_that_move_are_taken_together(calls):
    images = np.stack([np.roll(coil_images((16, 16))[:1], at, -1) for at in range(8)])
    reconstruct(transform(images + noise(*images.shape)), axes="time,coil,ky,kx", denoise=True)
    assert [call[:2] for call in calls] == [("neighbours", 8)]


def test_each_plane_of_a_volume_has_the_noise_that_it_shows(calls):
    levels = np.array([1, 2, 4, 1])
    volume = 1 + noise(1, 32, 32, 4) * levels
    reconstruct(transform(volume, (1, 2, 3)), axes="coil,kz,ky,kx", denoise=True)
    ((joint, _, found),) = calls
    assert joint == "neighbours"
    np.testing.assert_allclose(found / found.mean(), levels / levels.mean(), rtol=0.25)
