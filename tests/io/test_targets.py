import os
import resource
import shutil
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import unfoldr
from benchmarks.raw_files import coil_images, combined, error, transform
from unfoldr.io.kinds import kind_of
from unfoldr.io.outputs import image_writer
from unfoldr.io.sequences.video import write_video
from unfoldr.io.targets import Target, replacing
from unfoldr.pipeline.files import for_each_scan
from unfoldr.report.tables import write_table

KSPACE = transform(coil_images((32, 28))).astype("c8")
FRAMES = np.random.default_rng(0).random((3, 32, 32), np.float32)
RECON = "recon scan.npy --method zero-filled"
COMMANDS = {
    f"{RECON} -o": "npy nii nii.gz dcm png gif mp4 cfl h5",
    "recon stack.npy --method zero-filled --complex -o": "dcm",
    "undersample scan.npy --acs 8 -o": "npy cfl h5",
    "eval scan.npy --method zero-filled --acs 8 --report": "html",
    "eval frames.npy --report": "html",
    "measure frames.npy -o": "npz",
    "recover measured.npz -o": "npy mp4 mov webm mkv avi gif",
}
CASES = [
    (command, f"out.{suffix}")
    for command, suffixes in COMMANDS.items()
    for suffix in suffixes.split()
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("scan.npy", KSPACE)
    np.save("stack.npy", np.stack([KSPACE, 2 * KSPACE, 3 * KSPACE]))
    np.save("frames.npy", FRAMES)
    shutil.copy(Path(__file__).parents[1] / "stored/version1/video.npz", "measured.npz")


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@contextmanager
def size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def write_foreign(name):
    """A sound file of that format, as another program writes it."""
    grey = (255 * FRAMES).astype(np.uint8)
    match name.split(".")[1]:
        case "npy":
            np.save(name, KSPACE)
        case "npz":
            np.savez(name, measurements=FRAMES)
        case "nii":
            nibabel.save(nibabel.Nifti1Image(FRAMES, np.eye(4)), name)
        case "dcm":
            shutil.copy(Path(pydicom.__file__).parent / "data/test_files/MR_small.dcm", name)
        case "png":
            Image.fromarray(grey[0]).save(name)
        case "cfl":
            KSPACE.tofile(name)
            Path(name).with_suffix(".hdr").write_text("# Dimensions\n28 32 1 4\n# Creator\nBART\n")
        case "h5":
            with h5py.File(name, "w") as file:
                file["kspace"], file.attrs["software"] = KSPACE[None], "unfoldr-like 1.0"
        case "html" | "json" | "hdr":
            Path(name).write_text('{"note": "Made by unfoldr"}')
        case _:
            write_video(Path(name), grey)


@pytest.mark.parametrize(("command", "name"), CASES)
def test_only_an_empty_file_or_our_own_is_replaced_and_only_by_a_whole_one(
    run, refused, command, name
):
    arguments = *command.split(), name
    write_foreign(name)
    before = contents()
    assert "--overwrite" in refused(*arguments)
    assert contents() == before
    run(*arguments, "--overwrite")
    written = {path for path, held in contents().items() if held != before.get(path)}
    assert written
    Path(name).write_bytes(b"")
    run(*arguments)
    before = contents()
    largest = max(path.stat().st_size for path in written)
    for limit in (largest // 3, largest - 40):
        with size_limit(limit):
            message = refused(*arguments)
        assert f"Cannot write {name}: File too large" in message
        assert contents() == before
    run(*arguments)
    assert contents().keys() == before.keys()


@pytest.mark.parametrize("suffix", ["npy", "cfl", "h5"])
def test_an_image_and_kspace_do_not_replace_each_other(run, refused, suffix):
    commands = RECON.split(), ["undersample", "scan.npy", "--acs", 8]
    for at, (first, second) in enumerate((commands, commands[::-1])):
        run(*first, "-o", f"{at}.{suffix}")
        assert "holds unfoldr's" in refused(*second, "-o", f"{at}.{suffix}")


@pytest.mark.parametrize(
    ("foreign", "name"), [("a.hdr", "a.cfl"), ("a.json", "a.nii.gz"), ("a_0003.dcm", "a.dcm")]
)
def test_companions_and_the_rest_of_a_series_are_checked_before_any_work(
    refused, monkeypatch, foreign, name
):
    write_foreign(foreign)
    monkeypatch.setattr("unfoldr.io.targets.staged_folders", None)
    assert f"{foreign} exists" in refused("recon", "stack.npy", "-o", name)


@pytest.mark.parametrize("command", ["recon", "undersample"])
@pytest.mark.parametrize(
    "output", ["nope/../scan.npy", "here/scan.npy", "soft.npy", "hard.npy", "here/no/../soft.npy"]
)
def test_an_input_is_never_replaced_under_any_name(refused, command, output):
    Path("here").symlink_to(".")
    Path("soft.npy").symlink_to("scan.npy")
    os.link("scan.npy", "hard.npy")
    assert "also an input" in refused(command, "scan.npy", "-o", output, "--overwrite")
    assert "also an input" in refused(command, "soft.npy", "-o", output, "--overwrite")
    assert "also an input" in refused(command, ".", "-o", "nope/..", "--overwrite")
    assert np.array_equal(np.load("scan.npy"), KSPACE)
    assert not Path("nope").exists()


def test_a_folder_is_refused_whole_if_one_output_is_foreign(refused):
    for name in ("d/a.npy", "d/s.npy", "e/s.npy"):
        Path(name).parent.mkdir(exist_ok=True)
        np.save(name, KSPACE)
    before = contents()
    for output in ("e", "nope/../e"):
        assert "s.npy exists" in refused("recon", "d", "-o", output)
    assert contents() == before


def test_a_series_and_a_scan_named_like_its_first_file_both_get_their_output(run):
    Path("d").mkdir()
    shutil.copy("stack.npy", "d/scan.npy")
    np.save("d/scan_0001.npy", KSPACE[:, 4:-4])
    for _ in range(2):
        run("recon", "d", "-o", "e", "--format", "dcm", "--method", "zero-filled")
        assert sorted(pydicom.dcmread(file).Rows for file in Path("e").iterdir()) == [24] + [32] * 3


NAMES = st.builds(
    lambda *parts: "".join(parts),
    st.sampled_from(["s", "s_0001", "s.npy", "s.mat", "s.npy_0002", "s.npy.npy"]),
    st.sampled_from([".npy", ".mat"]),
)


def test_no_two_scans_of_a_folder_ever_share_a_file(tmp_path_factory):
    @given(st.sets(NAMES, min_size=1), st.sampled_from([".dcm", ".nii.gz", ".cfl"]))
    def check(names, suffix):
        scans, files = tmp_path_factory.mktemp("scans"), []
        for name in names:
            (scans / name).touch()

        def work(_, path):
            files.extend(Target(path, "image", 3).files)

        for_each_scan(scans, [Target(scans / "out", "image")], lambda _: [suffix], work)
        assert len(files) == len(set(files)) >= 2 * len(names)

    check()


def test_a_file_that_a_library_cut_short_in_silence_replaces_nothing(run):
    for suffix in ("npy", "cfl", "h5", "nii", "nii.gz", "dcm", "png"):
        path = Path(f"a.{suffix}")
        run(*RECON.split(), "-o", path)
        before, target = contents(), Target(path, "image")
        with pytest.raises(unfoldr.UnfoldrError, match="not written whole"):  # noqa: SIM117
            with replacing([target]) as stages:
                for file in filter(Path.exists, target.files):
                    shutil.copy(file, stages[path].parent)
                os.truncate(stages[path], path.stat().st_size - 20)
        assert contents() == before
    assert error(np.load("a.npy"), combined(KSPACE)) < 1e-6


def test_a_file_that_appears_during_the_work_is_kept():
    with pytest.raises(unfoldr.UnfoldrError, match="exists"):  # noqa: SIM117
        with replacing([Target(Path("a.csv"), "table")]) as stages:
            write_table(stages[Path("a.csv")], [{"psnr": 1}])
            Path("a.csv").write_text("psnr\n2\n")
    assert Path("a.csv").read_text() == "psnr\n2\n"


@pytest.mark.parametrize("suffix", ["npy", "cfl", "h5", "nii.gz", "dcm", "png"])
def test_an_output_of_a_further_kind_replaces_only_its_like(refused, suffix):
    image, path = unfoldr.reconstruct("scan.npy", method="zero-filled"), Path(f"a.{suffix}")
    image = replace(image, provenance={**image.provenance, "kind": "maps"})
    for _ in range(2):
        with replacing([Target(path, "maps")]) as stages:
            image_writer(path, image)(stages[path], image)
    assert "holds unfoldr's maps" in refused(*RECON.split(), "-o", path)


def test_a_table_is_ours_until_the_user_adds_to_it():
    write_table(Path("a.csv"), [{"file": "a,b", "psnr": 1.5}, {"file": "c", "ssim": 1}])
    assert Path("a.csv").read_text().startswith('file,psnr,ssim,software\n"a,b",1.5,,unfoldr ')
    assert kind_of(Path("a.csv")) == "table"
    Path("a.csv").write_text(Path("a.csv").read_text() + "mine,2,1\n")
    assert kind_of(Path("a.csv")) is None


def test_a_pipe_is_not_taken_for_an_empty_file(refused):
    os.mkfifo("a.npy")
    assert "pipe" in refused(*RECON.split(), "-o", "a.npy", "--overwrite")


def test_simulate_spares_other_scans_and_survives_a_full_disk(run, refused):
    arguments = "simulate", "frames.npy", "-o", "out", "--coils", 2
    run(*arguments)
    before = contents()
    with size_limit(20_000):
        assert "File too large" in refused(*arguments)
    assert contents() == before
    (scan,) = Path("out").iterdir()
    write_foreign(str(scan))
    assert "--overwrite" in refused(*arguments)


def test_the_demo_spares_other_files(refused):
    write_foreign("report.html")
    assert "report.html exists" in refused("demo", "-o", ".")
