"""The fields of video containers that PyAV does not reach: they are read and set in the file."""

import shutil
import struct
import tempfile
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

ROOM = "unfoldr" + "." * 60
"""A stream's title that keeps room in the header for `set_display_size`."""

_HEADER = 2**16
_SEGMENT, _TRACKS, _TRACK = b"\x18\x53\x80\x67", b"\x16\x54\xae\x6b", b"\xae"
_NAME, _VIDEO, _VOID = b"\x53\x6e", b"\xe0", b"\xec"
_DISPLAY_WIDTH, _DISPLAY_HEIGHT, _DISPLAY_UNIT = b"\x54\xb0", b"\x54\xba", b"\x54\xb2"


def set_display_size(path: Path, size: tuple[int, int], aspect: Fraction) -> None:
    """Tell the players of an AVI or Matroska file how wide the pixels of frames of `size` are."""
    with path.open("r+b") as file:
        header = file.read(_HEADER)
        edit = _avi_properties if header.startswith(b"RIFF") else _matroska_track
        place, content = edit(header, size, aspect * size[1] / size[0])
        file.seek(place)
        file.write(content)


def insert_gif_comment(path: Path, comment: bytes) -> None:
    """It goes after the palette and the 19 bytes that make a GIF loop."""
    parts = (comment[start : start + 255] for start in range(0, len(comment), 255))
    with path.open("r+b") as file, tempfile.TemporaryFile(dir=path.parent) as frames:
        flags = file.read(13)[10]
        place = file.seek(13 + (flags >> 7) * (6 << (flags & 7)) + 19)
        shutil.copyfileobj(file, frames)
        file.seek(place)
        file.write(b"!\xfe" + b"".join(bytes([len(part)]) + part for part in parts) + b"\0")
        frames.seek(0)
        shutil.copyfileobj(frames, file)


def is_short_riff(path: Path) -> bool:
    """Whether an AVI file ends inside a chunk. One that was written to a pipe states no size."""
    end, length = 0, path.stat().st_size
    with path.open("rb") as file:
        while file.seek(end) < length and file.read(4) == b"RIFF":
            size = int.from_bytes(file.read(4), "little")
            if size in (0, 2**32 - 1):
                return False
            end += 8 + size + size % 2
    return end > length + 1


def _avi_properties(header: bytes, size: tuple[int, int], shown: Fraction) -> tuple[int, bytes]:
    """OpenDML's ``vprp`` chunk, for one field, in place of the title's chunk of the same length."""
    (height, width), place = size, header.index(ROOM.encode()) - 8
    across, down = shown.limit_denominator(int(65535 / max(float(shown), 1))).as_integer_ratio()
    frame = struct.pack("<5I2H3I", 0, 0, 0, width, height, down, across, width, height, 1)
    field = struct.pack("<8I", height, width, height, width, 0, 0, 0, 0)
    return place, b"vprp" + struct.pack("<I", len(frame + field)) + frame + field


def _matroska_track(header: bytes, _: tuple[int, int], shown: Fraction) -> tuple[int, bytes]:
    """The track's entry at its old length: without the title, and with a display aspect ratio."""
    start, end = 0, len(header)
    for wanted in (_SEGMENT, _TRACKS, _TRACK):
        start, end = next(
            (a, b) for name, _, a, b in _elements(header, start, end) if name == wanted
        )
    ratio = shown.limit_denominator(2**16)
    display = {
        _DISPLAY_WIDTH: ratio.numerator,
        _DISPLAY_HEIGHT: ratio.denominator,
        _DISPLAY_UNIT: 3,
    }
    track = b""
    for name, first, body, last in _elements(header, start, end):
        if name == _VIDEO:
            kept = [header[a:b] for n, a, _, b in _elements(header, body, last) if n not in display]
            added = [_element(n, value.to_bytes(4)) for n, value in display.items()]
            track += _element(name, b"".join(kept + added))
        elif name != _NAME:
            track += header[first:last]
    return start, track + _element(_VOID, bytes(end - start - len(track) - 3))


def _elements(data: bytes, start: int, end: int) -> Iterator[tuple[bytes, int, int, int]]:
    """The ID of each EBML element in a range, and where it starts, its data starts, and it ends."""
    while start < end:
        size = start + 9 - data[start].bit_length()  # A number's leading zeros give its length.
        body = size + 9 - data[size].bit_length()
        stop = body + int.from_bytes(data[size:body]) % 128 ** (body - size)
        yield data[start:size], start, body, stop
        start = stop


def _element(name: bytes, content: bytes) -> bytes:
    return name + (0x4000 + len(content)).to_bytes(2) + content
