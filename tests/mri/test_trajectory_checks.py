"""A trajectory must explain its samples, and its units and view are found from the whole scan."""

import math

import numpy as np
import pytest
import torch

import unfoldr
from benchmarks.raw_files import error
from tests.shots import FULL, REFERENCE, spiral, spokes
from tests.simulated import picture_of
from unfoldr import UnfoldrError, reconstruct
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.mri.noncartesian.retrospective import sampled_along

PLAIN = {"method": "zero-filled"}
UNEXPLAINED = "trajectory does not explain the samples"
Y, X = torch.meshgrid(*[torch.arange(64.0) - 32] * 2, indexing="ij")
GOLDEN, AROUND, SPIRAL = (
    spokes("golden", 40, 128, 64),
    spokes("radial360", 33, 128, 64),
    spiral(12, 64, 1),
)


def along(path, full=FULL):
    return sampled_along(full, path).samples


def shuffled(path):
    return path[torch.randperm(len(path), generator=torch.manual_seed(0))]


def noise_like(samples):
    return torch.randn(samples.shape, dtype=samples.dtype, generator=torch.manual_seed(0))


def disc(radius):
    return fft((torch.hypot(Y, X) < radius)[None] + 0j)


SAMPLES = along(GOLDEN)
TINY_GOLDEN = spokes("radial180", 2048, 128, 64)[torch.arange(40) * 269 % 2048]
WRONG = {
    "golden as linear": lambda: (SAMPLES, "radial180"),
    "360 as 180": lambda: (along(AROUND), "radial180"),
    "an unusual order": lambda: (along(TINY_GOLDEN), "golden"),
    "shuffled spokes, one coil": lambda: (SAMPLES[:1], shuffled(GOLDEN)),
    "shuffled interleaves": lambda: (along(SPIRAL), shuffled(SPIRAL)),
    "a reversed spiral": lambda: (along(SPIRAL), SPIRAL.flip(1)),
    "0 to 1": lambda: (SAMPLES, GOLDEN / 64 + 0.5),
    "swapped axes": lambda: (SAMPLES.mT, "golden"),
    "coils for shots": lambda: (SAMPLES.transpose(0, 1), "golden"),
    "coils for samples": lambda: (SAMPLES.permute(2, 1, 0), "golden"),
    "Cartesian": lambda: (FULL, "golden"),
    "Cartesian, one coil": lambda: (fft(REFERENCE[None] + 0j), "golden"),
}
SOUND = {
    "five spokes": lambda: SAMPLES[:, :5],
    "noise": lambda: noise_like(SAMPLES),
    "heavy noise": lambda: SAMPLES[:1] + 0.1 * SAMPLES.abs().max() * noise_like(SAMPLES[:1]),
    "nothing": lambda: 0 * SAMPLES,
    "a round object": lambda: along(GOLDEN, disc(20)),
    "an inversion": lambda: SAMPLES * (1 - 2 * (-torch.arange(40.0) / 20).exp())[:, None],
    "a bolus in a round object": lambda: (
        along(GOLDEN, disc(24)) + along(GOLDEN, disc(10)) * torch.linspace(0, 9, 40)[:, None]
    ),
    "unequal delays": lambda: along(
        GOLDEN + GOLDEN.diff(dim=1)[:, :1] * torch.tensor([3, -2]), fft(REFERENCE[None] + 0j)
    ),
}


@pytest.mark.parametrize("case", WRONG)
def test_another_scans_trajectory_is_refused(case):
    samples, trajectory = WRONG[case]()
    with pytest.raises(UnfoldrError, match=UNEXPLAINED):
        reconstruct(samples, trajectory=trajectory, **PLAIN)


@pytest.mark.parametrize("case", SOUND)
def test_a_poor_scan_passes_with_its_own(case):
    assert reconstruct(SOUND[case](), trajectory="golden", matrix=64, **PLAIN).isfinite().all()


def test_lines_that_do_not_overlap_pass():
    image = reconstruct(FULL, trajectory=torch.stack([Y, X], -1), **PLAIN)
    assert error(image.numpy(), picture_of(FULL).numpy()) < 0.01


def test_spokes_whose_peaks_wander_are_not_cartesian():
    late = AROUND + AROUND.diff(dim=1)[:, :1] * torch.tensor([3, -3])
    with pytest.raises(UnfoldrError, match="--trajectory"):
        reconstruct(along(late), **PLAIN)


def test_an_empty_middle_slice_does_not_hide_a_wrong_trajectory():
    slices = torch.stack([SAMPLES, *[1e-3 * noise_like(SAMPLES)] * 6])
    with pytest.raises(UnfoldrError, match=UNEXPLAINED):
        reconstruct(slices, trajectory="radial360", **PLAIN)


@pytest.mark.parametrize("wrong", ["golden", "radial180"])
def test_a_real_scan_is_told_its_order(data, wrong):
    with pytest.raises(UnfoldrError, match=f"{UNEXPLAINED}.*radial360"):
        unfoldr.info(data / "trajectories/radial_delays_16ch.cfl", trajectory=wrong)


