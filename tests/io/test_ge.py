"""GE's P-files and ScanArchives, written here at the offsets of spec2nii's tables."""

import base64
import struct

import h5py
import nibabel
import numpy as np
import pytest
from scipy.ndimage import center_of_mass

import unfoldr
from unfoldr.errors import UnfoldrError
from unfoldr.io.scans import find_scans, open_scan

NAME = b"Roentgen^Wilhelm"
# Of each revision: the header's size, its exam, series and image sections, and then the offsets of
# the field of view, the patient's name, TR and the sequence's name.
REVISIONS = {
    14.3: (145908, 140772, 141812, 143860, 143924, 141546, 144572, 145132),
    16.0: (145908, 140772, 141812, 143860, 143972, 141546, 144620, 145180),
    20.007: (149788, 142820, 144780, 147340, 147644, 144336, 148396, 148972),
    24.0: (149788, 142820, 144780, 147340, 147644, 144344, 148396, 148972),
    26.002: (213684, 193660, 195620, 198180, 198484, 195184, 199236, 199812),
    28.003: (228020, 201852, 203812, 206372, 206676, 203376, 207428, 208004),
    30.0: (228020, 201852, 203812, 206372, 206676, 203376, 207428, 208004),
}


def transform(image, axes=(-2, -1)):
    return np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(image, axes), None, axes, "ortho"), axes)


def coil_images(slices=3, echoes=1, rows=32, columns=32):
    """``(coil, slice, echo, y, x)``: an off-centre blob with an edge, new in each image."""
    y, x = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
    blob = np.exp(-(((y - 0.1) / 0.55) ** 4) - ((x + 0.2) / 0.5) ** 4) * (1.5 + x + (y > 0.2) / 3)
    coils = np.array([1 + 0.7 * x, (1 - 0.7 * y) * 1j, 1 + 0.5j * y])
    gains = np.outer(1 + np.arange(slices) / slices, 0.8 ** np.arange(echoes))
    return 300 * coils[:, None, None] * gains[..., None, None] * blob


def rss(images):
    return np.linalg.norm(images, axis=0).squeeze()


def header(shape, revision=26.002, *, order=None, passes=1, word=2, psd=b"2dfast", **fields):
    """For views of this `shape`. `order` has each slice's pass and slot, from inferior up."""
    coils, slices, echoes, views, samples = shape
    size, exam, series, image, fov, name, tr, sequence = REVISIONS[revision]
    raw, new = bytearray(size), revision >= 26
    entry, table = 76 if revision > 27 else 72 if new else 48, 36864
    order = order or [(0, at) for at in range(slices)]

    def put(kind, at, *values):
        struct.pack_into(f"<{kind}", raw, at[new] if isinstance(at, tuple) else at, *values)

    put("f", 0, revision)
    put("10s", (34, 110), b"GE_MED_NMR")
    put("i2x2xi2i", (1468, 4), size, 0, table, table + 2048 * entry)
    put("3i", (1496, 32), exam, series, image)
    put("h", (48, 124), fields.get("flips", 0))
    put("2h", (56, 132), fields.get("flags", 0), fields.get("format", 0))
    put("h2x2h", (64, 140), passes, slices * (revision < 28), echoes)
    put("h2x3h", (74, 150), fields.get("frames", views), fields.get("overscans", 0), samples, word)
    put("2h", (102, 178), samples, views + 1)
    put("2h", (200, 264), 0, coils - 1)
    put("2i", (1212, 1148), 5000, 9000)
    put("i4xf", (1312, 1248), 2 * ("asset" in fields), fields.get("asset", 0.5))
    put("f2i", (1332, 1268), -10, 1, fields.get("entry", 1))
    put("i", 3200, slices)
    put("f8xf", fov, 64, 3)
    put("f", fov + 376, fields.get("matrix", samples))
    put("3f", fov + 392, 0, 0, 10)
    put("i", tr, 250000)
    put("65s", name, NAME)
    put("33s", sequence, b"/home/" + NAME + b"/" + psd)
    for at, (number, slot) in enumerate(order):
        z = 3 * (at % fields.get("places", slices))
        put("2h9f", table + at * entry, number, slot + 1, 32, 32, z, -32, 32, z, 32, -32, z)
    return bytes(raw), order


