import h5py
import numpy as np
import pytest
import torch

import unfoldr
from benchmarks.raw_files import coil_images, combined, error, lines_of, transform, write_mrd
from unfoldr.mri.data import volumes
from unfoldr.mri.data.kspace import Reconstruction, zero_filled
from unfoldr.pipeline import recon
from unfoldr.pipeline.method import Method, one_by_one
from unfoldr.pipeline.stages import open as opening

IMAGES = coil_images((32, 28))
KSPACE = transform(IMAGES)
MASK = ((np.arange(32) % 2 == 0) | (abs(np.arange(32) - 16) < 8))[:, None]
PLAIN = "--method", "zero-filled"


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "scan.npy", KSPACE * MASK)
    return tmp_path / "scan.npy"


def test_arrays_and_tensors_come_back_in_kind(source):
    picture = unfoldr.reconstruct(KSPACE * MASK, method="grappa")
    assert isinstance(picture, np.ndarray)
    assert error(picture, combined(KSPACE)) < 0.03
    tensor = torch.from_numpy((KSPACE * MASK).conj()).requires_grad_().conj()
    assert unfoldr.reconstruct(tensor, method="grappa").equal(torch.from_numpy(picture))
    assert np.array_equal(unfoldr.reconstruct(str(source), method="grappa").pixels, picture)


@pytest.mark.parametrize("suffix", ["npy", "nii.gz", "dcm", "png", "cfl", "h5"])
def test_the_same_command_twice_gives_the_same_bytes(run, source, tmp_path, suffix):
    results = []
    for _ in range(2):
        run("recon", source, "-o", tmp_path / "out" / f"a.{suffix}", *PLAIN)
        results.append({file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()})
    assert results[0] == results[1]


def test_completed_kspace_keeps_the_measured_samples_and_gives_the_picture(run, source, tmp_path):
    outputs = "-o", tmp_path / "a.npy", "--kspace", tmp_path / "k.npy"
    run("recon", source, *outputs, "--method", "grappa")
    completed = np.load(tmp_path / "k.npy")
    assert error(completed * MASK, KSPACE * MASK) < 1e-6
    assert error(completed, KSPACE) < 0.05
    assert error(combined(completed), np.load(tmp_path / "a.npy")) < 1e-3


@pytest.mark.parametrize("axes", ["echo,slice,coil,ky,kx", "slice,echo,coil,ky,kx"])
def test_complex_pictures_keep_the_phase_between_echoes(axes):
    drift = np.exp(1j * np.linspace(-1, 2, 28))
    slices = np.stack([IMAGES, coil_images((32, 28))[::-1]])
    kspace = transform(np.stack([slices, slices * drift], axes.split(",").index("echo")))
    pictures = unfoldr.reconstruct(kspace * MASK, axes=axes, method="grappa", complex=True)
    assert error(abs(pictures), combined(kspace)) < 0.05
    first, second = np.moveaxis(pictures, axes.split(",").index("echo"), 0)
    assert error(second, first * drift) < 0.05


def test_recentring_shifts_every_encoded_axis():
    kspace = transform(coil_images((5, 8, 7)), (1, 2, 3))
    picture = unfoldr.reconstruct(kspace, axes="coil,kz,ky,kx", method="zero-filled", recentre=True)
    assert error(picture, np.fft.fftshift(combined(kspace, (-3, -2, -1)))) < 1e-5


