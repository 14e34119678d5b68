"""Interleaved frames are sent when they can be unfolded, in constant memory."""

import gc
import weakref
from unittest.mock import Mock

import numpy as np
import pytest
from ismrmrd.serialization import ConfigFile

from benchmarks.raw_files import combined, error
from benchmarks.server import Client, messages_of
from tests.server.scans import SIDE, kspace, pixels, series_file, served
from tests.simulated import activated, beating
from unfoldr import reconstruct
from unfoldr.io.raw import stream
from unfoldr.mri import conditioning
from unfoldr.server import imager


def comb(rate, centre):
    return lambda at: sorted({*range(at % rate, SIDE, rate), *centre})


@pytest.mark.parametrize(
    ("rate", "centre", "counts"), [(2, (), {}), (3, range(14, 18), {"repetition": 99})]
)
def test_a_small_activation_keeps_its_size_while_the_scan_goes_on(
    address, tmp_path, rate, centre, counts
):
    films = []
    for size in (0, 0.02):
        samples, kept = activated(size, 4, frames=18)
        path = series_file(tmp_path / f"{size}.h5", samples, comb(rate, centre), counts=counts)
        with Client(address) as client:
            client.send(*messages_of(path))
            images = [next(client.replies) for _ in samples]
        films.append(pixels(images))
    assert 0.9 < kept(*films[::-1]) < 1.05
    assert {image.meta["model"] for image in images} == {"none"}
    truth, stored = combined(samples), reconstruct(path).pixels
    assert max(map(error, films[1], truth)) < 1.3 * max(map(error, stored, truth))


def test_a_series_that_starts_to_move_goes_to_the_network(address, tmp_path):
    frames = beating(12, 4, (SIDE, SIDE)).numpy()[[0] * 6 + [3, 9, 3]]
    images = served(address, series_file(tmp_path / "a.h5", frames, comb(4, range(14, 18))))
    assert [image.meta["model"].split()[0] for image in images] == ["none"] * 7 + ["streaming"] * 2


def test_no_frame_outlives_its_use_though_no_garbage_is_collected(address, tmp_path, monkeypatch):
    def watched(parts):
        samples.append(weakref.ref(parts[-1].readouts[-1][1]))
        alive.append(sum(each() is not None for each in samples))
        return stream.open_frames(parts)

    samples, alive = [], []
    monkeypatch.setattr(imager, "open_frames", watched)
    monkeypatch.setattr(stream, "_KEPT_FRAMES", 2)
    path = series_file(tmp_path / "a.h5", [kspace()] * 12, lambda _: None)
    header, *readouts = messages_of(path)
    gc.disable()
    try:
        with Client(address) as client:
            client.send(ConfigFile("auto"), header)
            for start in range(0, len(readouts), SIDE):
                client.send(*readouts[start : start + SIDE])
                assert np.any(next(client.replies).data)
            client.finish()
        assert max(alive) <= 3
        assert not any(each() is not None for each in samples[:-2])
    finally:
        gc.enable()


@pytest.mark.parametrize(("declared", "calibrations"), [(99, 8), (7, 12)])
def test_steady_repetitions_become_a_run(address, tmp_path, monkeypatch, declared, calibrations):
    counted = Mock(wraps=conditioning.estimate_noise)
    monkeypatch.setattr(conditioning, "estimate_noise", counted)
    samples, _ = activated(0, 4, frames=12)
    rows, counts = comb(2, range(4, 28))(0), {"repetition": declared}
    path = series_file(tmp_path / "a.h5", samples, lambda _: rows, counts=counts)
    found = pixels(served(address, path))
    assert counted.call_count == calibrations
    truth, stored = combined(samples), reconstruct(path).pixels
    assert max(map(error, found, truth)) < 1.2 * max(map(error, stored, truth))


def test_a_run_ends_when_its_frames_move(address, tmp_path):
    frames, rows = beating(12, 4, (SIDE, SIDE)).numpy()[[0] * 9 + [4]], comb(2, range(4, 28))(0)
    path = series_file(tmp_path / "a.h5", frames, lambda _: rows, counts={"repetition": 99})
    alone = reconstruct(series_file(tmp_path / "b.h5", frames[-1:], lambda _: rows)).pixels
    assert error(pixels(served(address, path))[-1], alone) < 1e-4
