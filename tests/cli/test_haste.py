import subprocess
import sys

import pytest

PROGRAM = """
import atexit, sys
import unfoldr
from unfoldr.cli.main import command

class Witness:
    def __del__(self, write=sys.stdout.write):
        write(" taken apart")

def reconstruct(**_):
    atexit.register(print, "handled", end="")
    raise KeyboardInterrupt

unfoldr.reconstruct, sys.witness = reconstruct, Witness()
sys.exit(command())
"""


@pytest.mark.parametrize(
    ("method", "printed"), [("sense", "handled"), ("math:sqrt", "handled taken apart")]
)
def test_a_quick_end_keeps_handlers_output_and_code_and_spares_own_code(tmp_path, method, printed):
    (tmp_path / "scan.npy").touch()
    words = ["recon", "scan.npy", "-o", "a.npy", "--method", method]
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (130, printed), done.stderr
