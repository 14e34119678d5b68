"""The records of options, and the settings of sense and l1-wavelet."""

import inspect
from dataclasses import fields

import numpy as np
import pytest

import unfoldr
from tests.simulated import head
from unfoldr import KSpace, MaskSpec, UnfoldrError
from unfoldr.cli.app import app
from unfoldr.cli.main import main
from unfoldr.io.kinds import record_of
from unfoldr.mri.sense import l1_wavelet, sense
from unfoldr.options import learning, recon, scans
from unfoldr.options.record import described

RECORDS = [
    record
    for module in (recon, scans, learning)
    for name, record in vars(module).items()
    if name.endswith("Options") and name != "Options"
]
MASK = MaskSpec("line", 3, 12)


@pytest.fixture(scope="module")
def kspace():
    return KSpace.of(head(4, (48, 48))).undersampled(MASK.make((48, 48)))


@pytest.mark.parametrize("record", RECORDS)
def test_every_option_has_help(record):
    named = [option.parameter.name for option in described(record)]
    assert sorted(named) == sorted(each.name for each in fields(record))


def test_an_option_reaches_the_call_and_the_manual():
    words = "Remove Gibbs ringing."
    assert inspect.signature(unfoldr.reconstruct).parameters["unring"].default is False
    assert f"unring: {words}" in unfoldr.reconstruct.__doc__
    assert words in app.generate_docs()


@pytest.mark.parametrize(("name", "function"), [("sense", sense), ("l1-wavelet", l1_wavelet)])
def test_the_settings_reach_the_method(kspace, name, function):
    settings = {"regularisation": 0.05, "iterations": 3}
    tuned = unfoldr.choose(name, **settings)(kspace).kspace
    assert tuned.equal(function(kspace, **settings).kspace)
    assert not tuned.allclose(unfoldr.choose(name, iterations=3)(kspace).kspace)
    with pytest.raises(UnfoldrError, match="takes no --regularisation"):
        unfoldr.choose(function, regularisation=0.05)


def test_the_settings_are_recorded_and_a_change_redoes_a_folder(kspace, tmp_path, capsys):
    (tmp_path / "scans").mkdir()
    np.save(tmp_path / "scans" / "a.npy", kspace.samples)
    line = ["recon", str(tmp_path / "scans"), "-o", str(tmp_path / "out"), "--method", "sense"]
    for count, done in (("2", False), ("2", True), ("3", False)):
        assert main([*line, "--regularisation", "0", "--iterations", count]) == 0
        assert ("done already" in capsys.readouterr().err) == done
    settings = record_of(tmp_path / "out" / "a.npy")["settings"]
    assert settings == "regularisation 0.0, iterations 3"


def test_eval_gives_the_settings_to_the_methods_that_take_them():
    scan, methods = head(4, (48, 48)), ["zero-filled", "sense"]
    few, more = (unfoldr.evaluate(scan, methods, mask=MASK, iterations=n) for n in (1, 20))
    assert few.means()["sense"]["psnr"] < more.means()["sense"]["psnr"]
    assert "sense ran with iterations 1." in few.notes
