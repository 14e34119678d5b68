"""Video files, read and written a frame at a time through PyAV."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray
from PIL import Image

from unfoldr.errors import UnfoldrError
from unfoldr.io.reading import cut_off

Frame = NDArray[np.uint8]

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".y4m"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv", ".ogv", ".3gp"),
)
USUAL_RATE = Fraction(25)

_H264 = ("libx264", {"crf": "14", "preset": "veryfast"})
ENCODERS = {
    ".mp4": _H264,
    ".mov": _H264,
    ".webm": ("libvpx-vp9", {"crf": "16", "b": "0", "cpu-used": "5"}),
    ".mkv": ("ffv1", {}),
    ".avi": ("ffv1", {}),
    ".gif": ("gif", {}),
}
_BT_601 = 6  # The matrix that FFmpeg converts RGB with. Untagged, players guess another for HD.
_GIF_END = b"\0;"
_TINT = 3  # Levels by which the channels of a grey frame can differ after conversion from YUV.


@dataclass(frozen=True)
class Video:
    """What one pass over a file shows. Its shape is ``(time, y, x)``, and a last 3 for colour."""

    shape: tuple[int, ...]
    rate: Fraction


def survey(path: Path) -> Video:
    """Decode the whole file once, because headers can lack the length and never tell of grey."""
    count, colour = 0, False
    for frame in read_frames(path, colour=True):
        count += 1
        colour = colour or np.abs(np.diff(frame.astype(np.int16))).max() > _TINT
    with _opened(path) as container:
        stream = container.streams.video[0]
        rate = stream.guessed_rate or stream.average_rate or USUAL_RATE
    return Video((count, *frame.shape[: 2 + colour]), Fraction(rate))


def read_frames(path: Path, *, colour: bool = False) -> Iterator[Frame]:
    """Yield upright 8-bit frames: grey ``(y, x)``, or RGB ``(y, x, 3)``.

    A file that ends early raises an error after its last frame.
    """
    with _opened(path) as container:
        stream, size, reached, read = container.streams.video[0], None, 0.0, 0
        for packet in container.demux():
            if packet.dts is not None or packet.pts is not None:
                end = max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)
                reached = max(reached, float(end * packet.time_base))
            if packet.stream is not stream:
                continue
            read = max(read, (packet.pos or 0) + packet.size)
            if packet.is_corrupt:
                raise cut_off("it ends inside a frame")
            for frame in stream.decode(packet):
                size = size or (frame.width, frame.height)
                pixels: Any = frame.reformat(*size, "rgb24" if colour else "gray").to_ndarray()
                yield np.rot90(pixels, round(frame.rotation / 90))
        if size is None:
            raise cut_off("it holds no whole frame")
        _check_ending(path, container, reached, read)


def write_video(
    path: Path, frames: Iterable[Frame], rate: Fraction = USUAL_RATE, comment: str = ""
) -> None:
    """Write grey or RGB frames in the format of the suffix. MKV and AVI lose nothing."""
    codec, options = ENCODERS[path.suffix.lower()]
    with av.open(str(path.absolute()), "w") as container:
        container.metadata["comment"] = comment
        stream: Any = container.add_stream(codec, rate.limit_denominator(1001), dict(options))
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.height, stream.width = pixels.shape[:2]
                stream.pix_fmt = _pixel_format(codec, pixels.shape)
                if stream.pix_fmt.startswith("yuv"):
                    stream.codec_context.colorspace = _BT_601
            layout = "rgb24" if pixels.ndim == 3 else "gray"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), layout)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    if codec == "gif" and comment:
        _insert_gif_comment(path, comment.encode())


def read_comment(path: Path) -> str:
    """The comment that `write_video` was given."""
    if path.suffix.lower() == ".gif":
        with Image.open(path) as picture:
            return bytes(picture.info.get("comment", b"")).decode()
    with _opened(path) as container:
        return {key.lower(): text for key, text in container.metadata.items()}.get("comment", "")


def _insert_gif_comment(path: Path, comment: bytes) -> None:
    """FFmpeg writes none. It goes after the palette and the 19 bytes that make a GIF loop."""
    parts = (comment[start : start + 255] for start in range(0, len(comment), 255))
    with path.open("r+b") as file, tempfile.TemporaryFile(dir=path.parent) as frames:
        flags = file.read(13)[10]
        place = file.seek(13 + (flags >> 7) * (6 << (flags & 7)) + 19)
        shutil.copyfileobj(file, frames)
        file.seek(place)
        file.write(b"!\xfe" + b"".join(bytes([len(part)]) + part for part in parts) + b"\0")
        frames.seek(0)
        shutil.copyfileobj(frames, file)


def _pixel_format(codec: str, shape: tuple[int, ...]) -> str:
    if codec in ("ffv1", "gif"):
        return "gray" if len(shape) == 2 else {"ffv1": "bgr0", "gif": "rgb8"}[codec]
    return "yuv444p" if shape[0] % 2 or shape[1] % 2 else "yuv420p"  # 4:2:0 needs even sizes.


def _check_ending(path: Path, container: InputContainer, reached: float, read: int) -> None:
    """FFmpeg takes the end of a file for the end of its video, so ask what the format promised.

    The packets have `reached` this many seconds, and were `read` up to this byte.
    """
    stream, kind = container.streams.video[0], container.format.name.split(",")[0]
    promised = 0.0
    if kind in ("mov", "matroska", "flv"):
        promised = (container.duration or 0) / av.time_base
    elif kind == "avi":  # FFmpeg shortens the duration of a cut AVI file, but not its frame count.
        promised = float(stream.frames * (stream.time_base or 0))
    if reached < promised - 1.5 / float(stream.average_rate or USUAL_RATE):
        raise cut_off(f"it ends after {reached:.2f} s of {promised:.2f} s")
    with path.open("rb") as file:
        file.seek(max(0, read - len(_GIF_END)))
        rest = file.read(64)
    if (kind == "gif" and _GIF_END not in rest) or (
        kind == "yuv4mpegpipe" and rest[len(_GIF_END) :]
    ):
        raise cut_off("it ends inside a frame")


@contextmanager
def _opened(path: Path) -> Iterator[InputContainer]:
    try:
        with av.open(str(path.absolute()), metadata_errors="replace") as container:
            # FFmpeg would draw a text file as the frames of a terminal.
            if not container.streams.video or container.format.name == "tty":
                raise UnfoldrError("The file is not a video.", "Give a video or a .npy array.")
            yield container
    except (FileNotFoundError, PermissionError):
        raise
    except av.FFmpegError as error:
        raise UnfoldrError(
            f"The file is cut off, damaged or not a video ({error.strerror}).",
            "Copy or export it again.",
        ) from error
