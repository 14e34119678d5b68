"""Raw files whose header, flags or counters mislead. Most are tried in both formats."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import unfoldr
from benchmarks.raw_files import (
    Line,
    coil_images,
    combined,
    error,
    lines_of,
    protocol,
    transform,
    write_mrd,
    write_twix,
)
from unfoldr.io.raw.twix.blocks import measurements
from unfoldr.io.scans import open_scan

IMAGES = np.pad(coil_images((48, 32)), ((0, 0), (0, 0), (16, 16)))
KSPACE = transform(IMAGES)
ROWS = np.arange(48)[:, None]
AXES = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}
TWIX_NAMES = {
    "contrast": "Eco",
    "phase": "Phs",
    "average": "Ave",
    "set": "Set",
    "slice": "Sli",
    "center_sample": "CenterCol",
}
TWIX_FLAGS = {8: "LASTSCANINSLICE", 20: "PATREFSCAN", 22: "REFLECT"}


def picture(kspace):
    return combined(kspace)[..., 16:48]


def plane(path, index=0):
    with open_scan(path) as scan:
        return scan[index]


def only_rows(rows, kspace=KSPACE):
    return kspace * np.isin(ROWS, rows)


def in_twix(line):
    fields = {TWIX_NAMES.get(name, name): value for name, value in line.fields.items()}
    if user := fields.pop("user", None):
        fields |= {"Ida": user[0], "Idb": user[1]} | ({"CenterLin": user[5]} if user[5] else {})
    return Line(line.samples, line.ky, [TWIX_FLAGS[flag] for flag in line.flags], fields)


@pytest.fixture(params=["ismrmrd", "twix"])
def saved(request, tmp_path):
    """Write lines under a header of 2 mm pixels, with a readout that is oversampled twice."""

    def save(lines, columns=32, rows=48):
        lines = [*lines[:-1], replace(lines[-1], flags=(*lines[-1].flags, 8))]
        (path := tmp_path / "scan").unlink(missing_ok=True)
        if request.param == "twix":
            return write_twix(path, (protocol(columns, rows), list(map(in_twix, lines))))
        mode = "<calibrationMode>separate</calibrationMode>"
        return write_mrd(path, lines, (2 * columns, rows, 1), (columns, rows, 1), parallel=mode)

    return save


def user(*values):
    return (*values, *[0] * (8 - len(values)))


@pytest.mark.parametrize("stated", [0, 12])
def test_partial_fourier_under_a_header_that_puts_the_centre_in_the_middle(saved, stated):
    source = saved(lines_of(KSPACE[:, 12:], user=user(0, 0, 0, 0, 0, stated)))
    with open_scan(source) as scan:
        image = transform(only_rows(range(12, 48)), inverse=True)[..., 16:48]
        assert error(scan[0].samples.numpy(), transform(image)) < 1e-6
        assert scan[0].sampling.acceleration == 1


def test_a_stated_centre_wins_where_the_peak_cannot_tell(recon, tmp_path):
    lines = lines_of(KSPACE[:, 2:], None, [8], user=user(0, 0, 0, 0, 0, 22))
    source = write_mrd(tmp_path / "a.h5", lines, (64, 48, 1), limits=(0, 45, 24))
    assert error(plane(source).samples.numpy(), only_rows(range(2, 48))) < 1e-6
    recon(source)
    assert "The centre of ky is line 22, not the header's 24" in recon.outcome.err


def test_a_user_counter_that_is_no_centre_is_not_taken_for_one(tmp_path):
    source = write_mrd(
        tmp_path / "a.h5", lines_of(KSPACE, user=user(0, 0, 0, 0, 0, 7)), (64, 48, 1)
    )
    assert error(plane(source).samples.numpy(), KSPACE) < 1e-6


def test_the_centre_of_the_partitions_is_weighed_too(recon, tmp_path):
    kspace = transform(coil_images((24, 16, 8)), (1, 2, 3))
    lines = [
        line for kz in range(18) for line in lines_of(kspace[:, kz + 6], kspace_encode_step_2=kz)
    ]
    source = write_mrd(tmp_path / "a.h5", lines, (8, 16, 24))
    kspace[:, :6] = 0
    wanted = transform(kspace, [-1], inverse=True)[..., 4].mT
    assert error(plane(source, 4).samples.numpy(), wanted) < 1e-6


def test_an_asymmetric_echo_whose_centre_is_given_as_the_middle(saved):
    kspace = plane(saved(lines_of(KSPACE[..., 16:])))
    assert error(kspace.samples.numpy(), KSPACE * (np.arange(64) >= 16)) < 1e-6


@pytest.mark.parametrize(
    ("columns", "rows"), [(16, 48), (16, 24), (32, 24), (24, 40), (128, 128), (0, 0)]
)
def test_lines_that_outgrow_the_header_keep_all_their_samples(recon, saved, columns, rows):
    kspace = transform(coil_images((48, 64)))
    assert error(recon(saved(lines_of(kspace), columns, rows)), combined(kspace)) < 1e-6
    assert "their own 64×48 is used" in recon.outcome.err
    with open_scan(saved(lines_of(kspace), columns, rows)) as scan:
        assert scan.header.geometry.spacing is None


def test_oversampling_that_was_removed_after_the_header_was_written(recon, saved):
    source = saved(lines_of(transform(IMAGES[..., 16:48])))
    assert error(recon(source), picture(KSPACE)) < 1e-6
    assert "lack the oversampling" in recon.outcome.err


def test_undeclared_oversampling_is_cropped_only_if_nothing_is_lost(recon, tmp_path):
    assert (
        error(recon(write_mrd(tmp_path / "a.h5", lines_of(KSPACE), (32, 48, 1))), picture(KSPACE))
        < 1e-6
    )
    wide = transform(coil_images((48, 64)))
    assert (
        error(recon(write_mrd(tmp_path / "b.h5", lines_of(wide), (32, 48, 1))), combined(wide))
        < 1e-6
    )


@pytest.mark.parametrize(("first", "centre"), [(0, 24), (4, 0)])
def test_lines_that_fill_whole_shots_keep_the_headers_pixels(recon, saved, first, centre):
    lines = lines_of(KSPACE[:, first:], user=user(0, 0, 0, 0, 0, centre))
    wanted = combined(KSPACE[:, 4:44])[:, 16:48]
    assert error(recon(saved(lines, 32, 40)), wanted) < 1e-6
    assert "beyond the header's matrix of 40" in recon.outcome.err


def test_stray_counters_are_skipped_and_many_are_refused(recon, rejected, saved):
    stray = Line(KSPACE[:, 24], 900)
    assert error(recon(saved([stray, *lines_of(KSPACE)])), picture(KSPACE)) < 1e-6
    assert "1 lines that lie outside" in recon.outcome.err
    assert "do not fit" in rejected(saved([*[stray] * 9, *lines_of(KSPACE)]))


def test_a_matrix_size_just_under_a_whole_number(recon, tmp_path):
    kspace = transform(coil_images((12, 16, 8)), (1, 2, 3))
    lines = [line for kz in range(12) for line in lines_of(kspace[:, kz], kspace_encode_step_2=kz)]
    source = write_mrd(tmp_path / "a.h5", lines, (8, 16, 11.9996), fov=(16, 32, 24))
    assert error(recon(source), combined(kspace, (-3, -2, -1))) < 1e-6


def test_lines_with_no_samples_are_skipped_or_named(recon, rejected, saved):
    empty = lines_of(KSPACE[..., :0])
    assert error(recon(saved(empty[:3] + lines_of(KSPACE))), picture(KSPACE)) < 1e-6
    assert "3 lines that hold no samples" in recon.outcome.err
    assert "hold no samples" in rejected(saved(empty))


@pytest.mark.parametrize("name", ["number_of_samples", "active_channels"])
def test_a_count_of_zero_gives_way_to_the_data(recon, tmp_path, name):
    source = write_mrd(tmp_path / "a.h5", lines_of(KSPACE, **{name: 0}), (64, 48, 1))
    assert error(recon(source), combined(KSPACE)) < 1e-6
    assert "claim a size of 0" in recon.outcome.err


def test_a_user_counter_makes_sets_only_if_it_repeats_lines(recon, saved):
    lines = lines_of(KSPACE) + lines_of(2 * KSPACE, user=user(0, 3))
    assert error(recon(saved(lines)), np.stack([picture(KSPACE), picture(2 * KSPACE)])) < 1e-6
    shots = [line for at in range(4) for line in lines_of(KSPACE, range(at, 48, 4), user=user(at))]
    assert error(recon(saved(shots)), picture(KSPACE)) < 1e-6


@pytest.mark.parametrize("samples", [slice(None), slice(24, 40)])
@pytest.mark.parametrize("label", [{"contrast": 1}, {"set": 1}])
def test_a_navigator_that_is_labelled_as_an_image(recon, saved, samples, label):
    navigators = [
        Line(KSPACE[:, 24, samples] * np.exp(0.1j * ky), ky, (), label) for ky in range(48)
    ]
    assert error(recon(saved(navigators + lines_of(KSPACE))), picture(KSPACE)) < 1e-6
    assert "48 navigator lines" in recon.outcome.err


def test_an_echo_that_has_decayed_into_noise_is_no_navigator(recon, saved):
    noise = np.random.default_rng(0).normal(size=(*KSPACE.shape, 2)) @ [1, 1j]
    found = recon(saved(lines_of(KSPACE) + lines_of(noise, contrast=1)))
    assert found.shape == (2, 48, 32)


def test_spokes_under_a_cartesian_header_are_refused_by_name(rejected, saved):
    y, x = np.indices((48, 64)) - np.array([24, 32])[:, None, None]
    radii, angles = np.arange(-32, 32) / 64, np.arange(48) * np.pi / 48
    shifted = np.roll(IMAGES, 8, -1)
    spokes = [
        np.einsum(
            "cyx,kyx->ck",
            shifted,
            np.exp(-2j * np.pi * np.multiply.outer(radii, x * np.cos(a) + y * np.sin(a))),
        )
        for a in angles
    ]
    assert "non-Cartesian" in rejected(saved(lines_of(np.stack(spokes, 1))))


def test_a_reversed_readout_that_only_its_direction_marks(recon, tmp_path):
    back = {**AXES, "read_dir": (-1, 0, 0)}
    lines = lines_of(KSPACE[..., ::-1], contrast=1, **back) + lines_of(KSPACE, **AXES)
    with open_scan(write_mrd(tmp_path / "a.h5", lines, (64, 48, 1))) as scan:
        assert error(scan[1].samples.numpy(), KSPACE) < 1e-6
        assert scan.header.geometry.directions[0, 0, 0] == 1
        assert "negated readout direction" in scan.header.notes[0]


@pytest.mark.parametrize("step", [1, -1])
def test_a_line_marked_as_reversed_is_turned_only_if_it_still_is(saved, step):
    source = saved(lines_of(KSPACE) + lines_of(0.5 * KSPACE[..., ::step], None, [22], contrast=1))
    assert error(plane(source, 1).samples.numpy(), 0.5 * plane(source).samples.numpy()) < 1e-6


def beating(frames, cyclic=True):
    change = (
        np.sin(2 * np.pi * (np.arange(frames) + 1) / frames) if cyclic else np.arange(frames) / 4
    )
    spot = transform(IMAGES * (abs(ROWS - 20) < 6))
    return KSPACE + 0.3 * change[:, None, None, None] * spot


@pytest.mark.parametrize("cyclic", [True, False])
@pytest.mark.parametrize("kept", [range(20, 28), range(8), range(40)])
def test_an_incomplete_last_frame_is_filled_from_its_neighbours(saved, kept, cyclic):
    cine = beating(8, cyclic)
    lines = [line for at in range(7) for line in lines_of(cine[at], phase=at)]
    with open_scan(saved(lines + lines_of(cine[7], kept, phase=7))) as scan:
        found = np.stack([combined(frame.samples.numpy()) for frame in scan])
        assert "1 incomplete frames" in scan.header.notes[0]
    assert error(found[:7], picture(cine[:7])) < 1e-6
    neighbours = (cine[6] + cine[0]) / 2 if cyclic else cine[6]
    assert error(found[7], picture(np.where(np.isin(ROWS, kept), cine[7], neighbours))) < 1e-6


def test_a_short_last_frame_with_no_end_mark_is_not_a_cut(recon, tmp_path):
    lines = [
        line for at in range(4) for line in lines_of(KSPACE, range(48 if at < 3 else 8), phase=at)
    ]
    found = recon(write_mrd(tmp_path / "a.h5", lines, (64, 48, 1)))
    assert error(found, np.stack([combined(KSPACE)] * 4)) < 1e-6


def test_interleaved_frames_keep_their_own_lines(saved):
    patterns = [range(at % 5, 48, 5) for at in range(5)]
    lines = [line for at, rows in enumerate(patterns) for line in lines_of(KSPACE, rows, phase=at)]
    with open_scan(saved(lines)) as scan:
        assert [frame.mask[:, 0].sum() for frame in scan] == list(map(len, patterns))


def drifting(kspace):
    """Even, odd and even lines."""
    return [
        only_rows(range(at % 2, 48, 2), kspace) * np.exp(1j * phase)
        for at, phase in enumerate((0, 0.9, -0.6))
    ]


OTHER_CONTRAST = transform(IMAGES * (2 + np.cos(ROWS / 7)) * np.exp(1j + 0.04j * ROWS))


def test_averages_that_drift_in_phase(recon, saved):
    lines = lines_of(KSPACE) + lines_of(-1j * KSPACE, range(10, 48), average=1)
    assert error(recon(saved(lines)), picture(KSPACE)) < 1e-6
    lines = lines_of(OTHER_CONTRAST, range(12, 36), [20])
    for at, average in enumerate(drifting(KSPACE)):
        lines += lines_of(average, range(at % 2, 48, 2), average=at)
    assert error(recon(saved(lines)), picture(KSPACE)) < 0.01


@pytest.mark.parametrize("padded", [False, True])
def test_fastmris_prostate_layout(recon, tmp_path, padded):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["kspace"] = np.stack(drifting(KSPACE))[:, None].mT.astype("c8")
        file["calibration_data"] = OTHER_CONTRAST[None, :, 12:36].mT.astype("c8")
        if padded:
            file["ismrmrd_header"] = """<ismrmrdHeader><encoding><encodedSpace><matrixSize><x>64</x>
            <y>48</y></matrixSize><fieldOfView_mm><x>128</x><y>128</y></fieldOfView_mm>
            </encodedSpace><reconSpace><matrixSize><x>32</x><y>32</y></matrixSize></reconSpace>
            </encoding></ismrmrdHeader>"""
    wanted = combined(np.pad(KSPACE, ((0, 0), (8, 8), (0, 0))))[16:48, 16:48]
    assert error(recon(tmp_path / "a.h5")[0].T, wanted if padded else combined(KSPACE)) < 0.01
    with open_scan(tmp_path / "a.h5") as scan:
        assert scan.header.geometry.spacing == ((2, 2, 1) if padded else None)
        assert scan[0].sampling.acceleration == 1
        assert error(scan[0].reference.numpy(), OTHER_CONTRAST[:, 12:36]) < 1e-6


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=12)
@given(before=st.integers(6, 12), after=st.integers(6, 12), renumbered=st.booleans())
def test_a_separate_reference_is_centred_on_k_zero(saved, before, after, renumbered):
    first = 24 - before if renumbered else 0
    rows = range(24 - before - first, 24 + after - first)
    stated = user(0, 0, 0, 0, 0, 24 - first if before != after else 0)
    reference = lines_of(3 * KSPACE[:, first:], rows, [20], user=stated)
    block = plane(saved(reference + lines_of(KSPACE, range(0, 48, 3)))).reference.numpy()
    height = min(2 * before + 1, 2 * after)
    wanted = 3 * transform(IMAGES[..., 16:48])[:, 24 - height // 2 :][:, :height]
    assert error(block, wanted) < 1e-6


def test_a_reference_with_short_readouts_keeps_the_scans_spacing(saved):
    reference = lines_of(KSPACE[:, 12:36, 16:48], None, [20], user=user(0, 0, 0, 0, 0, 12))
    block = plane(saved(reference + lines_of(KSPACE, range(0, 48, 3)))).reference.numpy()
    assert error(block, transform(IMAGES[..., 16:48])[:, 12:36, 8:24]) < 0.03


def test_a_3d_reference_is_centred_along_both_axes(tmp_path):
    kspace = transform(coil_images((16, 20, 6)), (1, 2, 3))
    lines = []
    for kz in range(16):
        lines += lines_of(kspace[:, kz], range(0, 20, 2), [8], kspace_encode_step_2=kz)
        if 4 <= kz < 12:
            lines += lines_of(kspace[:, kz, 4:16], None, [20], kspace_encode_step_2=kz - 4)
    source = write_mrd(
        tmp_path / "a.h5",
        lines,
        (6, 20, 16),
        parallel="<calibrationMode>separate</calibrationMode>",
    )
    wanted = transform(kspace, [-1], inverse=True)[:, 4:12, 4:16, 3].mT
    assert error(plane(source, 3).reference.numpy(), wanted) < 1e-6


def test_a_turbo_spin_echos_extra_lines_are_phase_oversampling(recon, tmp_path):
    kx, ky = np.arange(-256, 256) / 460, np.arange(-94, 95) / (189 * 230 / 256 / 0.83)
    square = np.outer(np.sinc(160 * ky), np.sinc(160 * kx))[None]
    changes = {
        "sSliceArray.asSlice[0].dReadoutFOV": 230,
        "sSliceArray.asSlice[0].dPhaseFOV": 194,
        "sKSpace.dPhaseResolution": 0.83,
    }
    source = write_twix(tmp_path / "a.dat", (protocol(256, 189, **changes), lines_of(square)))
    image = unfoldr.reconstruct(source, method="zero-filled")
    inside = image.pixels > image.pixels[108, 128] / 2
    sides = np.multiply(
        [inside[108].sum(), inside[:, 128].sum()], image.header.geometry.spacing[:2]
    )
    assert sides == pytest.approx([160, 160], abs=1)


def test_the_tables_position_moves_the_slice(tmp_path):
    table = """<measurementInformation><relativeTablePosition><x>0</x><y>0</y><z>-120</z>
    </relativeTablePosition></measurementInformation>"""
    lines = lines_of(KSPACE, position=(1, 2, 3), **AXES)
    with open_scan(write_mrd(tmp_path / "a.h5", lines, (64, 48, 1), extra=table)) as scan:
        assert scan.header.geometry.centres.tolist() == [[1, 2, -117]]


@pytest.mark.parametrize(
    ("vendor", "encoded", "shown"),
    [("GE MEDICAL SYSTEMS", 5, 1.5), ("GE", 5, 0), ("SIEMENS", 7.5, 5)],
)
def test_each_converters_slice_thickness(tmp_path, vendor, encoded, shown):
    extra = f"""<acquisitionSystemInformation><systemVendor>{vendor}</systemVendor>
    </acquisitionSystemInformation>"""
    views = {"fov": (128, 96, encoded), "recon_fov": (128, 96, shown)}
    with open_scan(
        write_mrd(tmp_path / "a.h5", lines_of(KSPACE), (64, 48, 1), extra=extra, **views)
    ) as scan:
        assert scan.header.geometry.spacing == (2, 2, 5)


def test_the_pilot_tones_samples_are_left_out(recon, tmp_path):
    extra = """<userParameters><userParameterLong><name>PilotTone</name><value>1</value>
    </userParameterLong></userParameters>"""
    clean = (np.arange(64) >= 3) & (np.arange(64) < 63)
    lines = lines_of(np.where(clean, KSPACE, 1e3))
    source = write_mrd(tmp_path / "a.h5", lines, (64, 48, 1), (32, 48, 1), extra=extra)
    assert error(recon(source), picture(KSPACE * clean)) < 1e-6


def test_lines_at_a_lower_gain_get_their_factors_from_a_real_protocol(data, tmp_path):
    source = data / "scanner-files" / "ve11_gre_2ch.dat"
    content = bytearray(source.read_bytes())
    with source.open("rb") as file:
        _, addresses = measurements(file, True)[-1].blocks()
    for address in addresses[70:90].tolist():
        content[address + 41] |= 4  # Bit 10 of the flags.
        channels = np.frombuffer(content, "<c8", 2 * 324, address + 192).reshape(2, -1)
        channels[:, 4:] /= np.array([[2.010299 - 0.193098j], [2.003815 + 0.141164j]])
    (tmp_path / "a.dat").write_bytes(content)
    assert error(plane(tmp_path / "a.dat").samples.numpy(), plane(source).samples.numpy()) < 1e-6


def test_lines_at_a_lower_gain_are_refused_without_their_factors(rejected, tmp_path):
    lines = lines_of(KSPACE, None, ["RAWDATACORRECTION"])
    assert "correction factors" in rejected(
        write_twix(tmp_path / "a.dat", (protocol(32, 48), lines))
    )


@pytest.mark.parametrize("name", ["readout_longer_than_header.h5", "navigator_as_echo.dat"])
def test_altered_copies_of_a_real_pulseq_scan_give_its_picture(recon, data, name):
    wanted = recon(data / "scanner-files" / "xa61_pulseq_16ch.dat")
    assert error(recon(data / "failing" / name), wanted) < 1e-6


def test_the_converted_partial_fourier_scan(data, tmp_path):
    source = data / "failing" / "centre_in_user_counters.h5"
    (mended := tmp_path / "a.h5").write_bytes(source.read_bytes())
    with h5py.File(mended, "a") as file:
        file["dataset/xml"][0] = file["dataset/xml"][0].replace(b"<center>48<", b"<center>24<")
    assert plane(source, 4).samples.equal(plane(mended, 4).samples)
    assert min(plane(source, 4).calibration_shape) >= 24


def test_the_two_images_in_a_user_counter(recon, data):
    with h5py.File(source := data / "failing" / "images_in_user_counter.h5") as file:
        records = file["dataset/data"][()]
    counters = records["head"]["idx"]
    order = np.lexsort([counters["kspace_encode_step_1"], counters["user"][:, 0]])
    kspace = np.stack(records["data"][order]).view("c8").reshape(2, 64, 8, 64).swapaxes(1, 2)
    assert error(recon(source), combined(kspace)) < 1e-6


def test_the_drifting_averages_of_a_real_head(recon, data):
    wanted = combined(np.load(data / "scans" / "head8.npy")[:, 64:192, 64:192])
    assert error(recon(data / "failing" / "averages_with_drift.h5")[0].T, wanted) < 0.01


def test_a_real_cine_whose_last_frame_lacks_most_lines(recon, data, tmp_path):
    """The file's own last frame has no known truth, so the one before it is cut short too."""
    with h5py.File(source := data / "failing" / "last_frame_incomplete.h5") as file:
        records = file["dataset/data"][()]
    cine = np.zeros((12, 6, 96, 96), complex)
    for head, _, values in records:
        counters = head["idx"]
        cine[counters["phase"], :, counters["kspace_encode_step_1"]] = values.view("c8").reshape(
            6, 96
        )
    found = recon(source)
    assert error(found[:11], combined(cine[:11])) < 1e-6
    assert error(found[11], found[10]) < 0.1 < error(combined(cine[11]), found[10])
    lines = [line for at in range(10) for line in lines_of(cine[at], phase=at)]
    lines += lines_of(cine[10], range(40, 56), phase=10)
    held_out = recon(write_mrd(tmp_path / "a.h5", lines, (96, 96, 1)))[10]
    assert error(held_out, found[10]) < 0.1
