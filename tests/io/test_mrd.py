import shutil
import subprocess
from dataclasses import replace
from itertools import count

import h5py
import numpy as np
import pytest

from benchmarks.raw_files import Line, coil_images, combined, error, lines_of, transform, write_mrd
from unfoldr.io.scans import open_scan

IMAGES = coil_images((32, 28))
KSPACE = transform(IMAGES)
PICTURE = combined(KSPACE)
EVEN, CENTRE = range(0, 32, 2), range(8, 24)


@pytest.fixture
def saved(tmp_path):
    names = (tmp_path / f"scan{number}.h5" for number in count())
    return lambda lines, size=(28, 32, 1), *more, **options: write_mrd(
        next(names), lines, size, *more, **options
    )


def mode(name):
    return f"<calibrationMode>{name}</calibrationMode>"


def plane(path, index=0):
    with open_scan(path) as scan:
        return scan[index]


@pytest.mark.skipif(not shutil.which("ismrmrd_recon_cartesian_2d"), reason="needs ismrmrd-tools")
@pytest.mark.parametrize("options", ["-m 64 -c 4", "-m 50 -c 1 -k", "-m 48 -c 8 -n 0"])
def test_phantoms_agree_with_ismrmrds_own_reconstruction(recon, tmp_path, options):
    path = tmp_path / "phantom.h5"
    generate = ["ismrmrd_generate_cartesian_shepp_logan", "-o", path, *options.split()]
    subprocess.run(generate, check=True, capture_output=True)
    ours = recon(path)
    subprocess.run(["ismrmrd_recon_cartesian_2d", path], check=True, capture_output=True)
    with h5py.File(path) as file:
        theirs = file["dataset/cpp/data"][()].squeeze()
    assert error(ours, theirs / np.sqrt(2 * theirs.size)) < 1e-5  # Their transform is unscaled.


def test_the_real_undersampled_scan(recon, data):
    source = data / "scanner-files" / "skyra_prospective_r3.h5"
    kspace = plane(source)
    assert kspace.sampling.extent[0] == slice(18, 124)
    assert kspace.sampling.calibration[0] == slice(48, 97)
    assert kspace.noise.shape == (14, 14)
    ghosts = (recon(source, method=name)[:12].mean() for name in ("grappa", "zero-filled"))
    assert next(ghosts) < 0.8 * next(ghosts)


