"""A mistake in the options is refused with its cause, before torch is imported."""

import json
import subprocess
import sys

import numpy as np
import pytest

MISTAKES = {
    "info absent.npy": "absent.npy does not exist",
    "info scan.npy --trajectory absent.npy": "no trajectory",
    "info scan.npy --trajectory golden --matrix 3": "--matrix is 3",
    "info scan.npy --colour": "Unknown option",
    "recon scan.npy": "--output",
    "recon absent.npy -o out.npy": "absent.npy does not exist",
    "recon scan.npy -o out.npy --method magic": "no method 'magic'",
    "recon scan.npy -o out.npy --method absent.py:fill": "no file absent.py",
    "recon scan.npy -o out.xyz --method own.py:fill": "which format",
    "recon scan.npy -o out.xyz": "which format",
    "recon scan.npy -o scan.npy/out.npy": "is a file, not a folder",
    "recon scan.npy -o scan.npy": "is also an input",
    "recon scan.npy -o theirs.npy": "is not unfoldr's output",
    "recon scan.npy -o out.npy --axes coil,y,x": "not a list of axes",
    "recon scan.npy -o out.npy --format cfl": "is for folders",
    "recon scan.npy -o out.npy --kspace k.png": "cannot hold k-space",
    "recon scan.npy -o out.npy --save-maps maps.h5": "cannot hold maps",
    "recon scan.npy -o out.npy --mag-phase": "NIfTI",
    "recon scan.npy -o out.npy --model absent": "no model at absent",
    "recon scan.npy -o out.npy --method grappa --model auto": "takes no model",
    "recon scan.npy -o out.npy --method grappa --uncertainty u.npy": "no uncertainty",
    "recon scan.npy -o out.npy --method grappa --maps scan.npy": "no sensitivity maps",
    "recon scan.npy -o out.npy --reference absent.npy": "absent.npy does not exist",
    "recon scan.npy -o out.npy --interpolate 9": "--interpolate is 9",
    "recon scan.npy -o out.npy --denoise-strength nan": "--denoise-strength is nan",
    "recon scan.npy -o out.npy --fov wide": "no field of view",
    "recon scan.npy -o out.npy --frame-shots 0": "--frame-shots is 0",
    "recon scan.npy -o out.npy --device abacus": "no device",
    "recon scan.npy -o out.npy --iterations 5": "auto takes no --iterations",
    "recon scan.npy -o out.npy --model auto --regularisation 1": "takes no --regularisation",
    "recon scan.npy -o out.npy --method sense --regularisation inf": "--regularisation is inf",
    "recon . -o out.npy": "names one file",
    "recon . -o out --format xyz": "no format",
    "undersample scan.npy -o out.npy --mask magic": "no mask 'magic'",
    "undersample scan.npy -o out.npy --accel 2.5": "stride of 2.5",
    "undersample scan.npy -o out.npy --accel 2 --accel 4": "Only eval",
    "undersample scan.npy -o out.npy --shift 2": "no shift",
    "undersample scan.npy -o out.png": "cannot hold k-space",
    "eval scan.npy --method magic": "no method 'magic'",
    "eval scan.npy --accel 0": "no acceleration",
    "eval scan.npy --mask absent.npy": "absent.npy does not exist",
    "eval scan.npy --baseline sense": "not among the methods",
    "eval scan.npy --iterations 5": "takes no --iterations",
    "eval scan.npy --subject (": "no regular expression",
    "eval scan.npy --csv out.txt": ".csv",
    "eval scan.npy --images bart=absent": "absent does not exist",
    "simulate scan.npy -o out --coils 0": "--coils is 0",
    "simulate scan.npy -o out --trajectory line": "no trajectory",
    "train magic --data . -o out": "no recipe magic",
    "train lista --data absent -o out": "absent does not exist",
    "train lista --data . -o out --steps 0": "train.steps",
    "train lista --data . -o out --set model.layers=0": "model.layers",
    "train image-iterative --data . -o out --set model.domain=time": "model.domain",
    "train auto-finetune --data . -o out --set model.magic=1": "model.magic",
    "train streaming --data . -o out --set model.layers=0": "model.layers",
    "geometry absent scan.npy -o out": "no model at absent",
    "measure scan.npy -o out.npy": ".npz",
    "recover scan.npy -o out.txt": ".mp4",
    "serve --port 70000": "--port is 70000",
    "serve --method magic": "no method 'magic'",
    "demo -o scan.npy": "is a file, not a folder",
}

_RUN_ALL = """
import contextlib, io, json, sys
from unfoldr.cli.main import main

found = {}
for line in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        code = main(line.split())
    found[line] = code, errors.getvalue(), "torch" in sys.modules
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mistakes")
    np.save(folder / "scan.npy", np.ones((2, 16, 16), np.complex64))
    np.save(folder / "theirs.npy", np.ones(4))
    (folder / "own.py").write_text("import torch")
    arguments = [sys.executable, "-c", _RUN_ALL, *MISTAKES]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, check=True)
    assert {file.name for file in folder.iterdir()} == {"scan.npy", "theirs.npy", "own.py"}
    return json.loads(done.stdout)


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_is_refused_with_its_cause(outcomes, line):
    code, message, _ = outcomes[line]
    assert code
    assert MISTAKES[line] in message
    assert len(message.splitlines()) == 2


def test_no_mistake_imports_torch(outcomes):
    assert next((line for line, (*_, imported) in outcomes.items() if imported), None) is None
