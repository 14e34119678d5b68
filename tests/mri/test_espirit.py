import numpy as np
import pytest
import torch

from tests.simulated import head, sampled
from unfoldr.core.fourier import fft, ifft, nearest, resampled, resize
from unfoldr.mri.calibration import calibrate
from unfoldr.mri.combination import combination_maps, phase_reference
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.encoding import Fourier, Sensitivities
from unfoldr.mri.espirit import espirit
from unfoldr.mri.simulation.coils import coil_maps
from unfoldr.mri.simulation.phantom import head_phantom


def known_scan(shape=(63, 66)):
    rng = np.random.default_rng(0)
    picture = head_phantom(66, rng)[: shape[0]]
    maps = coil_maps(8, shape, (0.9, 0.75), rng)
    return picture, maps, fft(maps * picture)


def test_the_first_set_is_the_true_maps():
    picture, maps, samples = known_scan()
    found = espirit(samples, picture.shape, noise=1e-4)
    agreement = (found.vectors[0].conj() * maps).sum(0).abs() / maps.norm(dim=0)
    assert agreement[picture > 0.3].min() > 0.99
    assert found.values[0][picture > 0.3].min() > 0.98
    gram = torch.einsum("acyx,bcyx->yxab", found.vectors.conj(), found.vectors)
    assert (gram - torch.eye(2)).abs().max() < 1e-3


def test_maps_from_a_coarse_grid_are_those_of_the_fine_one():
    picture, _, samples = known_scan()
    fine, coarse = (espirit(samples, (126, 131), 1e-4, side) for side in (131, 48))
    inside = nearest(picture, (126, 131)) > 0.3
    assert (fine.vectors[0] - coarse.vectors[0]).norm(dim=0)[inside].max() < 0.01
    assert (fine.weights - coarse.weights)[:, inside].abs().mean() < 0.005


def test_fold_over_needs_and_gets_the_second_set():
    images = ifft(known_scan()[2])
    folded = images[:, 11:53].clone()
    folded[:, -11:] += images[:, :11]
    folded[:, :10] += images[:, 53:]
    vectors = espirit(fft(folded), folded.shape[1:], noise=1e-4).vectors
    one, two = (
        (maps.forward(maps.adjoint(folded)) - folded).norm() / folded.norm()
        for maps in (Sensitivities(vectors[:1]), Sensitivities(vectors))
    )
    assert two < 0.02 < 0.1 < one


def test_combining_keeps_a_phase_difference():
    picture, _, samples = known_scan()
    maps = combination_maps(samples, phase_reference([samples]))
    first, second = ((maps.conj() * ifft(samples * turn)).sum(0) for turn in (1, np.exp(0.7j)))
    assert (second / first).angle()[picture > 0.3] == pytest.approx(0.7, abs=1e-3)
    share = first.abs() / ifft(samples).norm(dim=0)
    assert share[picture > 0.3].mean() > 0.99


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("kind", ["line", "grid"])
def test_the_fourier_operator_projects_as_the_centred_transform_does(kind, turned):
    torch.manual_seed(0)
    mask = make_mask(kind, (31, 26), 3, 6)
    mask = mask.T if turned else mask
    images, fourier = torch.randn(2, *mask.shape, dtype=torch.cfloat), Fourier(mask, hybrid=True)
    torch.testing.assert_close(fourier.adjoint(fourier.forward(images)), ifft(fft(images) * mask))


@pytest.mark.parametrize("shape", [(16, 14), (15, 13)])
@pytest.mark.parametrize("kind", ["line", "grid"])
def test_the_coarse_samples_are_those_of_the_resampled_images(kind, shape):
    torch.manual_seed(0)
    fourier = Fourier(make_mask(kind, (26, 31), 3, 6).T, hybrid=True)
    images = torch.randn(2, 31, 26, dtype=torch.cfloat)
    coarse, samples = fourier.coarse(fourier.forward(images), shape)
    torch.testing.assert_close(samples, coarse.forward(resampled(images, shape)))


def test_stray_signal_far_along_the_calibration_lines_is_placed():
    picture, _, samples = known_scan()
    y, x = np.ogrid[:63, :66]
    stripes = np.exp(-((y - 20) ** 2 + (x - 45) ** 2) / 40 + 2.8j * x).astype(np.complex64)
    stray = fft(torch.from_numpy(stripes) * torch.tensor([0.2, -0.2j] * 4)[:, None, None])
    before, after = (
        espirit(resize(each, (24, 66)), picture.shape, 1e-4).misses
        for each in (samples, samples + stray)
    )
    assert np.unravel_index(int(after.argmax()), (63, 66)) == pytest.approx((20, 45), abs=2)
    assert after.max() > 10 * before.max()


def test_any_number_of_sets_is_applied():
    torch.manual_seed(0)
    maps, images = (
        torch.randn(3, 4, 5, 6, dtype=torch.cfloat),
        torch.randn(3, 5, 6, dtype=torch.cfloat),
    )
    wanted = np.einsum("scyx,syx->cyx", maps, images)
    np.testing.assert_allclose(Sensitivities(maps).forward(images), wanted, atol=1e-5)


def test_the_way_to_a_problem_can_be_undone():
    scan = sampled(head(4, (45, 50)))
    calibration = calibrate(scan)
    back = calibration.kspace(calibration.problem(calibration.scan).images)
    assert (back - scan.samples).norm() < 1e-5 * back.norm()