@pytest.mark.parametrize(
    ("encoded", "fov", "shown"),
    [
        ((32, 32), (64, 64), (32, 32)),
        ((48, 32), (96, 64), (32, 32)),
        ((64, 32), (128, 64), (32, 32)),
        ((64, 48), (128, 96), (32, 32)),  # Phase oversampling.
        ((64, 20), (128, 64), (32, 32)),  # Reduced phase resolution.
        ((64, 30), (128, 80), (64, 64)),  # Both, and interpolation.
        ((45, 33), (96, 64), (35, 35)),
    ],
)
def test_a_disc_stays_round_and_central(recon, saved, encoded, fov, shown):
    x, y = ((np.arange(n) - n // 2) * size / n for n, size in zip(encoded, fov, strict=True))
    disc = 1 / (1 + np.exp(np.hypot(x, y[:, None]) / 2 - 9))
    options = {"fov": (*fov, 5), "recon_fov": (64, 64, 5)}
    picture = recon(saved(lines_of(transform(disc)[None]), (*encoded, 1), (*shown, 1), **options))
    x = (np.arange(shown[0]) - shown[0] // 2) * 64 / shown[0]
    wanted = 1 / (1 + np.exp(np.hypot(x, x[:, None]) / 2 - 9))
    assert error(picture / picture.max(), wanted) < 0.02


def test_partial_fourier_is_placed_and_is_not_undersampling(recon, saved):
    kspace = transform(coil_images((64, 28)))
    source = saved(lines_of(kspace[:, 16:]), (28, 64, 1), limits=(0, 47, 16))
    kspace[:, :16] = 0
    assert error(plane(source).samples.numpy(), kspace) < 1e-6
    assert plane(source).sampling.acceleration == 1
    assert error(recon(source, method="grappa"), combined(kspace)) < 1e-5


def test_a_narrow_margin_that_the_header_declares_is_not_undersampling(saved):
    rows = sorted({*range(0, 28, 4), *range(8, 16)})
    source = saved(lines_of(KSPACE[:, 4:], rows), limits=(0, 27, 12))
    assert plane(source).sampling.extent[0] == slice(4, 32)


@pytest.mark.parametrize(("flags", "centre"), [((), 20), ((22,), 20), ((22,), 31)])
def test_an_asymmetric_echo_forward_or_reversed(recon, saved, flags, centre):
    kspace = transform(np.pad(IMAGES, ((0, 0), (0, 0), (14, 14))))
    kspace[..., :10] = 0
    stored = np.pad(kspace[..., 10:], ((0, 0), (0, 0), (2, 4)), constant_values=1e6)
    discard = {"discard_pre": 2, "discard_post": 4}
    if flags:
        stored, discard = stored[..., ::-1], {"discard_pre": 4, "discard_post": 2}
    lines = lines_of(stored, None, flags, center_sample=centre, **discard)
    source = saved(lines, (56, 32, 1), (28, 32, 1))
    assert error(plane(source).samples.numpy(), kspace) < 1e-6
    assert plane(source).sampling.acceleration == 1
    assert error(recon(source), combined(kspace)[:, 14:42]) < 1e-6


def test_noise_navigators_and_a_body_coil_leave_the_image_unchanged(recon, saved):
    junk = np.full((4, 28), 1e9)
    lines = [
        Line(np.ones((4, 100)), 0, (19,)),
        *(Line(junk, 16, (flag,)) for flag in (23, 24, 26, 27, 28, 30, 31)),
        Line(junk, 16, (), {"encoding_space_ref": 1}),
        *lines_of(junk[:2, None].repeat(5, 1)),
        *lines_of(KSPACE, None, (29,)),
    ]
    assert error(recon(saved(lines)), PICTURE) < 1e-6
    assert "8 navigator" in recon.outcome.err
    assert "5 lines with another number of channels" in recon.outcome.err


def test_the_noise_covariance_is_that_of_the_samples_that_methods_get(saved):
    rng = np.random.default_rng(0)
    mixing = np.eye(4) + 0.4 * (rng.normal(size=(4, 4, 2)) @ [1, 1j])

    def noise(*shape):
        return np.tensordot(mixing, rng.normal(size=(4, *shape, 2)) @ [1, 1j], 1)

    lines = lines_of(noise(64, 200) / 2, None, (19,), sample_time_us=20)
    for average in range(2):
        lines += lines_of(noise(64, 128), average=average, sample_time_us=5)
    kspace = plane(saved(lines, (128, 64, 1), (64, 64, 1)))
    assert error(kspace.noise.numpy(), np.cov(kspace.samples.flatten(1))) < 0.06


def test_whitening_leaves_scale_and_shading_as_measured(recon, saved):
    noise = np.random.default_rng(0).normal(size=(4, 4, 200, 2)) @ [1e-3, 1e-3j]
    lines = lines_of(noise * np.array([1, 3, 0.5, 2])[:, None, None], None, (19,))
    lines += lines_of(KSPACE, sorted({*EVEN, *CENTRE}))
    assert error(recon(saved(lines), method="grappa"), PICTURE) < 0.03


def test_embedded_calibration_belongs_to_the_image(recon, saved):
    lines = lines_of(KSPACE, EVEN) + lines_of(KSPACE, CENTRE[1::2], (20,))
    rows = sorted({*EVEN, *CENTRE})
    assert (
        plane(saved(lines, parallel=mode("embedded"))).mask[:, 0].nonzero().ravel().tolist() == rows
    )
    interleaved = plane(saved(lines, parallel=mode("interleaved")))
    assert interleaved.mask[:, 0].sum() == 16
    assert interleaved.calibration_shape == (15, 28)


@pytest.mark.parametrize("shift", [0, 8])
def test_a_separate_reference_calibrates_and_stays_out_of_the_image(recon, saved, shift):
    other = transform(IMAGES * 50 * (1 + np.linspace(0, 1, 32))[:, None])
    reference = [replace(line, ky=line.ky - shift) for line in lines_of(other, CENTRE, (20,))]
    source = saved(reference + lines_of(KSPACE, EVEN), parallel=mode("separate"))
    assert error(recon(source), combined(KSPACE * (np.arange(32) % 2 == 0)[:, None])) < 1e-6
    assert error(recon(source, method="grappa"), PICTURE) < 0.05


def test_calibration_from_the_first_repetition_serves_the_others(recon, saved):
    lines = lines_of(KSPACE, EVEN, repetition=1) + lines_of(KSPACE, CENTRE, (21,))
    lines += lines_of(KSPACE, sorted({*EVEN} - {*CENTRE}))
    pictures = recon(saved(lines, parallel=mode("embedded")), method="grappa")
    assert error(pictures, np.stack([PICTURE] * 2)) < 0.05


def test_undersampling_without_calibration_is_refused(rejected, saved):
    assert "no calibration" in rejected(saved(lines_of(KSPACE, EVEN)), method="grappa")


@pytest.mark.parametrize("average", [0, 1])
def test_uneven_averages_are_averaged_and_duplicates_reported(recon, saved, average):
    lines = lines_of(KSPACE) + lines_of(3 * KSPACE, range(12, 32), average=average)
    wanted = combined(KSPACE * (1 + (np.arange(32) >= 12))[:, None])
    assert error(recon(saved(lines)), wanted) < 1e-6
    assert ("20 duplicate lines" in recon.outcome.err) == (average == 0)


def test_segments_merge_and_other_counters_become_axes(recon, saved):
    lines = []
    for at, (s, r, p, c) in enumerate(np.ndindex(2, 2, 2, 2), 1):
        for segment in range(2):
            counters = {"set": s, "repetition": r, "phase": p, "contrast": c, "segment": segment}
            lines += lines_of(at * KSPACE, range(segment, 32, 2), **counters)
    # Echoes are combined by their sensitivities, which is not quite the root-sum-of-squares.
    assert error(recon(saved(lines)), np.arange(1, 17).reshape(2, 2, 2, 2, 1, 1) * PICTURE) < 3e-3


@pytest.mark.parametrize("order", [(0, 2, 4, 1, 3), (1, 3, 5, 0, 2, 4)])
def test_interleaved_slices_come_in_anatomical_order(recon, saved, order):
    axes = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}
    lines = []
    for counter, place in enumerate(order):
        lines += lines_of((place + 1) * KSPACE, slice=counter, position=(0, 0, 5 * place), **axes)
    assert error(recon(saved(lines)), np.arange(1, len(order) + 1)[:, None, None] * PICTURE) < 1e-6


@pytest.mark.parametrize("separate", [False, True])
def test_a_3d_scan_undersampled_both_ways(recon, saved, separate):
    images = np.pad(coil_images((20, 24, 6), 8), ((0, 0), (0, 0), (0, 0), (3, 3)))
    images *= np.exp(
        2j * np.sin(np.arange(8))[:, None, None, None] * np.linspace(-1, 1, 20)[:, None, None]
    )
    kspace = transform(images, (1, 2, 3))
    lines = []
    for kz in range(20):
        centre = range(4, 20) if 3 <= kz < 17 else ()
        rows = {*range(kz % 2, 24, 2), *(() if separate else centre)}
        lines += lines_of(kspace[:, kz], sorted(rows), (8,), kspace_encode_step_2=kz)
        lines += lines_of(
            7 * kspace[:, kz], centre if separate else (), (20,), kspace_encode_step_2=kz
        )
    source = saved(lines, (12, 24, 20), (6, 24, 16), parallel=mode("separate"))
    wanted = np.linalg.norm(images, axis=0)[2:18, :, 3:9]
    assert error(recon(source, method="grappa"), wanted) < min(
        0.05, error(recon(source), wanted) / 2
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"trajectory": "epi"}, "EPI"),
        ({"trajectory": "radial"}, "non-Cartesian (radial)"),
        ({"trajectory": "spiral"}, "non-Cartesian (spiral)"),
        (
            {"parallel": "<multiband><multiband_factor>2</multiband_factor></multiband>"},
            "multiband",
        ),
    ],
)
def test_other_kinds_of_scan_are_refused_by_name(rejected, saved, options, words):
    assert words in rejected(saved(lines_of(KSPACE), **options))


