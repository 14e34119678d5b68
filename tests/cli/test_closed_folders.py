"""A folder that cannot be written is refused before any input is read."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize(
    "command",
    [
        "recon in/a.npy -o closed/a.npy",
        "recon in/a.npy -o a.npy --kspace closed/new/k.npy",
        "recon in -o closed",
        "undersample in/a.npy -o closed/a.npy",
        "undersample in -o closed/new",
        "eval in --method zero-filled --csv closed/a.csv",
        "simulate in/a.npy -o closed",
        "train image-standard --data in -o closed/run",
        "geometry auto in/a.npy -o closed",
        "measure in/a.npy -o closed/a.npz",
        "recover in/a.npy -o closed/a.npy",
        "demo -o closed",
    ],
)
def test_every_command_names_the_folder_and_a_remedy(refused, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for name in ("in", "closed"):
        Path(name).mkdir()
    np.save("in/a.npy", np.ones(3, complex))  # Reading it would give another error.

    def mkdir(path, *arguments, make=os.mkdir):  # Permissions would not stop root.
        if "closed" in Path(path).parts:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        make(path, *arguments)

    monkeypatch.setattr(os, "mkdir", mkdir)
    cause, remedy = refused(*command.split()).splitlines()
    assert "Cannot write into" in cause
    assert "closed" in cause
    assert "permissions" in remedy
