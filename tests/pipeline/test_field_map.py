"""``--field-map``. The scans are direct sums over the object."""

from contextlib import ExitStack
from functools import cache

import nibabel
import numpy as np
import pytest

from benchmarks.epi_files import train, write_epi
from benchmarks.raw_files import coil_images, error, lines_of, transform, write_mrd
from unfoldr import UnfoldrError, fit, open_scan, progress, reconstruct
from unfoldr.io.images.field_map import read_field_map
from unfoldr.mri.noncartesian.designs import spiral
from unfoldr.pipeline.stages.combine import blank_image

N = 32
Y, X = np.indices((N, N)) - N // 2
HERTZ = 220 * np.exp(-((Y + 5) ** 2 + X**2) / 120) - 80 + 2 * X
IMAGES = transform(transform(coil_images((N, N))) * np.exp(-(Y**2 + X**2) / 150), inverse=True)
TRUTH = np.linalg.norm(IMAGES, axis=0)
SPIRAL, GRID = spiral(4, N, 1)[:, ::2], np.stack([Y, X], -1)
ALONG = {"trajectory": SPIRAL, "matrix": N, "dwell": 1e4 / SPIRAL.shape[1]}
QUICK = {"method": "sense", "iterations": 10}
AXIAL = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}


def summed(points, seconds, hertz=HERTZ, images=IMAGES):
    seconds = np.broadcast_to(seconds, points.shape[:-1])[..., None]
    cycles = points @ GRID.reshape(-1, 2).T / N + seconds * hertz.ravel()
    waves = np.exp(-2j * np.pi * cycles.astype(np.float32)) / N
    return np.tensordot(images.reshape(len(images), -1).astype("c8"), waves, (1, -1))


@cache
def spiralled():
    return summed(SPIRAL, np.arange(SPIRAL.shape[1]) * ALONG["dwell"] / 1e6)


def echo_planar(rate=1, spacing=0.5, **others):
    """Every line takes `spacing`, and those that are skipped take nothing."""
    return summed(GRID, (Y - Y.min()) * spacing / 1e3 / rate, **others) * (Y % rate == 0)


def test_a_spiral_is_as_good_as_with_no_field_and_has_its_uncertainty():
    image, spread = reconstruct(spiralled(), field_map=HERTZ, uncertainty=True, **ALONG)
    assert error(image, TRUTH) < 0.02
    assert 0.1 < np.linalg.norm(spread) / np.linalg.norm(image - TRUTH) < 5
    assert error(reconstruct(spiralled(), trajectory=SPIRAL, method="zero-filled"), TRUTH) > 0.15


def test_a_map_that_lacks_an_offset_is_given_it():
    exact, found = (
        reconstruct(spiralled(), field_map=HERTZ + offset, method="zero-filled", **ALONG)
        for offset in (0, 150)
    )
    assert error(found, exact) < 0.05


@pytest.mark.parametrize(
    ("factor", "cause"), [(-1, "other sign"), (2 * np.pi, "rad/s"), (1e-3, "kHz"), (1e3, "turns")]
)
def test_a_wrong_sign_or_unit_is_refused(factor, cause):
    with pytest.raises(UnfoldrError, match=cause):
        reconstruct(echo_planar(), field_map=factor * HERTZ, echo_spacing=0.5)
    if factor < 0:
        with pytest.raises(UnfoldrError, match=cause):
            reconstruct(spiralled(), field_map=-HERTZ, **ALONG)


@pytest.mark.parametrize("method", ["sense", "l1-wavelet"])
def test_each_slice_of_epi_has_its_own_field(method):
    fields = np.stack([HERTZ, -0.5 * HERTZ.T])
    scan = np.stack([echo_planar(hertz=each) for each in fields])
    images = reconstruct(scan, field_map=fields, echo_spacing=0.5, method=method)
    assert max(error(image, TRUTH) for image in images) < 0.03