def test_what_the_lines_themselves_betray_is_refused_by_name(rejected, saved):
    assert "spectroscopy" in rejected(saved(lines_of(KSPACE, [0, 0])))
    assert "no image lines" in rejected(saved(lines_of(KSPACE, None, (19,))))
    assert "cut off" in rejected(saved(lines_of(KSPACE, range(20))))
    train = lines_of(KSPACE, [16], (24,)) + lines_of(KSPACE, EVEN)
    assert "EPI" in rejected(saved(train + lines_of(KSPACE, range(1, 32, 2), (22,))))


def test_several_datasets_are_listed_with_the_flag(recon, rejected, saved):
    source = saved(lines_of(KSPACE))
    write_mrd(source, lines_of(2 * KSPACE), (28, 32, 1), group="again")
    assert "'again', 'dataset'.\nChoose one with --variable" in rejected(source)
    assert error(recon(source, "--variable", "again"), 2 * PICTURE) < 1e-6


def test_slices_that_the_header_declares_and_the_file_lacks_are_reported(recon, saved):
    with h5py.File(source := saved(lines_of(KSPACE)), "a") as file:
        limits = b"<encodingLimits><slice><maximum>4</maximum></slice>"
        file["dataset/xml"][0] = file["dataset/xml"][0].replace(b"<encodingLimits>", limits)
    assert error(recon(source), PICTURE) < 1e-6
    assert "1 of the 5 slices" in recon.outcome.err
