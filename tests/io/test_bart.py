import shutil
import subprocess

import numpy as np
import pytest

from benchmarks.raw_files import coil_images, combined, error, transform

KSPACE = transform(coil_images((24, 20)))
needs_bart = pytest.mark.skipif(not shutil.which("bart"), reason="needs Debian's bart")


def write(stem, array, ending="\n"):
    sizes = " ".join(map(str, array.shape))
    stem.with_suffix(".hdr").write_bytes(ending.join(["# Dimensions", sizes, "# Command"]).encode())
    array.astype("<c8").T.tofile(stem.with_suffix(".cfl"))
    return stem.with_suffix(".cfl")


def bart(folder, command):
    subprocess.run(["bart", *command.split()], cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize("name", ["k.cfl", "k.hdr", "k"])
@pytest.mark.parametrize("ending", ["\n", " \r\n"])
def test_either_file_or_the_stem_names_the_pair(recon, tmp_path, name, ending):
    write(tmp_path / "k", KSPACE.T[:, :, None], ending)
    assert error(recon(tmp_path / name), combined(KSPACE).T) < 1e-6


@needs_bart
@pytest.mark.parametrize("shape", [(12, 10, 1, 3), (1, 12, 10, 3), (8, 12, 10, 3, *[1] * 6, 2)])
def test_pictures_and_kspace_are_what_bart_makes(run, tmp_path, shape):
    source = write(tmp_path / "k", np.random.default_rng(0).normal(size=(*shape, 2)) @ [1, 1j])
    outputs = "-o", tmp_path / "ours.cfl", "--kspace", tmp_path / "again.cfl"
    run("recon", source, *outputs, "--method", "zero-filled")
    for command in ("fft -u -i 7 k coils", "rss 8 coils theirs", "nrmse -t 1e-5 theirs ours"):
        bart(tmp_path, command)
    bart(tmp_path, "nrmse -t 1e-5 k again")
    assert "unfoldr" in (tmp_path / "ours.hdr").read_text()


def test_the_real_poisson_disc_scan(run, recon, data):
    source = data / "scanner-files" / "poisson_8ch.cfl"
    kspace = np.fromfile(source, "<c8").reshape(8, 230, 180)
    assert error(recon(source), combined(kspace).T) < 1e-6
    assert "7.90× (net)" in run("info", source).out


def test_a_lone_short_or_foreign_file_is_named(rejected, tmp_path):
    source = write(tmp_path / "k", KSPACE.T[:, :, None, :, None].repeat(2, 4))
    assert "--axes" in rejected(source)
    source.write_bytes(source.read_bytes()[:1000])
    assert "cut off" in rejected(source)
    source.with_suffix(".hdr").unlink()
    assert "k.hdr is missing" in rejected(source)


def test_the_other_file_of_an_input_is_not_overwritten(refused, tmp_path):
    source = write(tmp_path / "k", KSPACE.T[:, :, None])
    for name in ("k.hdr", "k"):
        assert "also an input" in refused("recon", tmp_path / name, "-o", source)
