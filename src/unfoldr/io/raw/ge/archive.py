"""GE's ScanArchive: HDF5 with the raw header, a block of control packets and a block of frames.

A block's segments hold elements that each start with their length, and then zeros. Each packet that
names a view belongs to the next frame.
"""

import base64
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError, room_for
from unfoldr.io.hdf5 import open_hdf5
from unfoldr.io.raw.ge.header import MOST_BYTES, RawHeader
from unfoldr.io.raw.ge.views import ge_scan, new_lines
from unfoldr.io.raw.lines import MAX_LINES, Lines, Samples, numbered, unsupported
from unfoldr.io.reading import Choices, cut_off, damaged, parsing
from unfoldr.mri.data.scan import Scan

_PACKET = np.dtype(
    {
        "names": ["opcode", "control", "slice", "echo", "operation", "view"],
        "formats": ["u1", "u1", ">u2", "u1", "u1", ">u2"],
        "offsets": [8, 9, 15, 17, 18, 19],
        "itemsize": 44,
    }
)
_END_OF_PASS, _VIEW, _ECHO_TRAIN = 0, 1, 6  # Opcodes.
_PASS_DONE, _SCAN_DONE = 4, 8
# How each operation weighs the view's sum so far, and the new frame.
_OPERATIONS = (0, 1), (1, 1), (-1, 1), (1, -1)
_FRAME_HEADER = 48
_PIECE = 2**22
_LONGEST_ELEMENT = 2**25
_LONGEST_SEGMENT = 2**32
_BYTES_IN_MEMORY = 2**27
_ADLER = 65521


def read_archive(path: Path, choices: Choices, resources: ExitStack) -> Scan | None:
    file = open_hdf5(path, resources)
    with parsing():
        if "DownloadData.xml" not in file or "Acquisition" not in file:
            return None
    header = _header(file)
    packets = _packets(file)
    named = packets["opcode"] == _VIEW
    ends = (packets["opcode"] == _END_OF_PASS) & (packets["control"] & _PASS_DONE > 0)
    views, passes = packets[named], np.cumsum(ends)[named]
    store = resources.enter_context(SpooledTemporaryFile(_BYTES_IN_MEMORY))  # noqa: SIM115
    if (frames := _unpack(file, header, store, len(views))) != len(views):
        raise damaged(
            f"its control packets name {len(views):,} frames, and it holds "
            f"{'more' if frames > len(views) else f'{frames:,}'}"
        )
    if (views["operation"] >= len(_OPERATIONS)).any():
        raise damaged("a control packet has an unknown operation")

    # Frames beyond the header's counts serve the sequence itself, as navigators do.
    slots = header.slots * max(header["zip"], 1)
    inside = (views["view"] > 0) & (views["view"] < header["rows"]) & (views["slice"] < slots)
    (used,) = np.nonzero(inside & (views["echo"] < header["echoes"]))
    counters = passes[used], *(views[name][used].astype(int) for name in ("slice", "echo", "view"))
    line_of = numbered(*counters)
    order = np.argsort(line_of, kind="stable")
    starts = np.flatnonzero(np.diff(line_of[order], prepend=-1, append=-1))
    lines = new_lines(header, *(counter[order[starts[:-1]]] for counter in counters))
    lines["address"], used = np.arange(len(lines)), used[order]
    words = np.empty((header.coils, 2 * header["samples"]), f"<i{header['word']}")

    def fetch(lines: Lines) -> Iterator[Samples]:
        """A view's excitations are added and subtracted, as the scanner does for a P-file."""
        for at in lines["address"].tolist():
            total = np.zeros(words.shape, np.float32)
            for frame in used[starts[at] : starts[at + 1]].tolist():
                store.seek(frame * words.nbytes)
                store.readinto(words.data)
                old, new = _OPERATIONS[views["operation"][frame]]
                total = old * total + new * words.astype(np.float32)
            yield total.view(np.complex64)

    return ge_scan(header, lines, fetch, choices, resources)


def _header(file: h5py.File) -> RawHeader:
    with parsing():
        document = file["DownloadData.xml"]
        text = np.ravel(document[()])[0] if document.nbytes < 4 * MOST_BYTES else b""
        found = re.search(rb"<PoolHeaderBuffer[^>]*>\s*<Size>\d+</Size>\s*<Data>([^<]*)<", text)
        raw = found and base64.b64decode(found[1])
    if not raw:
        raise UnfoldrError(
            "This ScanArchive has no raw header, so it is a prescan's or a calibration's.",
            "Give the ScanArchive of the imaging scan.",
        )
    return RawHeader(raw)


