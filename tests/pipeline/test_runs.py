"""A run is calibrated once for each slice, and keeps a faint activation."""

from contextlib import ExitStack

import numpy as np
import pytest

from benchmarks.epi_files import ghosted, phased
from benchmarks.raw_files import coil_images, error, transform
from unfoldr import choose, reconstruct
from unfoldr.mri import calibration, conditioning
from unfoldr.mri.data.arrays import array_scan
from unfoldr.mri.data.header import EchoPlanar, Header
from unfoldr.pipeline.plan import Runs
from unfoldr.pipeline.stages.solve import solved

IMAGES = coil_images((32, 32), 8)
TRUTH = np.linalg.norm(IMAGES, axis=0)
MASK = np.isin(np.arange(32), [*range(0, 32, 2), *range(10, 22)])[:, None]
SPOT = np.hypot(*np.mgrid[-14:18, -17:15]) < 2.5


@pytest.fixture
def calls(monkeypatch):
    counts = {"estimate_noise": 0, "eigenmaps": 0}
    for module, name in zip((conditioning, calibration), counts, strict=True):

        def counted(*given, name=name, function=getattr(module, name)):  # noqa: B008
            counts[name] += 1
            return function(*given)

        monkeypatch.setattr(module, name, counted)
    return counts


@pytest.mark.parametrize("method", ["auto", "grappa"])
def test_a_steady_run_is_linear_in_its_frames(calls, method):
    noise = 0.01 * np.random.default_rng(0).normal(size=(4, *IMAGES.shape, 2)).view(complex)[..., 0]
    frames = np.concatenate([IMAGES + noise, IMAGES * (1 + 0.02 * SPOT) + noise])
    found = reconstruct(transform(frames) * MASK, axes="time,coil,ky,kx", method=method)
    assert calls == {"estimate_noise": 1, "eigenmaps": method == "auto"}
    assert error(found[0], TRUTH) < 0.03
    change = (found[4:] - found[:4]).mean(0)
    assert (change / TRUTH)[SPOT].mean() == pytest.approx(0.02, rel=0.1)
    assert abs(change[~SPOT]).max() < 0.2 * change.max()


def test_diffusion_volumes_share_the_maps_and_keep_their_phases(calls):
    volumes = [phased(IMAGES, lambda y, x, n=n: 3 * n * (x - y)) / (1 + n) for n in range(3)]
    kspace = ghosted(np.array(volumes), lambda y, x: 0.5 + x, range(0, 32, 2))
    options = {"reference": transform(IMAGES)[:, 6:26], "method": "sense", "epi": True}
    found = reconstruct(kspace, axes="repetition,coil,ky,kx", **options)
    assert calls["eigenmaps"] == 1
    assert error(found * np.array([1, 2, 3])[:, None, None], np.array([TRUTH] * 3)) < 0.03


def test_epi_that_comes_frame_by_frame_is_linear_too(calls):
    noise = 0.02 * np.random.default_rng(0).normal(size=(2, *IMAGES.shape, 2)).view(complex)[..., 0]
    frames = [IMAGES + noise[0], IMAGES + noise[1], IMAGES * (1 + 0.02 * SPOT) + noise[1]]
    earlier, found, header = Runs(1), [], Header("npy", epi=EchoPlanar())
    for frame in transform(np.array(frames)) * MASK:
        scan = array_scan(frame, ("coil", "ky", "kx"), header, ExitStack())
        (plane,) = solved(scan, choose(), earlier)
        found.append(plane.result.coil_images().numpy())
    assert calls["estimate_noise"] == 1
    change = 0.02 * SPOT * IMAGES
    assert np.vdot(change, found[2] - found[1]).real / np.vdot(change, change).real > 0.95
