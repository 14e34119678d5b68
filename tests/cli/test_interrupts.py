import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.tiny import options, write_scans
from unfoldr.atomic import staged_folder

# The command, with a signal that comes in the middle of an import or of its work.
PROGRAM = """
import os, sys, time
from pathlib import Path

class Importer:
    def find_spec(self, name, *_):
        if name == {moment!r}:
            try:
                os.kill(os.getpid(), {number})
                time.sleep(0.05)
            except BaseException as error:  # As compiled libraries do.
                raise ImportError from error

def demo(output, **_):
    from unfoldr.atomic import staged
    with staged(Path(output, "a")) as stage:
        stage.write_text("half")
        if {moment!r} == "work":
            os.kill(os.getpid(), {number})
        for _ in range(400):
            time.sleep(0.05)

sys.meta_path.insert(0, Importer())
import unfoldr
from unfoldr.cli.main import command
unfoldr.demo = demo
sys.exit(command())
"""


def heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs ignore it.


@pytest.mark.parametrize(
    ("moment", "number"), [("cyclopts", signal.SIGINT), ("work", signal.SIGTERM)]
)
def test_a_signal_gives_one_line_and_leaves_nothing(tmp_path, moment, number):
    program = PROGRAM.format(moment=moment, number=int(number))
    done = subprocess.run(
        [sys.executable, "-c", program, "demo", "-o", tmp_path],
        capture_output=True,
        text=True,
        preexec_fn=heed_ctrl_c,
    )
    assert (done.returncode, done.stderr) == (128 + number, "unfoldr: Interrupted.\n")
    assert not list(tmp_path.iterdir())


def test_a_signal_waits_until_all_files_are_in_place(tmp_path, monkeypatch):
    def replace(source, destination, real=Path.replace):
        real(source, destination)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Path, "replace", replace)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), staged_folder(tmp_path) as stage:
            (stage / "a.cfl").touch(), (stage / "a.hdr").touch()
    finally:
        signal.signal(signal.SIGTERM, before)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.cfl", "a.hdr"]


def test_training_with_a_worker_ends_cleanly_when_all_its_processes_are_terminated(tmp_path):
    scans, run = write_scans(tmp_path / "scans", *[(4, (32, 16), 1)] * 2), tmp_path / "run"
    arguments = ["train", "image-standard", "--data", scans, "-o", run, "--workers", "1"]
    with subprocess.Popen(
        [sys.executable, "-m", "unfoldr", *arguments, *options(train__validate_every=1)],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        while not (run / "model.safetensors").exists() and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGTERM)
        printed = process.communicate(timeout=60)[1]
    assert process.returncode == 143, printed
    assert "Traceback" not in printed
    assert "--resume" in printed
    assert not list(tmp_path.rglob(".*"))