def _packets(file: h5py.File) -> NDArray[Any]:
    joined = bytearray()
    for element in _elements(file, 0):
        if len(element) != _PACKET.itemsize or len(joined) > MAX_LINES * _PACKET.itemsize:
            raise damaged(f"byte {len(joined):,} of its control packets starts no packet")
        joined += element
    packets = np.frombuffer(joined, _PACKET)
    if (packets["opcode"] == _ECHO_TRAIN).any():
        raise unsupported("GE EPI (echo-planar)")
    if not (packets["control"][packets["opcode"] == _END_OF_PASS] & _SCAN_DONE).any():
        raise cut_off("its control packets have no end mark, as when a scan is aborted")
    return packets


def _unpack(file: h5py.File, header: RawHeader, store: IO[bytes], most: int) -> int:
    """Copy the frames' samples to `store`, and count them as far as one more than `most`."""
    sizes, count = (header.coils, header["samples"]), 0
    stop = _FRAME_HEADER + 2 * header["word"] * sizes[0] * sizes[1]
    for count, frame in enumerate(_elements(file, 1), 1):
        if not stop <= len(frame) < 2 * stop or struct.unpack_from("<2I", frame, 32) != sizes:
            raise damaged(
                f"frame {count} does not have the header's {sizes[1]} samples from {sizes[0]} coils"
            )
        if count > most:
            break
        with room_for("the scan's frames to a temporary file"):
            store.write(frame[_FRAME_HEADER:stop])
    return count


def _elements(file: h5py.File, block: int) -> Iterator[bytes]:
    with parsing():
        found = {re.search(rf"_Block{block}_Segment(\d+)$", name) for name in file["Acquisition"]}
        names = sorted(filter(None, found), key=lambda name: int(name[1]))
        segments = [file["Acquisition"][name.string] for name in names]
    for segment in segments:
        rest, ended = b"", False
        for piece in _pieces(segment):  # All of them, since the checksum comes last.
            rest, at = b"" if ended else rest + piece, 0
            while at + 4 <= len(rest):
                size = int.from_bytes(rest[at : at + 4], "little")
                if size and not _PACKET.itemsize <= size <= _LONGEST_ELEMENT:
                    raise damaged(f"block {block} has an element of {size:,} bytes")
                if (ended := not size) or at + size > len(rest):
                    break
                yield rest[at : at + size]
                at += size
            rest = rest[at:]
        if any(rest) and not ended:
            raise cut_off(f"a segment of block {block} ends within an element")


def _pieces(segment: h5py.Dataset) -> Iterator[bytes]:
    """A segment's bytes in turn, but for most of the zeros at its end.

    The scanner compresses 256 MiB, mostly zeros, as one chunk, all of which HDF5 would inflate at
    each read. So it is inflated here, until the checksum shows that only zeros are left.
    """
    with parsing():
        if (left := len(segment)) > _LONGEST_SEGMENT or segment.dtype.itemsize > 1:
            raise damaged(f"it claims a segment of {segment.nbytes:,} bytes")
        one_chunk = segment.chunks == segment.shape and segment.id.get_storage_size()
        deflated = one_chunk and segment.compression == "gzip" and not segment.fletcher32
        unfiltered, packed = segment.id.read_direct_chunk((0,)) if deflated else (True, b"")
        if unfiltered:
            yield from (segment[at : at + _PIECE].tobytes() for at in range(0, left, _PIECE))
            return
        inflater, checksum = zlib.decompressobj(), 1
        for start in range(0, len(packed), _PIECE):
            pending = packed[start : start + _PIECE]
            while left > 0 and (piece := inflater.decompress(pending, _PIECE)):
                yield piece
                pending, left = inflater.unconsumed_tail, left - len(piece)
                high, low = divmod(checksum := zlib.adler32(piece, checksum), 2**16)
                if struct.pack(">2H", (high + left * low) % _ADLER, low) == packed[-4:]:
                    yield bytes(min(max(left, 0), _PIECE))
                    return
        raise damaged("a segment fails its checksum")
