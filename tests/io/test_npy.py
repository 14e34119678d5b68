import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unfoldr
from benchmarks.raw_files import coil_images, combined, error, transform

KSPACE = transform(coil_images((24, 20)))


@pytest.fixture
def saved(tmp_path):
    def save(array, name="scan.npy"):
        with (tmp_path / name).open("wb") as file:
            np.save(file, array)
        return tmp_path / name

    return save


@pytest.mark.parametrize("shape", [(63, 65), (48, 30), (30, 48)])
def test_odd_and_oblong_matrices_equal_numpys_transform(recon, saved, shape):
    kspace = transform(coil_images(shape))
    picture = recon(saved(kspace))
    assert picture.dtype == np.float32
    assert error(picture, combined(kspace)) < 1e-6


@pytest.mark.parametrize("scale", [1e-6, 1e6, 1e-25, 1e25])
def test_the_picture_scales_with_kspace(recon, saved, scale):
    assert error(recon(saved(KSPACE * scale)), combined(KSPACE) * scale) < 1e-6


@pytest.mark.parametrize(
    "stored", [KSPACE.astype(">c8"), KSPACE.astype(">c16"), np.asfortranarray(KSPACE)]
)
def test_precision_byte_order_and_layout_make_no_difference(recon, saved, stored):
    assert error(recon(saved(stored, "SCAN.NPY")), combined(KSPACE)) < 1e-6


def test_a_file_is_recognised_by_content(recon, saved):
    assert error(recon(saved(KSPACE, "scan.dat")), combined(KSPACE)) < 1e-6


@given(st.permutations(["set", "slice", "coil", "kz", "ky", "kx"]), st.booleans())
def test_any_order_of_axes_gives_the_picture_in_that_order(order, three_d):
    sizes = {"set": 2, "slice": 3, "coil": 2, "kz": 5 if three_d else 1, "ky": 6, "kx": 7}
    kspace = np.random.default_rng(0).normal(size=[*map(sizes.get, order), 2]) @ [1, 1j]
    encoded = [order.index(name) for name in ("kz", "ky", "kx")]
    wanted = np.linalg.norm(transform(kspace, encoded, inverse=True), axis=order.index("coil"))
    assert error(unfoldr.reconstruct(kspace, axes=order, method="zero-filled"), wanted) < 1e-6


def test_an_average_axis_is_averaged_where_it_was_measured(recon, saved):
    second = 3 * KSPACE * (np.arange(24) >= 12)[:, None]
    wanted = combined(np.where(second != 0, 2 * KSPACE, KSPACE))
    assert error(recon(saved([KSPACE, second]), "--axes", "Average, Coil, ky, kx"), wanted) < 1e-6


def test_an_empty_slice_gives_zeros(recon, saved):
    picture = recon(saved([KSPACE, 0 * KSPACE]), method="grappa")
    assert error(picture[0], combined(KSPACE)) < 1e-5
    assert not picture[1].any()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_samples_that_are_not_finite_name_their_slice(rejected, saved, value):
    kspace = np.stack([KSPACE] * 3)
    kspace[2, 1, 3, 4] = value
    assert "slice 2: K-space holds NaN or infinite" in rejected(saved(kspace))


def test_a_dead_coil_is_no_disagreement(recon, saved):
    kspace = KSPACE * np.array([1, 0, 1, 1])[:, None, None]
    assert error(recon(saved(kspace)), combined(kspace)) < 1e-6


def test_many_coils_on_a_small_matrix_are_not_mistaken_for_another_order(recon, saved):
    kspace = transform(coil_images((24, 20), 64))
    assert error(recon(saved(kspace)), combined(kspace)) < 1e-6


@pytest.mark.parametrize(
    ("array", "options", "words"),
    [
        (KSPACE.T, (), "--axes"),
        (transform(coil_images((32, 32), 16)).T, (), "--axes"),
        (abs(KSPACE), (), "complex"),
        (np.array([None, {}]), (), "complex"),
        (KSPACE[0, 0], (), "shape (20,)"),
        (KSPACE[:0], (), "empty"),
        (KSPACE, ("--axes", "ky,kx"), "names 2 axes"),
        (KSPACE, ("--axes", "coil,ky,ky"), "each axis once"),
        (KSPACE, ("--axes", "foo,ky,kx"), "each axis once"),
    ],
)
def test_arrays_that_are_not_plain_kspace_get_cause_and_remedy(
    rejected, saved, array, options, words
):
    assert words in rejected(saved(array), *options)


def test_the_last_line_of_a_picture_says_what_made_it(recon, saved, tmp_path):
    recon(saved(KSPACE))
    record = json.loads((tmp_path / "out.npy").read_bytes().splitlines()[-1])
    assert record["software"] == f"unfoldr {unfoldr.__version__}"
    assert (record["method"], record["model"], record["axes"]) == ("zero-filled", "none", "y,x")
