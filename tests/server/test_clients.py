"""Clients that are many, slow, broken or at once, against servers that the tests start."""

import gc
import logging
import os
import socket
import struct
import threading
import time
import tracemalloc
from contextlib import ExitStack
from io import BytesIO

import ismrmrd
import numpy as np
import pytest
from ismrmrd.serialization import ConfigText

import unfoldr
from benchmarks.raw_files import coil_images, error, lines_of, write_mrd
from benchmarks.server import Client, messages_of
from tests.server.scans import SIDE, exchange, kspace, pixels, scan_file, served, tiny
from unfoldr.mri.data.kspace import zero_filled
from unfoldr.options.scans import ServeOptions
from unfoldr.server.connection import Connection

PICTURES = [np.linalg.norm(coil_images((8, 64), seed=at), axis=0) for at in range(6)]


@pytest.fixture
def start():
    with ExitStack() as servers:

        def call(method="zero-filled", **limits):
            server = unfoldr.serve(0, method=method, device="cpu", background=True, **limits)
            return servers.enter_context(server)

        yield call


def gated():
    """A method that waits for its gate, which is open only for the server's warm-up."""
    gate = threading.Event()

    def slow(plane):
        assert plane.coils == 8 or gate.wait(120)
        return zero_filled(plane)

    return gate, slow


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_200_connections_of_which_a_fifth_are_broken(start, tmp_path, caplog):
    caplog.set_level(logging.CRITICAL, "unfoldr.server")  # Its records would pass for a leak.
    address, messages = start().address, tiny(tmp_path / "a.h5")
    threads, used = threading.active_count(), []
    endings = {
        "broke off": b"\xf0\x03" + bytes(99),
        "unknown id 9": b"\x09\x00",
        "4,294,967,295 bytes": struct.pack("<HI", 5, 2**32 - 1),
        "": None,
    }
    with ExitStack() as tracing:
        for at in range(200):
            if at % 5:
                assert error(pixels(exchange(address, *messages)), PICTURES[0]) < 1e-5
            else:
                cause, ending = list(endings.items())[at // 5 % len(endings)]
                with Client(address) as client:
                    client.send(*messages[:6], ending or b"")
                    if ending:
                        client.socket.shutdown(socket.SHUT_WR)
                        (text,) = client.replies
                        assert text.startswith("ERROR ") and cause in text
                    else:  # It vanishes, with a reset.
                        linger = struct.pack("ii", 1, 0)
                        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            if at == 139:
                tracemalloc.start()
                tracing.callback(tracemalloc.stop)
            if at in (159, 199):
                eventually(lambda: threading.active_count() <= threads)
                gc.collect()
                used.append((tracemalloc.get_traced_memory()[0], len(os.listdir("/dev/fd"))))  # noqa: PTH208
    (before, files_before), (after, files_after) = used
    assert after - before < 8 * 10_000  # Each of the 8 broken ones had sent as many bytes.
    assert files_after <= files_before


def test_two_clients_at_once_do_not_mix(address, tmp_path):
    def series(name, step):
        frames = [(range(t * step % 4, SIDE, 4), {"repetition": t}) for t in range(3)]
        return scan_file(tmp_path / name, frames, counts={"repetition": 3})

    paths = series("a.h5", 1), series("b.h5", 3)
    with Client(address) as first, Client(address) as second:
        for pair in zip(
            *([ConfigText("view-sharing"), *messages_of(p)] for p in paths), strict=True
        ):
            first.send(pair[0])
            second.send(pair[1])
        found = pixels(first.finish()), pixels(second.finish())
    for path, own in zip(paths, found, strict=True):
        assert np.array_equal(own, unfoldr.reconstruct(path, method="view-sharing").pixels)


def test_a_slow_method_does_not_stall_the_sender(start, tmp_path):
    gate, slow = gated()
    waveform = ismrmrd.Waveform.from_array(np.zeros((16, 2**15), np.uint32))
    with Client(start(slow).address) as client:
        client.send(*tiny(tmp_path / "a.h5", 3), *[waveform] * 24)  # Far more than TCP buffers.
        gate.set()
        assert error(pixels(client.finish()), np.array(PICTURES[:3])) < 1e-5


def test_a_backlog_beyond_the_memory_is_not_lost(start, tmp_path):
    address = start(memory=2 * 60_000 / 2**30).address  # Room for two slices.
    assert error(pixels(exchange(address, *tiny(tmp_path / "a.h5", 6))), np.array(PICTURES)) < 1e-5


def test_the_memory_is_limited(start, tmp_path):
    address = start(memory=2 * 60_000 / 2**30).address
    (text,) = served(address, scan_file(tmp_path / "a.h5", [(None, {})]))
    assert "incomplete images take more than the limit of 60,000 bytes" in text
    frames = [(range(t % 4, SIDE, 4), {"repetition": t}) for t in range(8)]
    (text,) = served(address, scan_file(tmp_path / "b.h5", frames), "l1-l1")
    assert "series take more than the limit of 60,000 bytes" in text


def test_a_client_that_stalls_is_told_so(start):
    with Client(start(idle=0.1).address) as client:
        (text,) = client.replies
    assert "No whole message came for 0.1 s" in text


def test_a_client_that_reads_slowly_still_gets_the_closing_message():
    received, full = bytearray(), iter([True, False] * 2)

    def send(content):
        if next(full):
            raise TimeoutError
        received.append(content[0])
        return 1

    connection = Connection("slow", BytesIO(b"\4\0").readinto, send, None, ServeOptions())
    connection.close(connection.answer())
    assert received == b"\4\0"


def test_clients_beyond_the_limit_are_told_so(start, tmp_path):
    address, messages = start(connections=1).address, tiny(tmp_path / "a.h5")
    with Client(address) as first:
        assert "limit of 1 connections" in exchange(address, *messages)[0]
        first.finish()
        assert pixels(exchange(address, *messages)).any()


def test_closing_tells_the_clients(start, tmp_path):
    server = start()
    with Client(server.address) as client:
        client.send(*tiny(tmp_path / "a.h5"))
        next(client.replies)
        server.close()
        assert "stopping" in next(client.replies)


def test_mistakes_are_named(address, tmp_path):
    header, readout, *_ = tiny(tmp_path / "a.h5")
    compressed = ismrmrd.Acquisition(readout.getHead())
    compressed.set_flag(54)
    spoilt = write_mrd(tmp_path / "b.h5", lines_of(np.nan * kspace(), slice=3), (SIDE, SIDE, 1))
    uncalibrated = scan_file(tmp_path / "c.h5", [(range(0, SIDE, 2), {})])
    cases = {
        "before the header": [readout],
        "second header": [header, header],
        "header is damaged": [struct.pack("<HI", 3, 5) + b"Dummy"],
        "XML entities": [struct.pack("<HI", 3, 8) + b"<!ENTITY"],
        "compressed": [header, compressed],
        "sent an image": [ismrmrd.Image.from_array(np.ones((2, 2), np.float32))],
        "not valid JSON": [ConfigText("{method: grappa}")],
        "Slice 3: K-space holds NaN": messages_of(spoilt),
        "no calibration region": messages_of(uncalibrated),
    }
    for cause, messages in cases.items():
        (text,) = exchange(address, *messages)
        assert cause in text


def test_a_query_or_a_noise_scan_is_merely_closed(address, tmp_path):
    assert not exchange(address, ConfigText("<gadgetronStreamConfiguration/>"))
    assert not served(
        address, write_mrd(tmp_path / "a.h5", lines_of(kspace(), None, [19]), (8,) * 3)
    )


def test_no_patient_or_raw_text_is_logged_and_no_file_named(start, tmp_path, caplog, monkeypatch):
    def failing(plane):
        return zero_filled(plane) if plane.coils == 8 else int("Doe" + "^Jane")

    caplog.set_level(logging.INFO, "unfoldr.server")
    monkeypatch.chdir(tmp_path)
    patient = "<subjectInformation><patientName>Doe^Jane</patientName></subjectInformation>"
    path = scan_file(tmp_path / "a.h5", [(None, {})], extra=patient)
    (image,) = served(start().address, path, "a.h5\n\x1b[2J%s")
    (text,) = served(start(failing).address, path)
    assert image.meta["method"] == "zero-filled"
    assert r"There is no method 'a.h5\n\x1b[2J%s'" in caplog.text
    assert "ValueError" in text
    assert "Doe^Jane" not in caplog.text + image.attribute_string + text
    assert list(tmp_path.iterdir()) == [path]


def test_the_command_refuses_what_it_cannot_do(address, refused):
    assert address[0] == "127.0.0.1"
    assert "Cannot listen" in refused("serve", "--port", address[1], "--method", "grappa")
    assert "no method" in refused("serve", "--port", 0, "--method", "best")
    assert "--idle" in refused("serve", "--port", 0, "--idle", 0)
