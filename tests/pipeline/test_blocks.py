import numpy as np
import pytest
import torch

import unfoldr
from benchmarks.raw_files import combined, lines_of, transform, write_mrd
from tests.simulated import head
from unfoldr.core.metrics import psnr
from unfoldr.pipeline.blocks import blocks
from unfoldr.pipeline.stages import readout

AXES = "coil,kz,ky,kx"


@pytest.fixture(scope="module")
def volume():
    """Coil images ``(coil, z, y, x)`` of a head that fades along z."""
    image = transform(head(4, (48, 64), 0.0).numpy(), inverse=True)
    noise = np.random.default_rng(0).normal(0, 0.002, (4, 3, 48, 64, 2)).view(complex)[..., 0]
    return image[:, None] * np.array([0.5, 1, 0.7])[:, None, None] + noise


def score(truth, image):
    return psnr(torch.tensor(truth), torch.tensor(image))


@pytest.mark.parametrize(
    ("joint", "shape"), [((), (24, 1)), (("echo",), (12, 2)), (("slice", "time"), (2, 12))]
)
def test_a_block_runs_along_its_axes_and_no_others(tmp_path, joint, shape):
    numbers = np.arange(1, 25).reshape(3, 2, 4)
    np.save(tmp_path / "k.npy", numbers[..., None, None] * np.ones((4, 4), "c8"))
    with unfoldr.open_scan(tmp_path / "k.npy", "time,echo,slice,ky,kx") as scan:
        found = [
            [int(p.samples[0, 0, 0].real) for p in each.planes] for each in blocks(scan, joint)
        ]
    axes = sorted(["time", "echo", "slice"].index(name) for name in joint)
    assert found == np.moveaxis(numbers, axes, range(-len(axes), 0)).reshape(shape).tolist()


def test_the_asymmetric_echo_of_a_3d_array_is_recovered(volume):
    full = transform(volume, (1, 2, 3))
    cut = full * (np.arange(64) >= 22)
    truth, empty = (combined(each, (-3, -2, -1)) for each in (full, cut))
    image, error = unfoldr.reconstruct(cut, axes=AXES, uncertainty=True)
    assert score(truth, image) > score(truth, empty) + 2
    assert 0.3 < np.sqrt(np.mean(error**2) / np.mean((image - truth) ** 2)) < 3
    np.testing.assert_allclose(
        unfoldr.reconstruct(cut, axes=AXES, method="sense"), empty, atol=1e-4
    )


def test_it_is_recovered_in_an_oversampled_raw_file_whose_samples_stay(volume, tmp_path):
    full = transform(np.pad(volume, [(0, 0)] * 3 + [(32, 32)]), (1, 2, 3))
    lines = [
        line
        for kz in range(3)
        for line in lines_of(full[:, kz, :, 44:], kspace_encode_step_2=kz, center_sample=20)
    ]
    scan = write_mrd(tmp_path / "scan.h5", lines, (128, 48, 3), (64, 48, 3))
    image, empty = (
        unfoldr.reconstruct(scan, method=name, kspace=tmp_path / f"{name}.npy").pixels
        for name in ("auto", "zero-filled")
    )
    truth = np.linalg.norm(volume, axis=0)
    assert score(truth, image) > score(truth, empty) + 2
    made, measured = (np.load(tmp_path / f"{name}.npy") for name in ("auto", "zero-filled"))
    np.testing.assert_allclose(made[..., 22:], measured[..., 22:], atol=1e-4)


@pytest.mark.parametrize("lacking", [slice(0, 0), slice(0, 1), [*range(8), *range(56, 64)]])
def test_a_whole_or_padded_echo_is_left_alone(volume, tmp_path, lacking):
    kspace = transform(volume, (1, 2, 3))
    kspace[..., lacking] = 0
    np.save(tmp_path / "k.npy", kspace)
    with unfoldr.open_scan(tmp_path / "k.npy", AXES) as scan:
        assert readout.asymmetric_echo(scan) is None
