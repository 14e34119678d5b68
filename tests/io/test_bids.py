"""BIDS's magnitude and phase pair."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pytest

from tests.io.test_viewers import scan as placed_scan
from unfoldr.io.images.bids import part_names


def test_the_pair_holds_the_complex_picture(run, refused, tmp_path):
    command = ("recon", placed_scan(tmp_path, echoes=2), "--method", "zero-filled", "-o")
    run(*command, tmp_path / "whole.nii", "--complex")
    run(*command, tmp_path / "out" / "sub-1_MEGRE.nii.gz", "--complex", "--mag-phase")
    names = sorted((tmp_path / "out").iterdir())
    assert [name.name for name in names] == [
        f"sub-1_part-{part}_MEGRE.{suffix}"
        for part in ("mag", "phase")
        for suffix in ("json", "nii.gz")
    ]
    whole, magnitude, phase = map(nibabel.load, (tmp_path / "whole.nii", *names[1::2]))
    joined = magnitude.get_fdata() * np.exp(1j * phase.get_fdata())
    assert np.allclose(joined, whole.dataobj, atol=1e-6)
    assert np.array_equal(phase.affine, whole.affine)
    assert [json.loads(name.read_text()).get("Units") for name in names[::2]] == [None, "rad"]
    names[2].write_text("mine")
    assert "exists" in refused(*command, tmp_path / "out" / "sub-1_MEGRE.nii.gz", "--mag-phase")
    assert "NIfTI" in refused(*command, tmp_path / "a.npy", "--mag-phase")


@pytest.mark.parametrize(
    ("name", "phase"),
    [
        ("my_scan.nii", "my_scan_part-phase.nii"),
        ("sub-1_part-mag_T1w.nii", "sub-1_part-phase_T1w.nii"),
        ("sub-1_echo-2_desc-a_T1w.nii", "sub-1_echo-2_part-phase_desc-a_T1w.nii"),
    ],
)
def test_the_part_takes_its_place_among_the_entities(name, phase):
    assert part_names(Path(name))[1] == Path(phase)
