"""3-D trajectories. A direct sum gives the samples, of an object that has no symmetry."""

from contextlib import ExitStack

import ismrmrd
import nibabel
import numpy as np
import pypulseq as pp
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.peers import _write
from benchmarks.raw_files import Line, error, protocol, write_mrd, write_twix
from benchmarks.volume_cases import directions, in_ball, trajectory
from tests.io.test_pulseq import FOV, Sequence
from unfoldr import Nufft, Shots, UnfoldrError, info, reconstruct
from unfoldr.mri.espirit import eigenmaps
from unfoldr.mri.noncartesian.density import Weighted
from unfoldr.options.groups import Reading
from unfoldr.pipeline.stages.open import opened

N = 16
PLAIN = {"method": "zero-filled"}
Z, Y, X = np.ix_(*[np.arange(N) - N // 2] * 3)
MAPS = np.stack(
    [1 + X / 12 + 0 * Y * Z, (1 - Y / 12) * np.exp(0.1j * Z + 0 * X), 1 + (Z + X * Y / 20) / 9]
)
MAPS /= np.linalg.norm(MAPS, axis=0)
MARKER = (10, 6, 11)
BODY = 1 / (1 + np.exp(3 * (np.sqrt(Z**2 + 1.3 * Y**2 + 0.8 * X**2) - 5)))
IMAGES = MAPS * (BODY + 2 * np.exp(-((Z - 2) ** 2 + (Y + 2) ** 2 + (X - 3) ** 2) / 2))
TRUTH = in_ball(IMAGES)


def direct_sum(points, images=IMAGES):
    sides = images.shape[1:]
    z, y, x = (
        np.exp(-2j * np.pi * points[..., at].reshape(-1, 1) * (np.arange(n) - n // 2) / n) / n**0.5
        for at, n in enumerate(sides)
    )
    samples = np.einsum("czyp,pz,py->cp", images @ x.T, z, y)
    return samples.reshape(-1, *points.shape[:-1]).astype(np.complex64)


PATH = trajectory("radial", 120, N)
SAMPLES = direct_sum(PATH)


@pytest.fixture(scope="module")
def gridded():
    return reconstruct(SAMPLES, trajectory=PATH, **PLAIN)


@settings(max_examples=5, deadline=None)
@given(st.tuples(*[st.integers(4, 9)] * 3))
def test_the_transform_and_its_convolution_are_the_direct_sum(shape):
    rng = np.random.default_rng(0)
    points = ((rng.random((800, 3)) - 0.5) * shape).astype(np.float32)
    images = rng.standard_normal((2, *shape, 2), np.float32).view(np.complex64)[..., 0]
    assert error(Nufft(points, shape)(images), direct_sum(points, images)) < 1e-3
    sampler = Weighted(torch.from_numpy(points), shape)
    assert error(sampler.normal(images), sampler.adjoint(sampler(images))) < 5e-3


@pytest.mark.parametrize(("kind", "shots"), [("radial", 400), ("ute", 800), ("cones", 150)])
def test_gridding_a_full_scan_keeps_the_scale(kind, shots):
    path = trajectory(kind, shots, N)
    assert error(reconstruct(direct_sum(path), trajectory=path, **PLAIN), TRUTH) < 0.06


@pytest.mark.parametrize(("method", "left"), [("sense", 0.75), ("l1-wavelet", 0.5), ("auto", 0.4)])
def test_solvers_remove_the_streaks(method, left):
    path = trajectory("radial", 40, N)
    noise = np.random.default_rng(0).standard_normal((3, 40, 2 * N, 2)) @ [0.01, 0.01j]
    samples = (direct_sum(path) + noise).astype(np.complex64)
    plain, image = (
        reconstruct(samples, trajectory=path, method=m) for m in ("zero-filled", method)
    )
    assert error(image, TRUTH) < left * error(plain, TRUTH)


def test_espirit_finds_the_maps_of_a_volume():
    block = np.fft.fftshift(
        np.fft.fftn(np.fft.ifftshift(IMAGES, (1, 2, 3)), axes=(1, 2, 3)), (1, 2, 3)
    )
    maps = eigenmaps(torch.from_numpy(block).cfloat(), (2 * N,) * 3, 0.0, 96).vectors.numpy()
    assert abs((maps[0, :, ::2, ::2, ::2].conj() * MAPS).sum(0))[BODY > 0.5].min() > 0.999


def test_given_maps_leave_a_real_image_and_mirrored_ones_are_refused():
    options = {"trajectory": PATH, "method": "sense", "iterations": 8}
    assert error(reconstruct(SAMPLES, maps=MAPS, complex=True, **options), TRUTH) < 0.05
    with pytest.raises(UnfoldrError, match="mirrored along z"):
        reconstruct(SAMPLES, maps=np.roll(MAPS[:, ::-1], 1, 1), **options)


def test_frames_and_a_smaller_matrix():
    frames = reconstruct(SAMPLES, trajectory=PATH, frame_shots=60, iterations=8, method="sense")
    assert frames.shape == (2, N, N, N)
    assert error(frames[1], TRUTH) < 0.15
    timed = SAMPLES.reshape(3, 2, 60, -1), PATH.reshape(2, 60, -1, 3)
    plain = reconstruct(timed[0], trajectory=timed[1], axes="coil,time,shot,sample", **PLAIN)
    assert error(plain, reconstruct(SAMPLES, trajectory=PATH, frame_shots=60, **PLAIN)) < 1e-3
    assert Shots.along(SAMPLES, PATH, 12).shape == (12, 12, 12)


@pytest.mark.parametrize(
    "path", [PATH / N, PATH / 0.2, PATH[..., ::-1].T, (PATH * 2 * np.pi / N).reshape(-1, 3).T]
)
def test_other_units_and_orders_give_the_same(gridded, path):
    samples = SAMPLES.reshape(3, -1) if path.ndim == 2 else SAMPLES
    assert error(reconstruct(samples, trajectory=path, **PLAIN), gridded) < 1e-3


def test_gradient_delays_are_corrected(gridded):
    late = direct_sum(PATH + np.diff(PATH[:, :2], axis=1) * [0.4, -0.6, 1.0])
    assert error(reconstruct(late, trajectory=PATH, **PLAIN), gridded) < 0.05


def test_what_cannot_apply_is_refused():
    for options, cause in [
        ({"trajectory": np.roll(PATH, N, 1)}, "does not explain"),
        ({"method": "grappa"}, "needs Cartesian"),
        ({"reference": np.ones((3, 8, 8, 8), np.complex64)}, "takes no reference"),
        ({"axes": "kz,shot,sample"}, "cannot have an axis kz"),
    ]:
        with pytest.raises(UnfoldrError, match=cause):
            reconstruct(SAMPLES, **{"trajectory": PATH, **PLAIN, **options})


def test_barts_files(tmp_path, gridded):
    _write(tmp_path / "k", SAMPLES.T[None])
    _write(tmp_path / "t", PATH[..., ::-1].T)
    image = reconstruct(tmp_path / "k.cfl", trajectory=tmp_path / "t.cfl", **PLAIN)
    assert error(image.pixels, gridded) < 1e-3
    found = info(tmp_path / "k.cfl", trajectory=tmp_path / "t.cfl")
    assert (found.matrix, found.slices, found.coils) == ((N, N, N), N, 3)


def volume_file(path, scale=1 / N, encoded=(N, N, N)):
    """Its shots are numbered by both counters, and it lies sagittal and off centre."""
    fov = {"fov": (160, 160, 160), "recon_fov": (160, 160, 160)}
    write_mrd(path, [], encoded, (N, N, N), trajectory="radial", **fov)
    with ismrmrd.Dataset(path) as file:
        for shot, points in enumerate(PATH[..., ::-1] * np.float32(scale)):
            line = ismrmrd.Acquisition.from_array(SAMPLES[:, shot], points)
            line.read_dir, line.phase_dir, line.slice_dir = (0, 0, 1), (0, -1, 0), (1, 0, 0)
            line.position = (5, 10, -20)
            line.idx.kspace_encode_step_2, line.idx.kspace_encode_step_1 = divmod(shot, 30)
            file.append_acquisition(line)
    return path


@pytest.mark.parametrize(("scale", "encoded"), [(1 / N, (N, N, N)), (1, (N, 30, 4))])
def test_ismrmrd_puts_the_marker_in_its_place(tmp_path, gridded, scale, encoded):
    file = volume_file(tmp_path / "a.h5", scale, encoded)
    assert error(reconstruct(file, tmp_path / "a.nii", **PLAIN).pixels, gridded) < 1e-3
    image = nibabel.load(tmp_path / "a.nii")
    brightest = np.unravel_index(image.get_fdata().argmax(), image.shape)
    # The marker is 30 mm along the readout, -20 along the phase and 20 along z. NIfTI is RAS.
    assert image.affine @ [*brightest, 1] == pytest.approx([-25, -30, 10, 1])


def test_a_pulseq_ute_sequence_with_its_ramps(tmp_path):
    sequence = Sequence((FOV, FOV, FOV))
    for way in directions(150, True):
        sequence.add_block(pp.make_block_pulse(0.1, duration=1e-4))
        ramps = {"rise_time": 1e-4, "flat_time": 6e-4}
        waves = [
            pp.make_trapezoid(axis, amplitude=share * N / 2 / FOV / 65e-5, **ramps)
            for axis, share in zip("zyx", way, strict=True)
        ]
        sequence.add_block(pp.make_adc(20, duration=7e-4), *waves)
    sequence.write(str(tmp_path / "a.seq"))
    path = sequence.calculate_kspace()[0][::-1].T.reshape(150, 20, 3) * FOV
    samples = direct_sum(path)
    wanted = reconstruct(samples, trajectory=path, **PLAIN)
    header = protocol(64, 64, tSequenceFileName='"%CustomerSeq%\\pulseq"')
    file = write_twix(
        tmp_path / "a.dat", (header, [Line(each, 0) for each in samples.swapaxes(0, 1)])
    )
    image = reconstruct(file, trajectory=tmp_path / "a.seq", **PLAIN)
    assert image.header.geometry.spacing == pytest.approx((15, 15, 15))
    assert error(image.pixels, wanted) < 1e-3
    assert error(reconstruct(samples, trajectory=tmp_path / "a.seq", **PLAIN), wanted) < 1e-3


def test_the_lungs_keep_their_view_in_any_units(data):
    samples, path = (
        np.load(data / "trajectories" / f"lungs_3d{n}.npy") for n in ("", "_trajectory")
    )
    with ExitStack() as resources:
        assert opened(samples, Reading(trajectory=path / 64), resources).shape == (64, 64, 64)
