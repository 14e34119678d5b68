"""The reader of messages against the ``ismrmrd`` package's writer, and the bytes of other peers."""

import struct
from io import BytesIO

import ismrmrd
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ismrmrd.serialization import ConfigFile, ConfigText, ProtocolSerializer

from benchmarks.server import Client
from tests.server.scans import tiny
from unfoldr.errors import UnfoldrError
from unfoldr.server.configuration import Configuration
from unfoldr.server.messages import LARGEST_MESSAGE, MessageId, TextMessage, read_messages

SIZES = st.integers(0, 5)
WORDS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20)


@st.composite
def readouts(draw):
    coils, length, dimensions = draw(SIZES), draw(SIZES), draw(SIZES)
    rng = np.random.default_rng(draw(SIZES))
    samples = (rng.normal(size=(coils, length, 2)) @ [1, 1j]).astype(np.complex64)
    trajectory = rng.normal(size=(length, dimensions)).astype(np.float32)
    return ismrmrd.Acquisition.from_array(
        samples, trajectory, flags=draw(st.integers(0, 2**52 - 1))
    )


MESSAGES = st.lists(
    readouts()
    | st.builds(lambda *shape: ismrmrd.Waveform.from_array(np.ones(shape, "u4")), SIZES, SIZES)
    | WORDS
    | WORDS.map(ConfigFile)
    | WORDS.map(ConfigText),
    max_size=5,
)


def wire(messages):
    with ProtocolSerializer(stream := BytesIO()) as serializer:
        for message in messages:
            serializer.serialize(message)
    return stream.getvalue()


def parse(content):
    stream = BytesIO(content)

    def read(size):
        assert size <= LARGEST_MESSAGE
        return stream.read(size)

    return list(read_messages(read))


@given(MESSAGES)
def test_messages_are_read_as_they_were_written(messages):
    for sent, found in zip(messages, parse(wire(messages)), strict=True):
        if isinstance(sent, str):
            number = {ConfigFile: 1, ConfigText: 2, str: 5}[type(sent)]
            assert (found.id, found.content.decode()) == (number, sent)
        elif isinstance(sent, ismrmrd.Waveform):
            assert found is None
        else:
            assert found.head.tobytes() == bytes(sent.getHead())
            assert np.array_equal(found.samples, sent.data)
            assert np.array_equal(found.trajectory, sent.traj)


@given(MESSAGES, st.floats(0, 0.999))
def test_a_stream_that_is_cut_anywhere_broke_off(messages, share):
    content = wire(messages)
    with pytest.raises(UnfoldrError, match="broke off"):
        parse(content[: int(share * len(content))])


@settings(max_examples=60)
@given(MESSAGES, st.dictionaries(st.integers(0, 200), st.sampled_from([0, 1, 3, 4, 240, 255])))
def test_damage_gives_messages_or_an_error_and_no_large_request(messages, damage):
    content = bytearray(wire(messages))
    for at, value in damage.items():
        content[at % len(content)] = value
    try:
        parse(content)
    except UnfoldrError as error:
        assert error.cause and error.remedy


@pytest.mark.parametrize(
    "start",
    [
        struct.pack("<HI", 3, 2**24 + 1),
        struct.pack("<H", 1008)
        + bytes(ismrmrd.AcquisitionHeader(number_of_samples=65535, active_channels=65535)),
        struct.pack("<H", 1026)
        + bytes(ismrmrd.WaveformHeader(number_of_samples=65535, channels=65535)),
    ],
    ids=["text", "readout", "waveform"],
)
def test_an_oversized_message_is_refused_before_it_is_read(start):
    with pytest.raises(UnfoldrError, match="the limit is"):
        parse(start)


def test_the_bytes_of_gadgetron_and_fire(address, tmp_path):
    """Their sizes, by offset: texts may end in a null byte, and a name in anything after one."""
    header, *lines = tiny(tmp_path / "a.h5")
    with Client(address) as client, client.socket.makefile("rb") as replies:
        client.send(struct.pack("<H1024s", 1, b"sense.xml\0\xff"))
        client.send(struct.pack("<HI", 3, len(header) - 5) + header[6:] + b"\0")
        client.send(struct.pack("<H28xHH8x", 1026, 3, 2) + bytes(4 * 3 * 2))
        for line in lines:
            client.send(struct.pack("<H340s", 1008, bytes(line.getHead())) + line.data.tobytes())
        client.send(struct.pack("<H", 4))
        reply = replies.read()
    assert struct.unpack_from("<HHH12x3H12xH", reply) == (1022, 1, 5, 64, 8, 1, 1)
    stated, length = struct.unpack_from("<IQ", reply, 2 + 194)
    attributes = 2 + 198 + 8
    assert stated == length
    assert b"<value>sense</value>" in reply[attributes : attributes + length]
    assert reply[attributes + length + 4 * 64 * 8 :] == struct.pack("<H", 4)


@pytest.mark.parametrize(
    ("number", "text", "wanted"),
    [
        (1, "L1_Wavelet.xml", Configuration("l1-wavelet")),
        (1, "../runs/grappa", Configuration(unknown="../runs/grappa")),
        (2, '{"method": "sense", "complex": true, "model": "x"}', Configuration("sense", True)),
        (5, '{"parameters": {"config": "raki", "customconfig": ""}}', Configuration("raki")),
        (5, "grappa", Configuration()),
        (5, "{" + "[" * 9, Configuration()),
    ],
)
def test_a_configuration_only_picks_known_names(number, text, wanted):
    assert Configuration().after(TextMessage(MessageId(number), text.encode())) == wanted
