"""The operator along a trajectory, and what the methods make of its samples."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.shots import FULL, REFERENCE, direct_sum, in_disc, scanned, spokes
from tests.simulated import beating, head, picture_of
from unfoldr import MaskSpec, Shots, UnfoldrError, choose, reconstruct
from unfoldr.core.metrics import psnr
from unfoldr.mri.data.trajectory import density_weights
from unfoldr.mri.noncartesian.delays import gradient_errors
from unfoldr.mri.noncartesian.nufft import Nufft
from unfoldr.mri.noncartesian.retrospective import designed


@given(st.integers(4, 20), st.integers(4, 20), st.integers(0, 99))
def test_the_operator_is_the_direct_sum_and_has_its_adjoint(height, width, seed):
    torch.manual_seed(seed)
    points = (torch.rand(150, 2) - 0.5) * torch.tensor([height, width])
    images, samples = (
        torch.randn(2, height, width, dtype=torch.cfloat),
        torch.randn(2, 150, dtype=torch.cfloat),
    )
    nufft, wanted = Nufft(points, (height, width)), direct_sum(images, points)
    assert (nufft.forward(images) - wanted).norm() < 1e-4 * wanted.norm()
    there, back = (
        (nufft.forward(images) * samples.conj()).sum(),
        (images * nufft.adjoint(samples).conj()).sum(),
    )
    assert abs(there - back) < 1e-5 * images.norm() * samples.norm()


def test_its_gradient_is_that_of_the_direct_sum():
    torch.manual_seed(0)
    points, images = (
        8 * torch.rand(30, 2) - 4,
        torch.randn(8, 8, dtype=torch.cfloat, requires_grad=True),
    )
    ours, theirs = (
        torch.autograd.grad(values.abs().sum(), images)[0]
        for values in (Nufft(points, (8, 8)).forward(images), direct_sum(images, points))
    )
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=0)


@pytest.mark.parametrize("shape", [(32, 32), (33, 48)])
@pytest.mark.parametrize("method", ["zero-filled", "auto"])
def test_cartesian_points_give_the_cartesian_picture(shape, method):
    full = head(4, shape)
    points = torch.stack(
        torch.meshgrid(*(torch.arange(n) - n // 2.0 for n in shape), indexing="ij"), -1
    )
    picture = reconstruct(full, trajectory=points, method=method)
    assert (picture - picture_of(full)).norm() < 2e-3 * picture.norm()


def test_density_weights_are_the_area_around_each_sample():
    points = spokes("radial180", 100, 128, 64).flatten(0, 1)
    radius = points.norm(dim=1)
    ratio = torch.from_numpy(density_weights(points.numpy(), (64, 64))) / (
        radius * torch.pi / 100 * 0.5
    )
    assert (ratio[(radius > 3) & (radius < 24)] - 1).abs().max() < 0.05


@pytest.mark.parametrize("kind", ["golden", "spiral"])
def test_each_method_beats_the_one_before(kind):
    shots = scanned(FULL, designed(MaskSpec(kind, 4), (64, 64)))
    scores = [
        psnr(REFERENCE, choose(m)(shots).magnitude()) for m in ("zero-filled", "sense", "auto")
    ]
    assert scores[0] + 4 < scores[1] < scores[2] - 1
    assert psnr(REFERENCE, choose("l1-wavelet")(shots).magnitude()) > scores[0] + 4


@pytest.mark.parametrize(
    "name", ["grappa", "raki", "residual-raki", "l1-l1", "streaming", "view-sharing"]
)
def test_the_other_methods_refuse(name):
    with pytest.raises(UnfoldrError, match="needs Cartesian samples"):
        choose(name)(scanned(FULL, spokes("golden", 8, 64, 64)))


@given(
    st.floats(-1, 1),
    st.floats(-1, 1),
    st.floats(-0.3, 0.3),
    st.sampled_from(["golden", "radial180", "radial360"]),
)
def test_delays_are_found(y, x, both, kind):
    nominal, true = spokes(kind, 15, 64, 32), torch.tensor([[y, both], [both, x]])
    samples = scanned(head(4, (32, 32)), nominal + nominal.diff(dim=1)[:, :1] @ true).samples
    found = next(gradient_errors(samples.numpy(), Shots.along(samples, nominal, 32).sampling))
    np.testing.assert_allclose(found.delays if found else 0 * true, true, atol=0.03, rtol=0)


def test_a_phase_that_follows_the_direction_costs_nothing():
    path = spokes("golden", 21, 128, 64)
    samples, directions = (
        scanned(FULL, path).samples,
        path[:, -1] / path[:, -1].norm(dim=1)[:, None],
    )
    turned = samples * (1j * (directions @ torch.tensor([0.3, -0.2]))).exp()[:, None]
    clean, mended = (
        psnr(REFERENCE, reconstruct(each, trajectory=path, method="sense"))
        for each in (samples, turned)
    )
    assert mended > clean - 0.3


def test_delays_cost_nothing():
    nominal = spokes("golden", 21, 128, 64)
    late = nominal + nominal.diff(dim=1)[:, :1] * torch.tensor([0.9, -0.5])
    clean, mended = (
        psnr(
            REFERENCE, reconstruct(scanned(FULL, path).samples, trajectory=nominal, method="sense")
        )
        for path in (nominal, late)
    )
    assert mended > clean - 0.5


@pytest.mark.parametrize("kind", ["golden", "spiral"])
def test_signal_outside_the_picture_does_no_harm(kind):
    path = designed(MaskSpec(kind, 2), (64, 64))
    picture = reconstruct(scanned(FULL, path).samples, trajectory=path * 40 / 64, matrix=40)
    assert psnr(REFERENCE[12:52, 12:52], picture * 64 / 40) > 30


def test_the_uncertainty_has_the_size_of_the_error():
    result = choose(uncertainty=True)(scanned(FULL, spokes("golden", 13, 128, 64)))
    assert 0.4 < result.uncertainty.norm() / (result.magnitude() - REFERENCE).norm() < 2.5


def test_gradients_reach_the_samples():
    path = spokes("golden", 13, 64, 32)
    samples = scanned(head(4, (32, 32)), path).samples.requires_grad_()
    reconstruct(samples, trajectory=path).sum().backward()
    assert samples.grad.isfinite().all()
    assert samples.grad.abs().max() > 0


def test_golden_angle_frames_help_each_other():
    series, paths = beating(8, 4, (48, 48)), spokes("golden", 40, 96, 48)
    frames = [scanned(full, path) for full, path in zip(series, paths.split(5), strict=True)]
    together = reconstruct(
        torch.cat([f.samples for f in frames], 1), trajectory=paths, frame_shots=5
    )
    truth = picture_of(in_disc(series))
    assert psnr(truth[3], together[3]) > psnr(truth[3], choose()(frames[3]).magnitude()) + 3
