"""Files that are cut off or altered give our own errors. Our own faults are not called damage."""

import tracemalloc
from contextlib import suppress
from unittest.mock import Mock

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

import unfoldr
from benchmarks.raw_files import (
    Line,
    coil_images,
    lines_of,
    protocol,
    transform,
    write_mrd,
    write_philips,
    write_twix,
)
from tests.io.test_bart import write as write_bart
from tests.io.test_matlab import save_7_3
from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.fastmri_output import write_training_file

KSPACE = transform(coil_images((8, 12), 2))
NOISE = transform(coil_images((1, 16), 2))
AXES = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}
MAKERS = {
    "k.npy": lambda path: np.save(path, KSPACE),
    "k.cfl": lambda path: write_bart(path, KSPACE.T[:, :, None]),
    "k.hdr": lambda path: write_bart(path, KSPACE.T[:, :, None]),
    "v5.mat": lambda path: savemat(path, {"raw": {"data": KSPACE.T}}),
    "v7.mat": lambda path: savemat(path, {"data": KSPACE.T}, do_compression=True),
    "v73.mat": lambda path: save_7_3(path, {"data": KSPACE.T}),
    "k.npz": lambda path: np.savez(path, data=KSPACE),
    "k.list": lambda path: write_philips(
        path,
        [Line(KSPACE[:, ky], ky - 4) for ky in range(8)],
        {"X-resolution": [12], "Y_range": [-7, 0]},
    ),
    "fastmri.h5": lambda path: write_training_file(path, [torch.from_numpy(KSPACE)], subject="a"),
    "mrd.h5": lambda path: write_mrd(
        path, lines_of(NOISE, None, [19]) + lines_of(KSPACE, **AXES), (12, 8, 1), (6, 8, 1)
    ),
    "twix.dat": lambda path: write_twix(
        path, (protocol(6, 8), lines_of(NOISE, None, ["NOISEADJSCAN"]) + lines_of(KSPACE))
    ),
}


@pytest.fixture(scope="module", params=MAKERS)
def original(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("damaged") / request.param
    MAKERS[request.param](path)
    return path, path.read_bytes(), unfoldr.reconstruct(path, method="zero-filled").pixels


def attempt(path, content):
    """The image, or None if the file is refused."""
    path.write_bytes(content)
    with suppress(UnfoldrError):
        return unfoldr.reconstruct(path, path.with_name("out.nii"), method="zero-filled").pixels


@given(share=st.floats(0, 1), margin=st.integers(1, 200))
def test_any_cut_is_refused_unless_nothing_of_the_image_is_lost(original, share, margin):
    path, content, whole = original
    for length in (int(share * len(content)), max(len(content) - margin, 0)):
        if (pixels := attempt(path, content[:length])) is not None:
            np.testing.assert_array_equal(pixels, whole)


@pytest.mark.parametrize("error", [KeyError, MemoryError])
@pytest.mark.parametrize("function", ["data.plane._checked", "data.scan.Scan.__post_init__"])
def test_a_failure_of_ours_is_not_called_damage(original, monkeypatch, function, error):
    path, content, _ = original
    path.write_bytes(content)
    monkeypatch.setattr(f"unfoldr.mri.{function}", Mock(side_effect=error))
    with pytest.raises((error, UnfoldrError)) as caught:
        unfoldr.reconstruct(path, method="zero-filled")
    assert "is damaged" not in str(caught.value)


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32))
def test_any_altered_bytes_give_our_own_error(original, seed):
    path, content, _ = original
    altered, rng = np.frombuffer(content, "u1").copy(), np.random.default_rng(seed)
    # Most of a small file is empty, so aim at the bytes that say something, and just past them.
    places = rng.choice(np.flatnonzero(altered), 3) + rng.integers(0, 3, 3)
    altered[places % len(altered)] = rng.choice([0, 1, 255, *rng.integers(256, size=3)], 3)
    attempt(path, altered.tobytes())


@pytest.mark.parametrize("name", [name for name in MAKERS if name != "k.hdr"])
def test_a_file_cut_off_at_60_percent_is_named_so(rejected, tmp_path, name):
    MAKERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    assert "cut off" in rejected(path)


@pytest.mark.parametrize(
    "name", ["ve11_gre_2ch.dat", "vb19_pulseq_4ch.dat", "xa61_pulseq_16ch.dat"]
)
def test_a_real_file_cut_off_at_60_percent_is_named_so(rejected, data, tmp_path, name):
    content = (data / "scanner-files" / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) * 6 // 10])
    assert "The file is cut off" in rejected(tmp_path / name)


def test_a_heap_on_which_hdf5_loops_for_ever_is_refused(rejected, tmp_path):
    MAKERS["mrd.h5"](path := tmp_path / "scan.h5")
    content = bytearray(path.read_bytes())
    first_object = content.index(b"GCOL") + 16
    content[first_object : first_object + 16] = bytes(16)
    path.write_bytes(content)
    assert "damaged" in rejected(path)


def absurd_npy(path):
    with path.open("wb") as file:
        header = {"descr": "<c8", "fortran_order": False, "shape": (900, 32, 4000, 4000)}
        np.lib.format.write_array_header_1_0(file, header)


def absurd_bart(path):
    write_bart(path, KSPACE).with_suffix(".hdr").write_text("# Dimensions\n4000 4000 1 32\n")


def absurd_fastmri(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("kspace", (900, 16, 640, 368), "c8", chunks=True)


def absurd_table(path):
    with h5py.File(MAKERS["mrd.h5"](path), "a") as file:
        file["dataset/data"].resize((10**7,))


def absurd_matlab(path):
    savemat(path, {"data": KSPACE.T})
    tags = (np.array([9, length], "<u4").tobytes() for length in (KSPACE.size * 8, 2**30))
    path.write_bytes(path.read_bytes().replace(*tags, 1))


@pytest.mark.parametrize(
    "make",
    [
        absurd_npy,
        absurd_bart,
        absurd_fastmri,
        absurd_table,
        absurd_matlab,
        lambda path: write_mrd(path, lines_of(KSPACE), (60000, 60000, 1), limits=(0, 7, 4)),
        lambda path: write_mrd(
            path, lines_of(KSPACE), (12, 8, 1), (4000, 4000, 1), recon_fov=(24, 16, 2)
        ),
        lambda path: write_twix(
            path, (protocol(6, 8, **{"sSliceArray.asSlice[0].dReadoutFOV": 0.01}), lines_of(KSPACE))
        ),
    ],
)
def test_an_absurd_size_is_refused_before_it_is_allocated(tmp_path, make):
    make(path := tmp_path / "absurd.cfl")
    if make is not absurd_bart:
        path = path.rename(tmp_path / "absurd")
    tracemalloc.start()
    try:
        with pytest.raises(UnfoldrError, match="claims"):
            unfoldr.reconstruct(path, method="zero-filled")
        assert tracemalloc.get_traced_memory()[1] < 1e8
    finally:
        tracemalloc.stop()


def test_a_matlab_file_that_crashes_scipy_is_refused_and_the_next_one_reads(
    rejected, recon, tmp_path
):
    savemat(path := tmp_path / "scan.mat", {"data": KSPACE.T})
    good = path.read_bytes()
    tag = (9).to_bytes(4, "little") + (KSPACE.size * 8).to_bytes(4, "little")
    path.write_bytes(good.replace(tag, (8).to_bytes(4, "little") + tag[4:]))  # A reserved type.
    assert "damaged" in rejected(path)
    path.write_bytes(good)
    assert recon(path).shape == (12, 8)