def test_zero_filled_is_the_conjugate_phase_of_lines_that_alternate():
    seconds = (Y - Y.min()) * 0.5e-3 + np.where(Y % 2, -1 - X, X) * 15e-6
    scan, waves = summed(GRID, seconds), summed(GRID, seconds, images=np.eye(N * N))
    wanted = np.linalg.norm(np.tensordot(scan, waves.conj(), ([1, 2], [1, 2])), axis=0)
    times = {"epi": True, "echo_spacing": 0.5, "dwell": 15}
    image = reconstruct(scan, field_map=HERTZ, method="zero-filled", **times)
    assert error(image.ravel(), wanted) < 0.01


@pytest.mark.parametrize("air", [0, np.nan])
def test_a_map_goes_on_where_it_was_masked(air):
    masked = np.where(0.25 * TRUTH.max() < TRUTH, HERTZ, air)
    image = reconstruct(echo_planar(), field_map=masked, echo_spacing=0.5, **QUICK)
    assert error(image, TRUTH) < 0.04


def test_zeros_in_tissue_are_a_field_of_zero():
    hertz = -100.0 * (X > 3)
    image = reconstruct(echo_planar(hertz=hertz), field_map=hertz, echo_spacing=0.5, **QUICK)
    assert error(image, TRUTH) < 0.03


@pytest.mark.parametrize("distorted", [False, True])
def test_a_reference_may_be_distorted_like_the_scan_or_not(distorted):
    reference = (echo_planar(1, 0.5) if distorted else transform(IMAGES))[:, 6:-6]
    options = {"reference": reference, "field_map": HERTZ, "echo_spacing": 1.0}
    assert error(reconstruct(echo_planar(2, 1.0), **options, **QUICK), TRUTH) < 0.04


def test_a_fitted_map_undoes_the_shifts_of_the_scanners_bipolar_echoes(tmp_path):
    """One convention holds for the fit and the readout, which is oversampled and reversed."""
    hertz, lines = HERTZ / 2, []
    wide = np.stack(np.broadcast_arrays(Y[:, :1], np.arange(-N, N) / 2), -1)
    for echo, (time, way) in enumerate([(2, 1), (3, -1), (4, 1), (5, -1)]):
        # Its echoes are read quickly for the fit, and those of a second scan slowly.
        for name, dwell in ("quick", 1), ("slow", 200):
            samples = summed(wide, time / 1e3 + way * wide[..., 1] * 2 * dwell / 1e6, hertz)
            fields = {"contrast": echo, "sample_time_us": dwell, **AXIAL}
            own = lines_of(samples[..., ::way] / 2**0.5, flags=(22,) * (way < 0), **fields)
            lines += [(name, line) for line in own]
    quick, slow = (
        write_mrd(tmp_path / f"{n}.h5", [v for k, v in lines if k == n], (2 * N, N, 1), (N, N, 1),
                  fov=(4 * N, 2 * N, 2), recon_fov=(2 * N, 2 * N, 2))
        for n in ("quick", "slow")
    )  # fmt: skip
    fit("t2star", quick, tmp_path / "maps", times="2,3,4,5", method="zero-filled")
    found = reconstruct(slow, field_map=tmp_path / "maps" / "fieldmap.nii.gz", **QUICK).pixels
    assert (
        error(found, TRUTH * np.ones_like(found)) < 0.03 < error(reconstruct(slow).pixels[0], TRUTH)
    )
    with pytest.raises(UnfoldrError, match="R2starmap, and no field map"):
        reconstruct(slow, field_map=tmp_path / "maps" / "R2starmap.nii.gz")


