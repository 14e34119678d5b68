import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import unfoldr
from unfoldr.core.devices import pick_device
from unfoldr.pipeline.turns import in_turn


@pytest.fixture
def scans(tmp_path):
    (folder := tmp_path / "scans").mkdir()
    for at in range(6):
        images = np.random.default_rng(at).random((2, 1, 16, 16))
        np.save(folder / f"s{at}.npy", np.fft.fftshift(np.fft.fft2(images), (-2, -1)))
    return folder


def redone(scans, output, **options):
    """The stems of the outputs that a run writes."""
    before = {file: file.stat().st_ino for file in output.glob("*")}
    unfoldr.reconstruct(scans, output, **{"method": "zero-filled", **options})
    return {f.name[:2] for f in output.iterdir() if before.get(f) != f.stat().st_ino}


@pytest.mark.parametrize(
    "options", [{}, {"format": "dcm"}, {"format": "cfl"}, {"format": "h5"}, {"mag_phase": True}]
)
def test_a_stopped_run_goes_on_where_it_was(scans, tmp_path, options):
    output = tmp_path / "out"
    assert len(redone(scans, output, **options)) == 6
    assert redone(scans, output, **options) == set()
    min(output.glob("s3*")).unlink()
    assert redone(scans, output, **options) == {"s3"}


@pytest.mark.parametrize(
    "format", ["dcm", "nii", "nii.gz", "npy", "cfl", "h5", "mrd", "png", "gif", "mp4"]
)
def test_a_cut_or_missing_file_is_made_again(scans, tmp_path, format):
    for scan in sorted(scans.iterdir())[2:]:
        scan.unlink()
    redone(scans, output := tmp_path / "out", format=format)
    for file in sorted(output.glob("s1*")):
        whole = file.read_bytes()
        for size in (None, 0, 5, len(whole) // 2, len(whole) - 3):
            file.unlink() if size is None else os.truncate(file, size)
            assert redone(scans, output, format=format) == {"s1"}, (file.name, size)
            assert file.read_bytes() == whole


def test_a_cut_file_of_another_program_is_kept(scans, tmp_path):
    (output := tmp_path / "out").mkdir()
    (output / "s1.npy").write_bytes(theirs := (scans / "s1.npy").read_bytes()[:200])
    with pytest.raises(unfoldr.UnfoldrError, match="1 of 6"):
        redone(scans, output)
    assert (output / "s1.npy").read_bytes() == theirs


@pytest.mark.parametrize("failure", [ZeroDivisionError, MemoryError])
@pytest.mark.parametrize("command", ["recon", "undersample", "eval"])
def test_no_failure_ends_the_other_scans(run, scans, tmp_path, monkeypatch, command, failure):
    def opening(path, *arguments, **options):
        if path.name == "s1.npy":
            raise failure
        return unfoldr.open_scan(path, *arguments, **options)

    monkeypatch.setattr("unfoldr.pipeline.stages.open.open_scan", opening)
    (scans / "s2.npy").unlink()
    (scans / "s2.npy").symlink_to("gone.npy")
    options = {
        "recon": ("--method", "zero-filled", "-o", tmp_path / "out"),
        "undersample": ("--acs", 2, "-o", tmp_path / "out"),
        "eval": ("--acs", 2, "--method", "zero-filled", "--csv", tmp_path / "out" / "a.csv"),
    }
    told = run(command, scans, *options[command], ok=False).err
    assert ("enough memory" if failure is MemoryError else "ZeroDivisionError") in told
    made = tmp_path / "out" / ("a.csv" if command == "eval" else "s5.npy")
    assert b"s5.npy" in made.read_bytes() if command == "eval" else made.exists()


def test_a_changed_scan_or_setting_is_done_again(scans, tmp_path):
    redone(scans, output := tmp_path / "out")
    times = (scans / "s1.npy").stat()
    np.save(scans / "s1.npy", 2 * np.load(scans / "s1.npy"))
    os.utime(scans / "s1.npy", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert redone(scans, output) == {"s1"}
    assert len(redone(scans, output, recentre=True)) == 6
    assert len(redone(scans, output, recentre=True, method="grappa")) == 6


def test_a_function_may_have_changed_since_the_last_run(scans, tmp_path):
    for gain in (1, 2):
        redone(scans, tmp_path / "out", method=lambda k, gain=gain: np.full(k.shape, gain))
    np.testing.assert_allclose(np.load(tmp_path / "out" / "s0.npy"), 2, rtol=1e-5)


def test_a_busy_scan_comes_last(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "2")
    outputs = {Path(name): tmp_path / name for name in "abc"}
    first, second = in_turn(outputs), in_turn(outputs)
    assert [next(first).name, next(second).name, next(second).name] == ["a", "b", "c"]
    first.close()
    assert [scan.name for scan in second] == ["a"]
    assert list(tmp_path.iterdir()) == []


def test_two_processes_do_each_scan_once_and_both_report_a_bad_one(scans, tmp_path):
    (scans / "bad.npy").write_bytes(b"\x93NUMPY")
    command = [sys.executable, "-m", "unfoldr", "recon", scans, "-o", tmp_path / "out"]
    ranks = [
        subprocess.Popen(
            command,
            env=os.environ | {"WORLD_SIZE": "2", "RANK": rank, "LOCAL_RANK": rank},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    logs = [rank.communicate(timeout=120)[1] for rank in ranks]
    names = [f"s{at}.npy" for at in range(6)]
    assert sorted(re.findall(r"Wrote \S*(s\d\.npy)", "".join(logs))) == names
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == names
    assert all("1 of 7 scans failed: bad.npy" in log for log in logs)


def test_the_processes_of_a_node_take_its_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("SLURM_NTASKS", "8")
    monkeypatch.setenv("SLURM_LOCALID", "3")
    assert [str(pick_device(name)) for name in (None, "cuda:0")] == ["cuda:1", "cuda:0"]