def integers(views, word, flags):
    views = views if flags & 1 else views * (-1) ** np.arange(views.shape[-2])[:, None]
    return np.stack([views.real, views.imag], -1).round().astype(f"<i{word}")


def pfile(path, views, revision=26.002, *, passes=1, word=2, **fields):
    raw, order = header(views.shape, revision, passes=passes, word=word, **fields)
    coils, slices, echoes, rows, samples = views.shape
    stored = np.zeros(
        (passes, coils, -(-slices // passes), echoes, rows + 1, samples, 2), f"<i{word}"
    )
    stored[..., 0, :, :] = 999  # The baseline.
    for at, (number, slot) in enumerate(order):
        stored[number, :, slot, :, 1:] = integers(views[:, at], word, fields.get("flags", 0))
    path.write_bytes(raw + stored.tobytes())
    return path


def archive(path, views, revision=26.002, *, passes=1, word=2, excitations=1, **fields):
    raw, order = header(views.shape, revision, passes=passes, word=word, **fields)
    coils, _, echoes, rows, samples = views.shape
    words, packets, frames = integers(views / excitations, word, fields.get("flags", 0)), [], []
    for number in range(passes):
        own = [(at, slot) for at, (each, slot) in enumerate(order) if each == number]
        for view, turn, echo, which in np.ndindex(rows, excitations, echoes, len(own)):
            at, slot = own[which]
            if (line := words[:, at, echo, view] * (-1) ** turn).any():
                numbers = struct.pack(">H2BH19x4x", slot, echo, 3 * turn, view + 1)
                packets.append(struct.pack("<I4xB6x", 44, 1) + numbers)
                head = struct.pack("<I28x2I8x", 48 + line.nbytes + 6 * coils, coils, samples)
                frames.append(head + line.tobytes() + bytes(6 * coils))
        packets.append(struct.pack("<I5xB34x", 44, 4 + 8 * (number == passes - 1)))
    text = b"<PoolHeaderBuffer>\n<Size>1</Size>\n<Data>\n%s</Data>" % base64.encodebytes(raw)
    segments = (0, 0, packets[: fields.get("packets")]), (1, 0, frames[:9]), (1, 1, frames[9:])
    with h5py.File(path, "w") as file:
        file.create_dataset("DownloadData.xml", data=np.array([text]), compression="gzip")
        for block, segment, elements in segments:
            data = np.frombuffer(b"".join(elements) + bytes(999), "u1")
            name = f"Acquisition/ScanData_Block{block}_Segment{segment}"
            file.create_dataset(name, data=data, chunks=data.shape, compression="gzip")
    return path


def assert_gives(path, right, error=0.005, method="zero-filled"):
    pixels = np.asarray(unfoldr.reconstruct(path, method=method).pixels)
    assert pixels.shape == right.shape
    assert np.linalg.norm(pixels - right) < error * np.linalg.norm(right)


both = pytest.mark.parametrize("write", [pfile, archive])


@pytest.mark.parametrize("revision", REVISIONS)
def test_each_revision_gives_its_images_settings_and_places(tmp_path, revision):
    images, order = coil_images(rows=24), [(0, 0), (0, 2), (0, 1)]
    path = pfile(tmp_path / "P00001.7", transform(images), revision, order=order)
    assert_gives(path, rss(images))
    with open_scan(path) as scan:
        assert scan.header.sequence == {"TR": (250,), "TE": (5,)}
        assert scan.header.patient["name"] == NAME.decode()
        assert scan.header.geometry.spacing == pytest.approx((2, 64 / 24, 3))
        assert scan.header.geometry.centres.tolist() == [[0, 0, 10], [0, 0, 13], [0, 0, 16]]


@both
@pytest.mark.parametrize(("word", "flags"), [(2, 0), (4, 1)])
def test_passes_of_unequal_size_and_echoes_are_sorted(tmp_path, write, word, flags):
    images, order = coil_images(5, 2), [(0, 0), (1, 1), (0, 2), (1, 0), (0, 1)]
    path = write(tmp_path / "a", transform(images), order=order, passes=2, word=word, flags=flags)
    assert_gives(path, rss(images).swapaxes(0, 1), 0.02)


@both
def test_a_place_that_is_measured_again_is_a_repetition(tmp_path, write):
    images, order = coil_images(4), [(0, 1), (0, 0), (1, 1), (1, 0)]
    path = write(tmp_path / "a", transform(images), order=order, passes=2, places=2)
    assert_gives(path, rss(images).reshape(2, 2, 32, 32))


def test_an_archive_adds_and_subtracts_its_excitations(tmp_path):
    images = coil_images(1)
    assert_gives(archive(tmp_path / "a.h5", transform(images), excitations=2), rss(images))


@pytest.mark.parametrize(
    ("write", "revision", "encoded", "sign"),
    [
        (pfile, 24.0, False, 1),
        (pfile, 24.0, True, -1),
        (pfile, 30.0, True, 1),
        (archive, 30.0, True, -1),
    ],
)
def test_a_volume_is_read_whether_or_not_it_is_transformed(
    tmp_path, write, revision, encoded, sign
):
    images = coil_images(8) * np.hanning(10)[1:-1, None, None, None]
    views = transform(images, (1, 3, 4) if encoded else (3, 4))
    views *= sign ** np.arange(8)[:, None, None, None]
    path = write(tmp_path / "a", views, revision, flags=0x40)
    assert_gives(path, rss(images))
    unfoldr.reconstruct(path, tmp_path / "a.nii", method="zero-filled")
    volume, (z, y, x) = nibabel.load(tmp_path / "a.nii"), center_of_mass(rss(images))
    centre = volume.affine @ [*center_of_mass(volume.get_fdata()), 1]
    assert centre[:3] == pytest.approx([32 - 2 * x, 32 - 2 * y, 10 + 3 * z], abs=0.1)


@both
@pytest.mark.parametrize("fields", [{"frames": 32}, {}, {"frames": 16, "overscans": 8}])
def test_a_train_of_unencoded_views_is_left_out(tmp_path, write, fields):
    views = transform(coil_images(2))
    views[..., 16 + fields.get("overscans", 16) :, :] = 0
    train = views[..., [16] * 4, :] * 0.8 ** np.arange(4)[:, None]
    measured = np.concatenate([views[..., : 16 + fields.get("overscans", 16), :], train], -2)
    assert_gives(write(tmp_path / "a", measured, **fields), rss(transform(views.conj())))


@pytest.mark.parametrize("flags", [0x900, 0x100])
def test_a_partial_echo_and_oversampled_phase_keep_the_view(tmp_path, flags):
    views = transform(coil_images(1, rows=64))
    views[..., :10] = 0
    path = pfile(tmp_path / "a", views[..., 10:], flags=flags, matrix=32)
    assert_gives(path, rss(transform(views.conj()))[16:48])


@pytest.mark.parametrize("stored_backwards", [False, True])
def test_a_flagged_echo_is_turned_only_if_it_is_stored_backwards(tmp_path, stored_backwards):
    views = transform(images := coil_images(1, 2))
    if stored_backwards:
        views[:, :, 1] = views[:, :, 1, ::-1, ::-1].copy()
    assert_gives(pfile(tmp_path / "a", views, flips=0xA), rss(images), 0.02)


@both
def test_views_that_arc_skips_are_gaps(tmp_path, write):
    views = transform(images := coil_images(1, rows=48))
    views[..., [*range(1, 14, 2), *range(35, 48, 2)], :] = 0
    with open_scan(path := write(tmp_path / "a", 5 * views, word=4, frames=34)) as scan:
        assert scan.plane(0).mask.any(1).sum() == 34
    assert_gives(path, 5 * rss(images), 0.03, "grappa")


def test_asset_views_are_spread_over_the_whole_view(tmp_path):
    views = transform(coil_images(1))
    path = pfile(tmp_path / "a", views[..., ::2, :], asset=0.5)
    views[..., 1::2, :] = 0
    assert_gives(path, rss(transform(views.conj())))


def test_a_header_with_only_its_sizes_is_enough(tmp_path):
    path = pfile(tmp_path / "a", transform(images := coil_images()), 20.007)
    raw = bytearray(path.read_bytes())
    raw[34:44], raw[1472:149788] = bytes(10), bytes(149788 - 1472)
    path.write_bytes(raw)
    assert_gives(path, rss(images))


def test_feet_first_turns_left_and_right(tmp_path):
    with open_scan(pfile(tmp_path / "a", transform(coil_images(2)), entry=2)) as scan:
        assert scan.header.patient_position == "FFS"
        assert scan.header.geometry.directions[0].tolist() == [[-1, 0, 0], [0, 1, 0], [0, 0, -1]]


def test_a_folder_of_both_kinds_is_reconstructed_and_names_no_one(tmp_path):
    (scans := tmp_path / "scans").mkdir()
    pfile(scans / "P20480.7", views := transform(coil_images(2)))
    archive(scans / "ScanArchive_1.h5", views)
    assert len(find_scans(scans)) == 2
    unfoldr.reconstruct(scans, tmp_path / "out", method="zero-filled", format="nii")
    unfoldr.reconstruct(scans / "P20480.7", tmp_path / "out" / "a.dcm", method="zero-filled")
    assert {"P20480.nii", "ScanArchive_1.nii"} <= {each.name for each in tmp_path.glob("out/*")}
    assert not any(b"Roentgen" in each.read_bytes() for each in tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    ("write", "fields", "edit", "cause"),
    [
        (pfile, {"psd": b"probe-p"}, bytes, "spectroscopy"),
        (pfile, {"format": 0x80}, bytes, "spectroscopy"),
        (archive, {"psd": b"epiRT"}, bytes, "EPI"),
        (pfile, {"flags": 2}, bytes, "cine"),
        (pfile, {}, lambda raw: raw[:-4], "cut off"),
        (pfile, {}, lambda raw: raw[:5000], "cut off"),
        (pfile, {}, lambda raw: raw + bytes(512), "header claims"),
        (pfile, {}, lambda raw: struct.pack("<f", 11) + raw[4:], "revision 11"),
        (pfile, {}, lambda raw: raw[:266] + b"\xff\x7f" + raw[268:], "size limits"),
        (archive, {"packets": 20}, bytes, "no end mark"),
        (archive, {}, lambda raw: raw[:-100], "cut off"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, write, fields, edit, cause):
    path = write(tmp_path / "a", transform(coil_images(1)), **fields)
    path.write_bytes(edit(path.read_bytes()))
    with pytest.raises(UnfoldrError, match=cause) as caught, open_scan(path):
        pass
    assert "Roentgen" not in str(caught.value)


@both
def test_altered_bytes_give_a_scan_or_a_refusal(tmp_path, write):
    path = write(tmp_path / "a", transform(coil_images(2, 2, 16, 16)), flags=0x40, flips=0xA)
    sound, random = np.fromfile(path, "u1"), np.random.default_rng(0)
    fields = np.r_[0:44, 124:182, 264:268, 796:808, 1082, 1248:1292, 1540:1548, 36864:36980]
    for _ in range(60 if write is pfile else 20):
        altered = sound.copy()
        altered[random.choice(fields if write is pfile else len(sound), 2)] = random.choice(256, 2)
        altered.tofile(path)
        try:
            with open_scan(path) as scan:
                scan.plane(0)
        except UnfoldrError:
            pass


def test_the_scanners_two_files_give_the_same_images_in_the_slices_own_order(data):
    words = np.fromfile(data / "ge" / "P20480.7", "<i2", offset=213684).astype("f4")
    views = words.view("c8").reshape(8, 7, 129, 128)[:, [0, 4, 1, 5, 2, 6, 3], 1:]
    right = rss(transform(views.conj() * (-1) ** np.arange(128)[:, None]))
    for name in ("P20480.7", "ScanArchive.h5"):
        assert_gives(data / "ge" / name, right, 1e-5)