def test_a_folder_goes_on_past_a_bad_file(run, tmp_path):
    folder, out = tmp_path / "in", tmp_path / "out"
    folder.mkdir()
    (folder / "a-bad.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    (folder / "notes.txt").write_text("not a scan")
    np.save(folder / "b.npy", KSPACE)
    np.save(folder / "c.npy", transform(coil_images((20, 24), 16)))
    write_mrd(folder / "c.h5", lines_of(KSPACE), (28, 32, 1))
    with h5py.File(folder / "d.h5", "w") as file:
        file["kspace"] = KSPACE[None]
    outcome = run("recon", folder, "-o", out, *PLAIN, ok=False)
    assert "a-bad.h5: The file is" in outcome.err
    assert "1 of 5 scans failed" in outcome.err
    written = sorted(file.name for file in out.iterdir())
    assert written == ["b.npy", "c.json", "c.nii.gz", "c.npy", "d.h5"]
    with h5py.File(out / "d.h5") as file:
        assert error(file["reconstruction"][0], combined(KSPACE)) < 1e-6
    run("recon", folder, "-o", tmp_path / "png", "--format", "PNG", *PLAIN, ok=False)
    names = sorted(file.name for file in (tmp_path / "png").iterdir())
    assert names == ["b.png", "c.h5.png", "c.npy.png", "d.png"]


def test_an_existing_folder_takes_a_single_scan(run, source, tmp_path):
    (tmp_path / "out").mkdir()
    run("recon", source, "-o", tmp_path / "out", *PLAIN)
    assert np.load(tmp_path / "out" / "scan.npy").shape == (32, 28)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("scan.npy -o scan.npy", "also an input"),
        (". -o .", "also an input"),
        (". -o a.npy", "--format"),
        (". -o out --format jpg", "no format"),
        ("scan.npy -o a.jpg", ".nii.gz"),
        ("scan.npy -o a.npy --kspace a.npy", "same name"),
        ("scan.npy -o a.npy --kspace k.png", "cannot hold k-space"),
        ("scan.npy -o a.nii --fov 0x3", "no field of view"),
        ("scan.npy -o a.nii --fov wide", "no field of view"),
        ("missing.npy -o a.npy", "does not exist"),
    ],
)
def test_mistakes_leave_everything_as_it_was(refused, source, monkeypatch, arguments, words):
    monkeypatch.chdir(source.parent)
    before = source.read_bytes()
    assert words in refused("recon", *arguments.split(), *PLAIN)
    assert list(source.parent.iterdir()) == [source]
    assert source.read_bytes() == before


def test_uncertainty_has_the_pictures_axes_and_crop(run, monkeypatch, tmp_path):
    def tenth(kspace):
        return Reconstruction(kspace.samples, uncertainty=zero_filled(kspace).magnitude() / 10)

    monkeypatch.setattr(recon, "choose", lambda *_: Method("tenth", one_by_one(tenth)))
    source = write_mrd(
        tmp_path / "k.h5", lines_of(KSPACE * MASK, np.flatnonzero(MASK)), (28, 32, 1), (14, 24, 1)
    )
    run("recon", source, "-o", tmp_path / "a.npy", "--uncertainty", tmp_path / "u.npy")
    assert error(10 * np.load(tmp_path / "u.npy"), np.load(tmp_path / "a.npy")) < 1e-6
    picture, spread = unfoldr.reconstruct((KSPACE * MASK).T, axes="kx,ky,coil", uncertainty=True)
    assert error(10 * spread, picture) < 1e-6


def test_a_3d_scan_of_64_coils_waits_on_disk_and_is_read_once(monkeypatch):
    class Counted(np.ndarray):
        reads = 0

        def __getitem__(self, index):
            Counted.reads += 1
            return np.asarray(self)[index]

    monkeypatch.setattr(volumes, "_BYTES_IN_MEMORY", 1000)
    kspace = transform(coil_images((6, 8, 10), 64), (1, 2, 3))
    monkeypatch.setattr(opening, "to_numpy", lambda values: values.view(Counted))
    picture = unfoldr.reconstruct(kspace, axes="coil,kz,ky,kx", method="zero-filled", complex=True)
    assert error(abs(picture), combined(kspace, (-3, -2, -1))) < 0.05
    assert Counted.reads == 6 + 1  # The middle partition also shows how far the echo reaches.


@pytest.mark.parametrize("axes", ["slice,coil,ky,kx", "kx,slice,ky,coil"])
def test_gradients_flow_from_the_picture_to_a_tensor(axes):
    order = [["slice", "coil", "ky", "kx"].index(name) for name in axes.split(",")]
    samples = torch.randn(2, 3, 8, 10, dtype=torch.cfloat).permute(order).requires_grad_()
    picture = unfoldr.reconstruct(samples, axes=axes)
    assert picture.equal(unfoldr.reconstruct(samples.detach(), axes=axes))
    picture.square().sum().backward()
    torch.testing.assert_close(samples.grad, 2 * samples.detach())  # By Parseval's theorem.
