"""A client of the ``ismrmrd`` package gets the pixels that `recon` gives for the same file."""

import json
import subprocess
import sys
from io import BytesIO

import ismrmrd
import numpy as np
import pytest
from ismrmrd.serialization import ConfigFile, ConfigText, ProtocolDeserializer

from benchmarks.raw_files import coil_images, combined, error, lines_of, transform, write_mrd
from benchmarks.server import Client, ended, messages_of
from tests.server.scans import (
    EMBEDDED,
    SIDE,
    exchange,
    kspace,
    pixels,
    scan_file,
    series_file,
    served,
    tiny,
)
from unfoldr import reconstruct

AXIAL = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}


def shifting(frame, centre=range(14, 18)):
    return sorted({*range(frame % 4, SIDE, 4), *centre})


def step_by_step(address, messages):
    """Wait for an image after each last line. A server that holds it back never answers."""
    with Client(address) as client:
        images = []
        for message in messages:
            client.send(message)
            if isinstance(message, ismrmrd.Acquisition) and message.is_flag_set(8):
                images.append(next(client.replies))
        assert not client.finish()
    return images


def test_the_skyra_scan(address, data):
    path = data / "scanner-files" / "skyra_prospective_r3.h5"
    (image,), wanted = served(address, path, "grappa"), reconstruct(path, method="grappa")
    assert image.data.dtype == np.float32
    assert np.array_equal(image.data[0, 0], wanted.pixels)
    assert list(image.field_of_view) == pytest.approx([280, 210, 8])
    # Siemens' images run against the directions of their readouts.
    assert [*image.read_dir, *image.phase_dir] == pytest.approx([-1, 0, 0, 0, 1, 0], abs=1e-6)
    shown = map(float, image.meta["ImageRowDir"] + image.meta["ImageColumnDir"])
    assert list(shown) == pytest.approx([1, 0, 0, 0, -1, 0], abs=1e-6)
    assert (image.measurement_uid, image.patient_table_position[2]) == (349, -1760012)
    assert 0.2 < float(image.meta["WindowWidth"]) / wanted.pixels.max() <= 1


def test_each_slice_returns_before_the_next_is_sent(address, tmp_path):
    heights = [0, 8, 4]
    fields = [{"slice": at, "position": (1, 2, z), **AXIAL} for at, z in enumerate(heights)]
    path = scan_file(tmp_path / "a.h5", [(EMBEDDED, each) for each in fields])
    images = step_by_step(address, messages_of(path))
    assert np.array_equal(pixels(images)[np.argsort(heights)], reconstruct(path).pixels)
    assert [(i.slice, i.image_index, *i.position, i.meta["method"]) for i in images] == [
        (at, at + 1, 1, 2, z, "auto") for at, z in enumerate(heights)
    ]


@pytest.mark.parametrize(
    ("counter", "method"), [("repetition", "streaming"), ("phase", "view-sharing")]
)
def test_each_slice_of_a_real_time_series_has_a_state(address, tmp_path, counter, method):
    frames = [(shifting(t), {counter: t, "slice": at}) for t in range(3) for at in range(2)]
    path = scan_file(tmp_path / "a.h5", frames, counts={counter: 3})
    images = step_by_step(address, [ConfigFile(method), *messages_of(path)])
    wanted = reconstruct(path, method=method).pixels
    assert np.array_equal(pixels(images).reshape(wanted.shape), wanted)
    assert [(getattr(i, counter), i.slice) for i in images] == list(np.ndindex(3, 2))
    assert {image.meta["method"] for image in images} == {method}


def test_a_series_that_ends_before_its_masks_come_round_is_recons(address, tmp_path):
    path = scan_file(tmp_path / "a.h5", [(shifting(t), {"repetition": t}) for t in (0, 1)])
    assert np.array_equal(pixels(served(address, path)), reconstruct(path).pixels)


def test_a_full_first_frame_calibrates_the_next(address, tmp_path):
    frames = [kspace()] * 2
    path = series_file(
        tmp_path / "a.h5", frames, [None, range(1, SIDE, 4)].__getitem__, counts={"repetition": 3}
    )
    images = step_by_step(address, messages_of(path))
    assert error(pixels(images), combined(np.array(frames))) < 0.02
    assert error(reconstruct(path).pixels, combined(np.array(frames))) < 0.02


