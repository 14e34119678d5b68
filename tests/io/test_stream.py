"""Readouts that are pushed one at a time give what their file gives, and give it early."""

import io
from dataclasses import replace

import h5py
import ismrmrd
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ismrmrd.hdf5 import acquisition_header_dtype
from ismrmrd.serialization import ProtocolDeserializer, ProtocolSerializer

from benchmarks.raw_files import coil_images, error, lines_of, transform, write_mrd
from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.stream import ReadoutStream
from unfoldr.io.scans import open_scan

KSPACE = transform(np.pad(coil_images((16, 8)), ((0, 0), (0, 0), (4, 4))))
NOISE = np.random.default_rng(0).normal(size=(4, 2, 64, 2)) @ [1, 1j]
SIZES = (16, 16, 1), (8, 16, 1)


def contents(path):
    with h5py.File(path) as file:
        xml, records = file["dataset/xml"][0], file["dataset/data"][()]
    return xml, [
        (head, values.view("c8").reshape(head["active_channels"], -1))
        for head, _, values in records
    ]


def streamed(path):
    """Each part, with the number of readouts that had been pushed when it came."""
    xml, readouts = contents(path)
    stream = ReadoutStream(xml)
    early = [(at, part) for at, each in enumerate(readouts, 1) for part in stream.push(*each)]
    return early + [(None, part) for part in stream.close()]


def check_against_file(path, parts):
    with open_scan(path) as whole:
        wanted = {tuple(whole.position(at).items()): whole[at] for at in range(len(whole))}
    found = {}
    for _, part in parts:
        with part.open() as scan:
            assert (scan.shape, scan.crop) == (whole.shape, whole.crop)
            for at, kspace in enumerate(scan):
                position = part.place._asdict() | scan.position(at)
                found[tuple((name, position[name]) for name in whole.axes)] = kspace
    assert found.keys() == wanted.keys()
    for key, kspace in found.items():
        assert kspace.sampling.extent == wanted[key].sampling.extent
        for name in ("samples", "mask", "reference", "noise"):
            ours, theirs = getattr(kspace, name), getattr(wanted[key], name)
            assert ours is theirs is None or torch.equal(ours, theirs), (key, name)


def ended(lines):
    return [*lines[:-1], replace(lines[-1], flags=(*lines[-1].flags, 8))]


@settings(max_examples=15)
@given(
    counts=st.fixed_dictionaries(
        dict.fromkeys(("repetition", "slice", "average", "contrast"), st.integers(1, 2))
    ),
    mode=st.sampled_from(["full", "embedded", "separate"]),
)
def test_each_slice_comes_with_its_last_line_and_equals_the_files(tmp_path_factory, counts, mode):
    lines, lasts = lines_of(NOISE, None, [19]), []
    for repetition, place in np.ndindex(counts["repetition"], counts["slice"]):
        where = {"repetition": repetition, "slice": place}
        if mode != "full" and not repetition:
            lines += lines_of((2 + place) * KSPACE, range(4, 12), [20], **where)
        for average, contrast in np.ndindex(counts["average"], counts["contrast"]):
            kspace = KSPACE * (1 + len(lines) / 99) * np.exp(0.4j * average)
            rows = range(0, 16, 1 if mode == "full" else 2)
            image = lines_of(kspace, rows, average=average, contrast=contrast, **where)
            lines += image if mode == "full" else ended(image)
        lasts.append(len(lines))
    path = tmp_path_factory.mktemp("stream") / "a.h5"
    write_mrd(
        path, lines, *SIZES, counts=counts, parallel=f"<calibrationMode>{mode}</calibrationMode>"
    )
    parts = streamed(path)
    assert [at for at, _ in parts] == lasts
    check_against_file(path, parts)


def test_an_unflagged_frame_comes_when_the_next_one_starts(tmp_path):
    lines = [
        line for at in range(3) for line in lines_of(KSPACE, range(at % 2, 16, 2), repetition=at)
    ]
    parts = streamed(path := write_mrd(tmp_path / "a.h5", lines, *SIZES))
    assert [at for at, _ in parts] == [9, 17, None]
    check_against_file(path, parts)


def test_a_slice_waits_for_a_reference_that_comes_last(tmp_path):
    lines = ended(lines_of(KSPACE, range(0, 16, 2))) + lines_of(KSPACE, range(4, 12), [20])
    path = write_mrd(
        tmp_path / "a.h5", lines, *SIZES, parallel="<calibrationMode>separate</calibrationMode>"
    )
    check_against_file(path, streamed(path))


def test_an_undeclared_average_brings_its_slice_again(tmp_path):
    path = write_mrd(tmp_path / "a.h5", lines_of(KSPACE) + lines_of(3 * KSPACE, average=1), *SIZES)
    parts = streamed(path)
    assert [(at, part.again) for at, part in parts] == [(16, False), (None, True)]
    check_against_file(path, parts[1:])


def test_a_slab_comes_with_its_last_partition(tmp_path):
    lines = [
        line
        for kz in range(4)
        for line in ended(
            lines_of(KSPACE * (1 + (kz == 2)), range(0, 16, 2), kspace_encode_step_2=kz)
        )
    ]
    parts = streamed(path := write_mrd(tmp_path / "a.h5", lines, (16, 16, 4)))
    assert [at for at, _ in parts] == [32]
    check_against_file(path, parts)


@pytest.mark.parametrize(
    "name",
    [
        "scanner-files/skyra_prospective_r3.h5",
        "failing/last_frame_incomplete.h5",
        "failing/centre_in_user_counters.h5",
        "failing/readout_longer_than_header.h5",
        "failing/images_in_user_counter.h5",
    ],
)
def test_real_and_misleading_files(data, name):
    latest = {part.place: (at, part) for at, part in streamed(data / name)}
    check_against_file(data / name, latest.values())


def test_readouts_from_the_ismrmrd_packages_messages(tmp_path):
    xml, readouts = contents(write_mrd(tmp_path / "a.h5", lines_of(KSPACE), (16, 16, 1)))
    with ProtocolSerializer(wire := io.BytesIO()) as serializer:
        for head, samples in readouts:
            serializer.serialize(ismrmrd.Acquisition(head.tobytes(), samples.copy()))
    stream, parts = ReadoutStream(xml.decode() + "\0"), []
    for message in ProtocolDeserializer(io.BytesIO(wire.getvalue())).deserialize():
        (head,) = np.frombuffer(message.getHead(), acquisition_header_dtype)
        parts += stream.push(head, message.data)
    with parts[0].open() as scan:
        assert error(scan[0].samples.numpy(), KSPACE) < 1e-6


def test_memory_is_bounded_and_bad_input_is_named(tmp_path):
    lines = [line for at in range(30) for line in lines_of(KSPACE, repetition=at)]
    xml, readouts = contents(write_mrd(tmp_path / "a.h5", lines, *SIZES))
    stream = ReadoutStream(xml, most_bytes=100_000)  # Room for four frames.
    assert sum(len(stream.push(*each)) for each in readouts) == 30
    with pytest.raises(UnfoldrError, match="long after it was complete"):
        stream.push(*readouts[0])
    with pytest.raises(UnfoldrError, match="its header claims"):
        stream.push(readouts[0][0], np.ones((4, 3)))
    stream = ReadoutStream(xml, most_bytes=10_000)
    with pytest.raises(UnfoldrError, match="limit of 10,000 bytes"):
        [stream.push(*each) for each in readouts]
    with pytest.raises(UnfoldrError, match="damaged"):
        ReadoutStream("<ismrmrdHeader>")
