"""A new correction is one function in the list, and files and streams both get it."""

import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest

from benchmarks.raw_files import (
    Line,
    coil_images,
    combined,
    error,
    lines_of,
    protocol,
    transform,
    write_mrd,
    write_philips,
    write_twix,
)
from unfoldr.io.raw import assembly
from unfoldr.io.raw.corrections import CORRECTIONS, reconcile
from unfoldr.io.raw.lines import Lines, Role, Samples, having
from unfoldr.io.raw.readouts import Readouts
from unfoldr.io.raw.stream import ReadoutStream
from unfoldr.io.scans import open_scan

KSPACE = transform(coil_images((16, 16))).astype(np.complex64)


def undo_navigator_phase(readouts: Readouts) -> Readouts:
    """Take from each line the phase that its navigator has gained since the first."""
    navigators = readouts.of_role(Role.NAVIGATOR)
    if not len(navigators):
        return readouts
    (first,) = readouts.fetch(navigators[:1])

    def steadied(lines: Lines, samples: Samples) -> Samples:
        latest = np.searchsorted(navigators["address"], lines["address"]) - 1
        phases = [np.angle(np.vdot(first, each)) for each in readouts.fetch(navigators[latest])]
        return samples * np.exp(-1j * np.array(phases))[:, None, None]

    steady = readouts.mapped(steadied, having(readouts.lines, Role.ENCODED))
    return steady.noted(f"{len(navigators)} navigators have steadied the phase.")


def register(monkeypatch, correction):
    at = CORRECTIONS.index(reconcile)
    monkeypatch.setattr(assembly, "CORRECTIONS", (*CORRECTIONS[:at], correction, *CORRECTIONS[at:]))


def from_file(path):
    with open_scan(path) as scan:
        return scan.plane(0).samples, scan.header.notes


def from_stream(path):
    with h5py.File(path) as file:
        stream, records = ReadoutStream(file["dataset/xml"][0]), file["dataset/data"][()]
    parts = [p for head, _, at in records for p in stream.push(head, at.view("c8").reshape(4, -1))]
    with [*parts, *stream.close()][-1].open() as scan:
        return scan.plane(0).samples, scan.header.notes


@pytest.mark.parametrize("way", ["twix", "file", "stream"])
def test_a_correction_reads_the_navigators(monkeypatch, tmp_path, way):
    flags, lines = ["RTFEEDBACK" if way == "twix" else 23], []
    wide = transform(np.pad(coil_images((16, 16)), [(0, 0), (0, 0), (8, 8)]))
    for row, turn in enumerate(np.exp(1j * np.arange(16) ** 2)):
        lines += [Line(KSPACE[:, 8, 4:12] * turn, 0, flags), Line(wide[:, row] * turn, row)]
    if way == "twix":
        path = write_twix(tmp_path / "a.dat", (protocol(16, 16), lines))
    else:
        path = write_mrd(tmp_path / "a.h5", lines, (32, 16, 1), (16, 16, 1))
    register(monkeypatch, undo_navigator_phase)
    samples, notes = (from_stream if way == "stream" else from_file)(path)
    assert error(combined(samples), combined(KSPACE)) < 1e-5
    assert "16 navigators have steadied the phase." in notes


@pytest.mark.parametrize("read", [from_file, from_stream])
def test_a_correction_changes_lengths_flags_and_counters(monkeypatch, tmp_path, read):
    """As EPI's would: a matrix resamples each line, and a phase-correction line gives a phase."""
    ramp, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 16)))
    stored = (KSPACE @ ramp.T)[:, ::-1] * np.resize([1, 1j], 16)[:, None]
    lines = [Line(np.full((4, 6), 1j), 0, [24]), *lines_of(stored)]

    def resample(readouts):
        (phase,) = readouts.fetch(readouts.of_role(Role.PHASE_CORRECTION))

        def change(lines, samples):
            return (samples / phase[0, 0] ** (lines["ky"] % 2)[:, None, None] @ ramp)[..., ::-1]

        result = readouts.mapped(change, image := having(readouts.lines, Role.IMAGE))
        for name, value in {"samples": 16, "centre": 8, "reversed": True}.items():
            result.lines[name][image] = value
        result.lines["ky"] = 15 - result.lines["ky"]
        return result

    register(monkeypatch, resample)
    samples, _ = read(write_mrd(tmp_path / "a.h5", lines, (16, 16, 1)))
    assert error(samples, KSPACE) < 1e-5


def test_a_readout_finer_than_the_image_keeps_its_view(tmp_path):
    wide = transform(np.pad(coil_images((16, 16)), [(0, 0), (0, 0), (8, 8)]))
    finer = np.pad(wide, [(0, 0), (0, 0), (16, 16)], constant_values=1e-9)
    views = {"fov": (64, 32, 2), "recon_fov": (32, 32, 2)}
    path = write_mrd(tmp_path / "a.h5", lines_of(finer), (64, 16, 1), (16, 16, 1), **views)
    with open_scan(path) as scan:
        found = scan.cropped(combined(scan.plane(0).samples))
    assert error(found / found.max(), combined(KSPACE) / combined(KSPACE).max()) < 1e-4


def test_raw_files_are_read_with_numpy_alone(tmp_path):
    lines = lines_of(KSPACE)
    centred = [replace(line, ky=line.ky - 8) for line in lines]
    paths = [
        write_twix(tmp_path / "a.dat", (protocol(8, 16), lines)),
        write_mrd(tmp_path / "a.h5", lines, (16, 16, 1)),
        write_philips(tmp_path / "a.list", centred, {}),
    ]
    program = """import sys, unfoldr.io.raw.stream, unfoldr.io.raw.shots
from unfoldr.io.scans import open_scan
for path in sys.argv[1:]:
    with open_scan(path) as scan: scan.plane(0)
print(*{"torch", "scipy", "matplotlib", "ismrmrd", "pypulseq"} & set(sys.modules), end="")"""
    assert subprocess.check_output([sys.executable, "-c", program, *paths]) == b""


@pytest.mark.parametrize(("encoded", "shown"), [(30, 15), (21, 14), (27, 9), (32, 16)])
def test_removing_oversampling_keeps_the_phase(tmp_path, encoded, shown):
    images, first = coil_images((16, encoded)), encoded // 2 - shown // 2
    path = write_mrd(
        tmp_path / "a.h5", lines_of(transform(images)), (encoded, 16, 1), (shown, 16, 1)
    )
    assert error(from_file(path)[0], transform(images[..., first : first + shown])) < 1e-5
