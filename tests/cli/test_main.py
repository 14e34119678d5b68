import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import unfoldr
from unfoldr.atomic import staged


@pytest.mark.parametrize("command", [[], ["recon"], ["eval"], ["train"]])
def test_help_does_not_import_torch(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "unfoldr", *command, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "Usage" in done.stdout
    assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE)


def test_a_mistyped_option_gets_a_line_or_two(refused):
    assert "--metod" in refused("eval", "scan.npy", "--metod", "grappa")


@pytest.mark.parametrize("name", unfoldr.__all__)
def test_every_public_name_is_documented(name):
    assert getattr(unfoldr, name).__doc__


def test_the_demo_ranks_auto_first_and_writes_its_reports(run, tmp_path):
    printed = run("demo", "-o", tmp_path / "demo").out
    scores = dict(re.findall(r"\| (zero-filled|grappa|l1-wavelet|auto) +\| +([\d.]+)", printed))
    assert max(scores, key=lambda name: float(scores[name])) == "auto"
    assert float(scores["auto"]) > float(scores["zero-filled"]) + 8
    written = {file.name for file in (tmp_path / "demo").iterdir()}
    assert {"image.png", "report.html", "video.html"} <= written
    ghosted, image = (
        np.asarray(Image.open(tmp_path / "demo" / name))
        for name in ("epi-uncorrected.png", "epi.png")
    )
    assert image[:3].mean() < 0.4 * ghosted[:3].mean()
    assert (tmp_path / "demo/maps/report.html").is_file()
    assert 0.06 < np.nanmedian(np.load(tmp_path / "demo/maps/T2map.npy")[40:88, 40:88]) < 0.12


def test_a_failed_write_keeps_the_old_file(tmp_path):
    target = tmp_path / "image.npy"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), staged(target) as stage:
        stage.write_text("half")
        raise KeyboardInterrupt
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(target, "old")]
