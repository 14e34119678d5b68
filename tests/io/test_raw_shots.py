"""A raw file's header holds along a trajectory that the user gives."""

import numpy as np
import pytest

from benchmarks.raw_files import Line, coil_images, error, protocol, write_mrd, write_twix
from unfoldr import reconstruct
from unfoldr.mri.noncartesian.designs import spokes

N, DEPTH = 24, 6
PATH = spokes("golden", 40, 2 * N, N)
IMAGES = coil_images((N, N), 2)
WAVES = np.exp(-2j * np.pi * PATH[..., None] * (np.arange(N) - N // 2) / N)
SAMPLES = np.einsum("cyx,nsy,nsx->cns", IMAGES, WAVES[:, :, 0], WAVES[:, :, 1]) / N
GAINS = np.arange(1.0, DEPTH + 1)
PARTITIONS = np.fft.fftshift(np.fft.fft(np.fft.ifftshift(GAINS), norm="ortho"))


def lines(counter):
    return [
        Line(SAMPLES[:, shot] * gain, shot, (), {counter: kz})
        for kz, gain in enumerate(PARTITIONS)
        for shot in range(len(PATH))
    ]


@pytest.fixture(scope="module")
def wanted():
    return GAINS[1:5, None, None] * reconstruct(SAMPLES, trajectory=PATH, method="zero-filled")


@pytest.mark.parametrize(
    ("trajectory", "wider"), [("golden", 1), ("golden", 2), (PATH, 2), (PATH / 0.12, 1)]
)
def test_a_stack_loses_its_oversampling_and_has_the_headers_voxels(
    tmp_path, wanted, trajectory, wider
):
    file = write_mrd(
        tmp_path / "a.h5",
        lines("kspace_encode_step_2"),
        (wider * N, N, DEPTH),
        (N, N, 4),
        fov=(wider * 120, 120, 18),
        recon_fov=(120, 120, 12),
        trajectory="radial",
    )
    image = reconstruct(file, trajectory=trajectory, method="zero-filled")
    assert image.header.geometry.spacing == pytest.approx((5, 5, 3))
    assert error(image.pixels, wanted) < 5e-3


def test_so_does_a_twix_stack(tmp_path, wanted):
    space = {"ucTrajectory": 2, "lPartitions": DEPTH, "lImagesPerSlab": 4}
    space |= {"dSliceOversamplingForDialog": 0.5}
    settings = protocol(N, N, **{f"sKSpace__{name}": value for name, value in space.items()})
    file = write_twix(tmp_path / "a.dat", (settings, lines("Par")))
    image = reconstruct(file, trajectory="golden", method="zero-filled")
    assert image.header.geometry.spacing == pytest.approx((2, 2, 1))
    assert error(image.pixels, wanted) < 5e-3


def test_the_stack_of_a_converter(data):
    image = reconstruct(
        data / "failing" / "stack_of_stars.h5", trajectory="golden", method="zero-filled"
    )
    assert image.header.geometry.spacing == (5.5, 5.5, 5)
    assert error(image.pixels, np.load(data / "failing" / "stack_of_stars_right.npy")) < 0.08