@pytest.mark.parametrize(("metres", "matrix"), [(0.24, None), (0.4, None), (0.24, 64)])
def test_spokes_in_cycles_per_metre_give_the_matrix_and_its_brightness(metres, matrix):
    path = spokes("golden", 110, 128, 64)
    image = reconstruct(along(path), trajectory=path / metres, matrix=matrix, **PLAIN)
    assert error(image.numpy(), REFERENCE.numpy()) < 0.05


@pytest.mark.parametrize("metres", [0.2, 0.24, 0.256, 0.35])
def test_spokes_in_cycles_per_metre_may_oversample_four_times(metres):
    path = spokes("golden", 110, 256, 64)
    image = reconstruct(along(path), trajectory=path / metres, **PLAIN)
    assert error(image.numpy(), REFERENCE.numpy()) < 0.05


def test_a_small_object_in_cycles_keeps_its_view():
    path = spokes("golden", 40, 64, 64)
    assert reconstruct(along(path, disc(5)), trajectory=path, **PLAIN).shape == (64, 64)


@pytest.mark.parametrize("path", [SPIRAL, spiral(8, 64, 3)])
def test_a_spiral_in_cycles_per_metre_has_the_view_that_its_turns_resolve(path):
    assert reconstruct(along(path), trajectory=path / 0.24, **PLAIN).shape == (64, 64)


@pytest.mark.parametrize("start", [0, 58])
def test_unequal_delays_are_found_on_a_round_object(start):
    path = AROUND[:, start:]
    late = path + path.diff(dim=1)[:, :1] * torch.tensor([2, -1])
    found, right = (
        reconstruct(along(late, disc(24)), trajectory=each, matrix=64, **PLAIN)
        for each in (path, late)
    )
    assert error(found.numpy(), right.numpy()) < 0.05


def test_a_fast_spiral_in_cycles_is_not_taken_for_one_in_cycles_per_metre():
    fast = SPIRAL[:, ::3]
    assert reconstruct(along(fast, disc(6)), trajectory=fast, **PLAIN).shape == (64, 64)
    image = reconstruct(along(SPIRAL), trajectory=SPIRAL / 0.24, matrix=64, **PLAIN)
    assert error(image.numpy(), REFERENCE.numpy()) < 0.2


def test_a_real_spiral_in_cycles_has_the_matrix_that_it_reaches(data):
    name = data / "trajectories/spiral_off_resonant"
    with unfoldr.open_scan(f"{name}.npy", trajectory=f"{name}_trajectory.npy") as scan:
        assert scan.image_shape == (192, 192)


@pytest.mark.parametrize("frames", [1, 2])
def test_torchkbnuffts_flat_trajectory_has_ky_first(frames):
    paths = spokes("golden", 110 * frames, 128, 64).unflatten(0, (frames, -1))
    samples = torch.stack([along(path) for path in paths]).flatten(2)
    radians = paths.flatten(1, 2).mT * math.pi / 32
    for image in reconstruct(samples, trajectory=radians, **PLAIN).reshape(frames, 64, 64):
        assert error(image.numpy(), REFERENCE.numpy()) < 0.05


@pytest.mark.parametrize("axis", ["slice", "time"])
def test_one_view_holds_a_faint_wide_object_beside_small_ones(axis):
    path = spokes("radial180", 110, 64, 64)
    small = along(path, fft(ifft(FULL) * (torch.hypot(Y, X) < 8)))
    planes = torch.stack([*[small] * 3, 0.05 * along(path)])
    images = reconstruct(planes, trajectory="radial180", axes=f"{axis},coil,shot,sample", **PLAIN)
    alone = reconstruct(planes[-1], trajectory=path, **PLAIN)
    assert error(images[-1].numpy(), alone.numpy()) < 0.01


def test_slices_of_noise_do_not_widen_the_view():
    planes = torch.stack([0 * SAMPLES, 0 * SAMPLES, SAMPLES])
    images = reconstruct(planes + 0.05 * noise_like(planes), trajectory="golden", **PLAIN)
    assert images.shape == (3, 64, 64)


@pytest.mark.parametrize("shape", [(2**40, 2), (3, 2**40, 2)])
def test_an_endless_trajectory_is_refused_unread(shape):
    with pytest.raises(UnfoldrError, match="shots of 1099511627776 samples"):
        reconstruct(SAMPLES, trajectory=np.broadcast_to(np.float32(1), shape))


def test_endless_shots_are_refused_unread():
    samples = np.broadcast_to(np.complex64(1), (2, 2**24))
    with pytest.raises(UnfoldrError, match="2 shots of 16777216 samples"):
        reconstruct(samples, trajectory="golden")


def test_a_noisy_spiral_is_not_refused_for_its_own_order_rotated(data):
    full = resize(torch.from_numpy(np.load(data / "scans" / "head8.npy")), (64, 64))
    samples = along(path := torch.as_tensor(spiral(6, 64, 2)), full)
    noise = torch.randn(samples.shape, dtype=samples.dtype, generator=torch.manual_seed(0))
    samples = samples + 0.03 * picture_of(full).max().item() * noise
    assert reconstruct(samples, trajectory=path, matrix=64, **PLAIN).shape == (64, 64)
