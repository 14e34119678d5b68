"""Readouts in any order that `recon` takes give its images, and a failure costs only its own."""

from itertools import chain

import numpy as np
import pytest

from benchmarks.raw_files import error, lines_of, write_mrd
from benchmarks.server import ended
from tests.server.scans import EMBEDDED, SIDE, kspace, pixels, served
from unfoldr import reconstruct

EVEN, CENTRE = range(0, SIDE, 2), range(10, 22)


def inner(counter, rows, segment=1, end=list):
    """Three images, that take turns after each `segment` of lines."""
    images = [end(lines_of((1 + at) * kspace(), rows, **{counter: at})) for at in range(3)]
    starts = range(0, len(rows), segment)
    return [line for at in starts for image in images for line in image[at : at + segment]]


def reference_last(frames, rows=CENTRE):
    images = (ended(lines_of((1 + at) * kspace(), EVEN, repetition=at)) for at in range(frames))
    return [*chain(*images), *lines_of(kspace(), rows, [20])]


SHOTS = [row for first in range(4) for row in range(first, SIDE, 4)]
CASES = {
    "echoes": (inner("contrast", range(SIDE)), {}),
    "flagged echoes": (inner("contrast", EMBEDDED, end=ended), {}),
    "one echo after another": (
        inner("contrast", range(SIDE), SIDE, ended),
        {"extra": "<sequenceParameters><TE>2</TE><TE>4</TE><TE>6</TE></sequenceParameters>"},
    ),
    "sets": (inner("set", range(SIDE)), {}),
    "repetitions": (inner("repetition", range(SIDE)), {}),
    "segments": (inner("repetition", EMBEDDED, 8), {"counts": {"repetition": 3}}),
    "shots": (inner("repetition", SHOTS, 8), {"counts": {"repetition": 3}}),
    "reference": (reference_last(1), {"counts": {"repetition": 1}}),
    "one reference for all": (reference_last(3), {}),
    "embedded reference": (
        reference_last(1, CENTRE[1::2]),
        {"parallel": "<calibrationMode>embedded</calibrationMode>", "counts": {"repetition": 1}},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_image_comes_once_as_recon_gives_it(address, tmp_path, case):
    lines, header = CASES[case]
    path = write_mrd(tmp_path / "a.h5", lines, (SIDE, SIDE, 1), **header)
    images, wanted = served(address, path, "grappa"), reconstruct(path, method="grappa").pixels
    assert pixels(images).shape == wanted.shape
    assert error(pixels(images), wanted) < 1e-5
    assert not any("replaces" in image.attribute_string for image in images)


def test_an_empty_slice_of_a_real_time_series_stays_empty(address, tmp_path):
    lines = [
        line
        for frame, at in np.ndindex(4, 2)
        for line in ended(
            lines_of(at * kspace(), range(frame % 2, SIDE, 2), repetition=frame, slice=at)
        )
    ]
    path = write_mrd(tmp_path / "a.h5", lines, (SIDE, SIDE, 1))
    images = sorted(served(address, path), key=lambda image: (image.repetition, image.slice))
    wanted = reconstruct(path).pixels
    assert not wanted[:, 0].any()
    assert error(pixels(images).reshape(wanted.shape), wanted) < 1e-2


def test_a_slice_that_fails_or_is_empty_ends_no_other(address, tmp_path):
    lines = [
        line
        for at, gain in enumerate([np.nan, 0, 1])
        for line in ended(lines_of(gain * kspace(), EMBEDDED, slice=at))
    ]
    text, empty, sound = served(
        address, write_mrd(tmp_path / "a.h5", lines, (SIDE, SIDE, 1)), "grappa"
    )
    assert text.startswith("ERROR Slice 0: K-space holds NaN")
    assert (empty.slice, empty.data.any(), sound.slice, sound.data.any()) == (1, False, 2, True)
