import numpy as np
import pytest

from benchmarks.raw_files import Line, coil_images, combined, error, transform, write_philips
from unfoldr.io.scans import find_scans, open_scan

IMAGES = coil_images((24, 20))
WIDE = np.pad(IMAGES, ((0, 0), (0, 0), (10, 10)))
KSPACE = transform(WIDE)
PICTURE = np.linalg.norm(IMAGES, axis=0)
SETTINGS = {
    "kx_range": (-20, 19),
    "kx_oversample_factor": [2],
    "X-resolution": [20],
    "Y-resolution": [24],
    "X_range": (-10, 9),
    "Y_range": (-12, 11),
}


def vectors(kspace, kind="STD", **fields):
    size = kspace.shape[1]
    return [Line(kspace[:, row], row - size // 2, [kind], fields) for row in range(size)]


@pytest.fixture
def saved(tmp_path):
    return lambda lines, **changes: write_philips(tmp_path / "a.list", lines, SETTINGS | changes)


def test_the_real_scan_is_centred_and_has_both_slices(recon, data):
    source = data / "more-files" / "philips_brain.list"
    samples = np.fromfile(source.with_suffix(".data"), "<c8")
    kspace = np.zeros((2, 1, 256, 512), complex)
    for row in (
        text.split() for text in source.read_text().splitlines() if text.startswith("  STD")
    ):
        kspace[int(row[5]), 0, 128 + int(row[9]), 24:488] += samples[int(row[-1]) // 8 :][:464] / 2
    wanted = np.roll(combined(kspace), 128, 1)[..., 128:384]
    assert wanted[:, 96:160].mean() > 1.4 * wanted[:, :24].mean()
    assert error(recon(source), wanted) < 0.02
    assert error(recon(source.with_suffix(".data")), wanted) < 0.02
    assert find_scans(source.parent) == [source, source.with_name("vb19_sagittal.dat")]


def test_counters_become_axes_and_averages_merge(recon, saved):
    lines = vectors(1e6 * KSPACE, "REJ") + vectors(1e6 * KSPACE, "NAV")
    for at, place in enumerate(np.ndindex(2, 2, 2, 2), 1):
        counters = dict(zip(("extr1", "dyn", "card", "loca"), place, strict=True))
        for average, gain in enumerate((0.5, 1.5)):
            lines += vectors(at * gain * KSPACE, aver=average, rtop=20 + 50 * place[2], **counters)
    assert error(recon(saved(lines)), np.arange(1, 17).reshape(2, 2, 2, 2, 1, 1) * PICTURE) < 1e-6
    with open_scan(saved(lines)) as scan:
        assert scan.header.trigger_times == (20, 70)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("first", [0, 8])
def test_bipolar_echoes_whichever_way_the_export_stores_them(saved, step, first):
    kspace = KSPACE[..., first:]
    lines = vectors(kspace) + vectors(0.5j * kspace[..., ::step], echo=1, sign=-1)
    with open_scan(saved(lines, kx_range=(first - 20, 19))) as scan:
        assert error(scan[1].samples.numpy(), 0.5j * scan[0].samples.numpy()) < 1e-6
        found = scan.cropped(combined(scan[0].samples.numpy()))
    assert error(found, combined(KSPACE * (np.arange(40) >= first))[:, 10:30]) < 1e-6


def test_single_lines_may_be_reversed_too(recon, saved):
    lines = vectors(KSPACE)[::2] + vectors(KSPACE[..., ::-1], sign=-1)[1::2]
    assert error(recon(saved(lines)), PICTURE) < 1e-6


def test_noise_gives_the_coils_covariance(saved):
    gains = np.array([1, 2, 3, 4])[:, None]
    noise = gains * (np.random.default_rng(0).normal(size=(4, 8000, 2)) @ [1, 1j])
    with open_scan(saved([Line(noise, 0, ["NOI"]), *vectors(KSPACE)])) as scan:
        assert error(scan[0].noise.numpy(), 2 * np.diag([1, 4, 9, 16])) < 0.05


@pytest.mark.parametrize(("dx", "dy"), [(0, -18), (4, 0), (0, 5), (-3, -13)])
def test_the_ranges_place_the_picture_in_an_oversampled_view(recon, saved, dx, dy):
    kspace = transform(np.roll(np.pad(WIDE, ((0, 0), (6, 6), (0, 0))), (dy, dx), (1, 2)))
    ranges = {"X_range": (dx - 10, dx + 9), "Y_range": (dy - 12, dy + 11)}
    found = recon(saved(vectors(kspace), ky_oversample_factor=[1.5], **ranges))
    assert error(found, PICTURE) < 1e-6


@pytest.mark.parametrize("dy", [4, -4])
def test_an_object_near_the_edge_of_its_range_stays_there(recon, saved, dy):
    images = np.roll(WIDE * (abs(np.arange(24) - 12) < 3)[:, None], -2 * dy, 1)
    source = saved(vectors(transform(np.roll(images, dy, 1))), Y_range=(dy - 12, dy + 11))
    assert error(recon(source), np.linalg.norm(images, axis=0)[:, 10:30]) < 1e-6


def test_a_range_that_runs_backwards_mirrors_the_picture(recon, saved):
    found = recon(saved(vectors(KSPACE), X_range=(9, -10), Y_range=(11, -12)))
    assert error(found, PICTURE[::-1, ::-1]) < 1e-6


@pytest.mark.parametrize("place", ["mix", "echo", "loca"])
@pytest.mark.parametrize("resolution", [20, 30])
def test_each_mix_echo_and_location_has_its_own_ranges(saved, place, resolution):
    """The second image is stored mirrored and moved, and comes out with the first one's phase."""
    kx, ky, half = np.arange(-20, 20), np.arange(-12, 12)[:, None], resolution // 2
    kspace = KSPACE * (kx > -20)
    mirrored = np.roll(kspace[:, ::-1, ::-1], (1, 1), (1, 2))
    moved = mirrored * np.exp(-2j * np.pi * (3 * kx / (2 * resolution) + 5 * ky / 24))
    key = " ".join(str(int(name == place)) for name in ("mix", "echo", "loca"))
    settings = {
        "X-resolution": [resolution],
        "X_range": (-half, half - 1),
        f"{key} X_range": (3 + half, 4 - half),
        f"{key} Y_range": (17, -6),
    }
    with open_scan(saved(vectors(kspace) + vectors(moved, **{place: 1}), **settings)) as scan:
        first, second = (scan.cropped(transform(each.samples, inverse=True)) for each in scan)
    assert error(second, first) < 1e-5


def test_the_second_of_two_real_bipolar_echoes_looks_like_the_first(recon, data):
    first, second = recon(data / "failing" / "philips_bipolar.list")
    assert np.corrcoef(first.ravel(), second.ravel())[0, 1] > 0.9


@pytest.mark.parametrize("more", [1, 24])
def test_the_samples_of_another_list_are_refused(rejected, saved, more):
    samples = saved(vectors(KSPACE) + vectors(KSPACE[:1], dyn=1)[:more]).with_suffix(".data")
    longer = samples.read_bytes()
    source = saved(vectors(KSPACE))
    samples.write_bytes(longer)
    assert "belongs to another list" in rejected(source)


def test_a_3d_scan_with_slice_oversampling_and_half_a_view_of_offset(recon, saved):
    images = WIDE[:, None] * np.array([0, 1, 2, 3, 4, 0])[:, None, None]
    kspace = transform(np.roll(images, 3, 1), (1, 2, 3))
    lines = [line for kz in range(6) for line in vectors(kspace[:, kz], kz=kz - 3)]
    depth = {"Z-resolution": [4], "kz_oversample_factor": [1.5], "Z_range": (-5, -2)}
    assert error(recon(saved(lines, **depth)), np.arange(1, 5)[:, None, None] * PICTURE) < 1e-6


def test_sense_is_refused_by_name_only_when_a_method_needs_a_reference(recon, rejected, saved):
    source = saved(vectors(KSPACE[:, ::2]), **{"Y-direction SENSE factor": [2]})
    folded = combined(KSPACE * (np.arange(24) % 2 == 0)[:, None])[:, 10:30]
    assert error(recon(source), folded) < 1e-6
    assert "Philips SENSE scan" in rejected(source, method="grappa")


def test_other_kinds_and_missing_parts_are_refused_by_name(rejected, saved):
    assert "spectroscopy" in rejected(saved(vectors(KSPACE), t_range=(0, 39)))
    assert "EPI" in rejected(saved(vectors(KSPACE)[::2] + vectors(KSPACE, sign=-1, grad=1)[1::2]))
    samples = (source := saved(vectors(KSPACE))).with_suffix(".data")
    samples.write_bytes(samples.read_bytes()[:-8])
    assert "cut off" in rejected(source)
    samples.unlink()
    assert "a.data is missing" in rejected(source)
