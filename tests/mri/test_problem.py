import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.raw_files import transform
from tests.shots import FULL, scanned
from tests.simulated import sampled
from unfoldr import KSpace, MaskSpec
from unfoldr.core.fourier import resize
from unfoldr.mri.calibration import calibrate
from unfoldr.mri.encoding import Fourier
from unfoldr.mri.noncartesian.retrospective import designed
from unfoldr.mri.simulation.simulator import Simulator


@given(st.integers(2, 9), st.integers(2, 9), st.booleans(), st.integers(0, 99))
def test_samples_read_from_k_space_are_those_of_its_images(height, width, lines, seed):
    torch.manual_seed(seed)
    mask = (torch.rand(1 if lines else height, width) < 0.5).expand(height, width).clone()
    mask[:, 0] = True
    kspace, sampler = torch.randn(2, height, width, dtype=torch.cfloat), Fourier(mask, hybrid=True)
    wanted = transform((kspace * mask).numpy(), inverse=True)
    np.testing.assert_allclose(sampler.adjoint(sampler.measured(kspace)), wanted, atol=1e-5)


@pytest.mark.parametrize("kind", ["line", "grid"])
def test_the_coarse_problem_is_that_of_the_centre_of_k_space(kind):
    calibration = calibrate(sampled(FULL, kind, 2, 16))
    problem = calibration.problem(calibration.scan)
    coarse = problem.coarse((32, 32))
    centre = calibration.images(resize(resize(FULL, (32, 32)), (64, 64)))[:, ::2, ::2]
    error = coarse.sampler.forward(centre) - coarse.samples
    assert error.norm() < 1e-4 * coarse.samples.norm()
    assert coarse.noise == problem.noise / 2


def test_wide_gaps_keep_the_whole_matrix():
    partial = KSpace.of(FULL, torch.arange(64)[:, None] >= 16).mirrored()
    for scan in (partial, scanned(FULL, designed(MaskSpec("golden", 3), (64, 64)))):
        calibration = calibrate(scan)
        problem = calibration.problem(calibration.scan)
        assert problem.coarse((32, 32)) is problem


def test_maps_know_that_they_miss_the_corners_of_a_filled_view():
    full = Simulator(8, (64, 64), 0.003)(torch.ones(64, 64), np.random.default_rng(0))
    calibration = calibrate(KSpace.of(full))
    problem, corners = calibration.problem(calibration.scan), (slice(None, None, 63),) * 2
    maps, images = problem.sensitivities, problem.images
    missed = (images - maps.forward(maps.adjoint(images))).abs().square().mean(0)
    assert missed[corners].mean() > 100 * missed[16:48, 16:48].mean()
    assert problem.unexplained[corners].mean() > 0.05 * missed[corners].mean()
    assert problem.unexplained[16:48, 16:48].max() < 1e-3 * missed[corners].mean()
