import numpy as np
import pytest


@pytest.fixture
def recon(run, tmp_path):
    """Reconstruct a file with the command, zero-filled by default, and return the picture."""

    def call(source, *options, method="zero-filled"):
        call.outcome = run(
            "recon", source, "-o", tmp_path / "out.npy", "--method", method, *options
        )
        return np.load(tmp_path / "out.npy")

    return call


@pytest.fixture
def rejected(refused, tmp_path):
    """Return the message with which `recon` refuses a file, having left nothing behind."""

    def call(source, *options, method="zero-filled"):
        before = set(tmp_path.rglob("*"))
        output = tmp_path / "new" / "out.npy"
        message = refused("recon", source, "-o", output, "--method", method, *options)
        assert set(tmp_path.rglob("*")) == before
        return message

    return call
