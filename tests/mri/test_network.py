import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.tiny import RECIPES, full_scan, network, undersampled
from unfoldr.core import devices, fastpath
from unfoldr.core.fourier import resize
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.network.rotation import LocalRotation, principal_axes
from unfoldr.mri.simulation.variation import varied

FULL = full_scan()
KSPACE = undersampled(FULL)


def close(first, second, tolerance=1e-4):
    return (first - second).norm() <= tolerance * second.norm()


def noise(*shape, seed=0):
    return torch.randn(shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_fast_path_equals_the_plain_one_on_every_call(recipe, monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)
    model = network(recipe)
    problem, basis = model.pose(KSPACE)
    fast = model.reconstructor()
    result = fast(KSPACE).kspace
    assert close(result, basis.inverse(model(problem)))
    assert not close(result, KSPACE.samples, 0.01)
    assert torch.equal(result, fast(KSPACE).kspace)
    assert torch.equal(result * KSPACE.mask, KSPACE.samples)
    assert not any(isinstance(m, nn.BatchNorm2d) for m in fastpath.inference_copy(model).modules())


@pytest.mark.parametrize(("error_ratio", "dtype"), [(0.5, torch.bfloat16), (0.005, torch.float32)])
def test_bfloat16_is_used_only_where_the_error_hides_its_rounding(monkeypatch, error_ratio, dtype):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: True)
    value, cpu = torch.tensor([[1.001]]), torch.device("cpu")
    with devices.Precision(cpu, lambda: (value @ value).float()).leaving(error_ratio):
        assert (value @ value).dtype == dtype


@pytest.mark.parametrize("recipe", ["image-iterative", "kspace-residual"])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_picture_scales_with_the_samples_in_reduced_precision_too(monkeypatch, recipe, scale):
    exact = network(recipe).reconstructor()(KSPACE).magnitude()
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: True)
    monkeypatch.setattr(devices, "_HARMLESS", 100.0)
    reduced = network(recipe).reconstructor()(KSpace.of(KSPACE.samples * scale)).magnitude() / scale
    assert close(reduced, exact, 0.01)
    assert not close(reduced, exact, 1e-6)


@pytest.mark.parametrize("shape", [(63, 65), (48, 30), (30, 48)])
@pytest.mark.parametrize("turn", ["none", "principal", "local"])
def test_an_untrained_network_gives_numpys_transform_at_any_size(shape, turn):
    model = network("image-standard", turn=turn, consistent=False)
    for parameter in model.scheme.backbone.output.parameters():
        nn.init.zeros_(parameter)
    kspace = undersampled(full_scan(4, shape))
    images = np.fft.ifft2(np.fft.ifftshift(kspace.samples.numpy(), (1, 2)), norm="ortho")
    expected = np.linalg.norm(np.fft.fftshift(images, (1, 2)), axis=0)
    np.testing.assert_allclose(
        model.reconstructor()(kspace).magnitude().numpy(), expected, atol=1e-5
    )


@pytest.mark.parametrize("turn", ["principal", "local"])
def test_the_order_and_phases_of_the_coils_do_not_matter(turn):
    reconstruct = network(turn=turn).reconstructor()
    other = KSPACE.samples[[2, 0, 3, 1]] * noise(4, 1, 1).sgn()
    assert close(reconstruct(KSpace.of(other)).magnitude(), reconstruct(KSPACE).magnitude(), 2e-3)


def test_lines_along_the_other_axis_give_the_transposed_picture():
    reconstruct = network().reconstructor()
    turned = reconstruct(KSpace.of(KSPACE.samples.mT)).magnitude()
    assert close(turned.T, reconstruct(KSPACE).magnitude())


@pytest.mark.parametrize("consistent", [True, False])
def test_padding_stays_empty(consistent):
    padded = KSpace.of(resize(KSPACE.samples, (64, 24)))
    result = network(consistent=consistent).reconstructor()(padded).kspace
    assert (result[:, 16:45] != 0).all()
    assert not result[:, :16].any()
    assert not result[:, 45:].any()


def test_empty_and_full_slices_come_back_as_they_are():
    reconstruct = network().reconstructor()
    for samples in (torch.zeros_like(FULL), FULL):
        assert torch.equal(reconstruct(KSpace.of(samples)).kspace, samples)


def test_a_separate_reference_scan_can_guide_the_turn():
    bare = undersampled(FULL, acs=0)
    reconstruct = network().reconstructor()
    with pytest.raises(UnfoldrError, match="no calibration region"):
        reconstruct(bare)
    guided = KSpace(bare.samples, bare.sampling, reference=50 * resize(FULL, (8, 24)))
    assert close(
        network().pose(guided)[0].guide.abs().sum(0).sgn(),
        network().pose(KSPACE)[0].guide.abs().sum(0).sgn(),
    )
    assert (reconstruct(guided).kspace != 0).all()


def test_many_coils_are_compressed_and_the_wrong_number_is_refused():
    model = network(coils=64)
    assert model.components == 32
    assert model.reconstructor()(undersampled(full_scan(64))).kspace.shape == (64, 32, 24)
    with pytest.raises(UnfoldrError, match="trained for 64 coils, and this scan has 4"):
        model.reconstructor()(KSPACE)


def test_bootstrap_masks_keep_the_centre_and_their_share_of_the_rest():
    model = network("kspace-bootstrap", turn="none", keep=0.75)
    kspace = undersampled(full_scan(4, (96, 64)))
    problem, seen = model.pose(kspace)[0], []
    model.scheme.backbone.register_forward_pre_hook(lambda _, z: seen.append(z[0][0, 0] != 0))
    model(problem)
    assert not torch.equal(*seen)
    for kept in seen:
        assert kept[problem.centre].all()
        assert kept[kspace.mask & ~problem.centre].float().mean() == pytest.approx(0.75, abs=0.04)
        assert not kept[~kspace.mask].any()


@given(st.integers(1, 9), st.integers(0, 99))
def test_the_turns_are_unitary_and_gather_the_signal_in_the_first_channel(coils, seed):
    guide, images = noise(coils, 5, 4, seed=seed), noise(coils, 5, 4, seed=seed + 100)
    guide[0, 0], guide[:, 1, 1] = 0, 0
    turn = LocalRotation.towards(guide)
    assert close(turn.inverse(turn.forward(images)), images)
    assert close(turn.forward(images).norm(dim=0), images.norm(dim=0))
    assert close(turn.forward(guide)[0], guide.norm(dim=0))
    components = principal_axes(images) @ images.flatten(1)
    assert close(components.norm(dim=1), torch.linalg.svdvals(images.flatten(1)))


def test_varied_scans_are_full_and_keep_the_centre_sample():
    full, shapes = KSpace.of(full_scan(2, (128, 112))), set()
    for seed in range(12):
        other = varied(full, np.random.default_rng(seed))
        shapes.add(other.shape)
        assert other.sampling.acceleration == 1
        # Cropping and folding both keep the picture's sum, up to a factor.
        centres = [
            scan.samples[:, scan.shape[0] // 2, scan.shape[1] // 2] for scan in (full, other)
        ]
        assert close(*(centre / centre.norm() for centre in centres))
    assert len(shapes) > 6


def test_gradients_flow_through_a_trained_network():
    samples = full_scan().clone().requires_grad_()
    kspace = undersampled(samples)
    filled = network().reconstructor()(kspace).kspace[:, ~kspace.mask]
    filled.abs().sum().backward()
    assert samples.grad[:, kspace.mask].abs().min() > 0