@pytest.mark.parametrize("rows", [range(N), range(N)[::-1]])
def test_raw_epi_is_moved_back_whichever_way_its_lines_run(tmp_path, rows):
    path = write_epi(tmp_path / "a.dat", train(IMAGES, lambda y, x: 0 * x, rows, True), (N, N))
    with open_scan(path) as scan:
        two_pixels = np.full((N, N), 2e3 / (N * scan.header.timing.spacing))
    image = reconstruct(path, field_map=two_pixels, method="zero-filled").pixels
    assert error(image, np.roll(TRUTH, -2 * rows.step, 0)) < 0.12 < error(image, TRUTH)


def test_a_nifti_is_resampled_by_its_place_in_the_scanner(tmp_path):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    axes, slope = dict(zip(AXIAL, turn, strict=True)), np.array([1.0, -2, 0.5])
    lines = [
        line
        for at in range(2)
        for line in lines_of(transform(IMAGES), slice=at, position=9 + 6 * at * turn[2], **axes)
    ]
    affine = nibabel.affines.from_matvec([[0, -5, 0], [0, 0, 6], [4, 0, 0]], [70, -90, -60])
    places = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices((32, 32, 32)), 0, -1))
    nibabel.save(nibabel.Nifti1Image(places @ slope, affine), path := tmp_path / "map.nii")
    with open_scan(write_mrd(tmp_path / "a.h5", lines, (N, N, 1))) as scan:
        field, image = read_field_map(path, scan, ExitStack()), blank_image(scan)
        image = type(image)(
            np.stack([field({"slice": at}) for at in (0, 1)]), image.axes, scan.header
        )
        for each in image.slices():
            rows, columns = np.indices((N, N))[..., None]
            places = (each.origin + rows * each.down + columns * each.right) * [-1, -1, 1]
            np.testing.assert_allclose(each.pixels, places @ slope, atol=1e-3)
        affine[:3, 3] += 500
        nibabel.save(nibabel.Nifti1Image(np.ones((9, 9, 9)), affine), path)
        with pytest.raises(UnfoldrError, match="outside"):
            read_field_map(path, scan, ExitStack())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"field_map": HERTZ}, "times of the samples"),
        ({"field_map": HERTZ, "epi": True}, "--echo-spacing"),
        ({"dwell": 4}, "Give --field-map"),
        ({"field_map": HERTZ[1:], "dwell": 4}, "shape"),
        ({"field_map": HERTZ * 1j, "dwell": 4}, "complex"),
        ({"field_map": HERTZ * np.nan, "dwell": 4}, "only NaN"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(UnfoldrError, match=cause):
        reconstruct(transform(IMAGES).astype("c8"), **options)


def test_bands_are_unwarped_once_they_are_separated():
    images, fields = np.stack([IMAGES, IMAGES[::-1, ::-1]]), np.stack([HERTZ, -HERTZ.T / 2])
    bands = np.stack([echo_planar(images=i, hertz=f) for i, f in zip(images, fields, strict=True)])
    options = {"reference": bands[..., 4:-4, :], "field_map": fields, "echo_spacing": 0.5}
    found = reconstruct(
        bands[:1] + bands[1:] * (-1.0) ** Y, multiband=2, method="grappa", **options
    )
    assert error(found, np.linalg.norm(images, axis=1)) < 0.05


def test_a_long_solve_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_BAR", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LOG_LINES", 0)
    with progress.shown():
        reconstruct(
            echo_planar(), field_map=HERTZ, echo_spacing=0.5, method="l1-wavelet", iterations=3
        )
    assert "Solving: 3/3" in capsys.readouterr().err


def test_a_full_run_is_unwarped_linearly():
    change = 0.01 * IMAGES * (np.hypot(Y + 4, X) < 3)
    frames = np.stack([echo_planar()] * 4 + [echo_planar(images=IMAGES + change)] * 4)
    film = reconstruct(frames, axes="time,coil,ky,kx", field_map=HERTZ, echo_spacing=0.5)
    assert error(film[0], TRUTH) < 0.02
    assert error(film[-1] - film[0], np.linalg.norm(change, axis=0)) < 0.3