@pytest.mark.parametrize("counts", [{}, {"repetition": 4}])
def test_grappa_waits_for_the_time_average(address, tmp_path, counts):
    frames = [(range(t % 2, SIDE, 2), {"repetition": t}) for t in range(4)]
    path = scan_file(tmp_path / "a.h5", frames, counts=counts)
    images = served(address, path, "grappa.xml")
    assert np.array_equal(pixels(images), reconstruct(path, method="grappa").pixels)
    assert [image.repetition for image in images] == [0, 1, 2, 3]


def test_repetitions_with_one_mask_stay_apart(address, tmp_path):
    frames = [(EMBEDDED, {"repetition": t}) for t in range(2)]
    times = "<sequenceParameters><TR>9</TR><TI>100</TI><TI>200</TI></sequenceParameters>"
    path = scan_file(tmp_path / "a.h5", frames, counts={"repetition": 2}, extra=times)
    images = step_by_step(address, messages_of(path))
    # Inversion times are combined by sensitivities, of which the first image knows only its own.
    stored = reconstruct(path).pixels
    assert np.linalg.norm(pixels(images) - stored) < 0.005 * np.linalg.norm(stored)
    assert (images[1].meta["RepetitionTime"], images[1].meta.get("InversionTime")) == ("9", None)


def test_a_gated_cine_is_reconstructed_whole_when_its_slice_ends(address, tmp_path):
    frames = [ended(lines_of(kspace(t), shifting(t), phase=t)) for t in range(3)]
    lines = [line for part in (slice(5), slice(5, None)) for f in frames for line in f[part]]
    path = write_mrd(tmp_path / "a.h5", lines, (SIDE, SIDE, 1), counts={"phase": 4})
    with Client(address) as client:
        client.send(*messages_of(path))
        images = [next(client.replies) for _ in frames]
    assert np.array_equal(pixels(images), reconstruct(path).pixels)
    assert [image.phase for image in images] == [0, 1, 2]


def test_complex_echoes_and_repetitions_share_their_maps(address, tmp_path):
    counters = [{"repetition": t, "contrast": 2 * echo} for t, echo in np.ndindex(2, 2)]
    counts = {"repetition": 2, "contrast": 3}
    path = scan_file(tmp_path / "a.h5", [(None, each) for each in counters], counts=counts)
    images = served(address, path, "zero-filled", json.dumps({"parameters": {"complex": "True"}}))
    found, wanted = pixels(images), reconstruct(path, complex=True).pixels.reshape(4, SIDE, SIDE)
    assert [{"repetition": i.repetition, "contrast": i.contrast} for i in images] == counters
    assert error(found[2:] * found[2].conj(), wanted[2:] * wanted[2].conj()) < 1e-5
    # The first repetition has only its own echoes for its maps.
    assert error(found * found[0].conj(), wanted * wanted[0].conj()) < 2e-3


def test_the_uncertainty_is_a_second_series(address, tmp_path):
    path = scan_file(tmp_path / "a.h5", [(EMBEDDED, {})])
    images = exchange(address, ConfigText('{"uncertainty": true}'), *messages_of(path))
    wanted = reconstruct(path, uncertainty=True)
    assert np.array_equal(pixels(images), [wanted.pixels, wanted.uncertainty.pixels])
    assert [(i.image_series_index, i.image_index) for i in images] == [(0, 1), (1, 1)]


def test_a_slab_is_one_image(address, tmp_path):
    volume = transform(coil_images((4, 12, 16)), (-3, -2, -1))
    lines = [line for kz in range(4) for line in lines_of(volume[:, kz], kspace_encode_step_2=kz)]
    (image,) = served(address, path := write_mrd(tmp_path / "a.h5", lines, (16, 12, 4)))
    assert np.array_equal(image.data[0], reconstruct(path).pixels)
    assert list(image.field_of_view) == [32, 24, 8]


def test_a_pipe(address, tmp_path):
    header, *readouts = messages = tiny(tmp_path / "a.h5", 2)
    wire = header + b"".join(b"\xf0\x03" + each.to_bytes() for each in readouts[:-1])
    command = [sys.executable, "-m", "unfoldr", "serve", "--stdio", "--method", "zero-filled"]
    done = subprocess.run(command, input=wire, capture_output=True, timeout=300)
    image, text = ProtocolDeserializer(BytesIO(done.stdout)).deserialize()
    assert np.array_equal(image.data, exchange(address, *messages)[0].data)
    assert "broke off" in text
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 2)
