"""Video files, read and written a frame at a time through PyAV.

Each frame's time and the shape of its pixels are kept. A GIF has square pixels and at most 50
frames a second, so its frames are stretched or left out to keep the shape and the pace.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray
from PIL import Image

from unfoldr import progress
from unfoldr.errors import UnfoldrError
from unfoldr.io.reading import cut_off
from unfoldr.io.sequences import containers
from unfoldr.io.sequences.playback import USUAL_RATE, Playback

Frame = NDArray[np.uint8]

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".y4m"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv", ".ogv", ".3gp"),
)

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
_UNKNOWN_LENGTH = 2**30  # The frames that an AVI file claims if it was written to a pipe.
_ROUNDING = 1e-3  # Seconds, of a container's duration.
_GIF_END = b"\0;"
_GIF_TICK = Fraction(1, 100)
_GIF_LEAST_TICKS = 2  # Players show a shorter frame for a tenth of a second.
_TINT = 3  # Levels by which the channels of a grey frame can differ after conversion from YUV.


@dataclass(frozen=True)
class Video:
    """What one pass over a file shows. Its shape is ``(time, y, x)``, and a last 3 for colour."""

    shape: tuple[int, ...]
    playback: Playback


def survey(path: Path) -> Video:
    """Decode the whole file once, because headers can lack the length and never tell of grey."""
    colour, stamps = False, []
    for frame, view in _decoded(path):
        pixels = _pixels(frame, view, "rgb24")
        stamps.append(frame.pts)
        colour = colour or np.abs(np.diff(pixels.astype(np.int16))).max() > _TINT
    with _opened(path) as container:
        aspect = Fraction(container.streams.video[0].sample_aspect_ratio or 1)
        playback = _timing(container, stamps)
    playback = replace(playback, aspect=1 / aspect if view.transposed else aspect)
    return Video((len(stamps), *pixels.shape[: 2 + colour]), playback)


def read_frames(path: Path, *, colour: bool = False) -> Iterator[Frame]:
    """Yield 8-bit frames, turned and mirrored as they are shown: grey ``(y, x)``, or ``(y, x, 3)``.

    A file that ends early raises an error after its last frame.
    """
    for frame, view in _decoded(path):
        yield _pixels(frame, view, "rgb24" if colour else "gray")


def write_video(
    path: Path,
    frames: Iterable[Frame],
    playback: Playback | Fraction = USUAL_RATE,
    comment: str = "",
) -> None:
    """Write grey or RGB frames in the format of the suffix. MKV and AVI lose nothing.

    `playback` may be a frame rate alone.
    """
    playback = playback if isinstance(playback, Playback) else Playback(playback)
    codec, options = ENCODERS[path.suffix.lower()]
    tick, ticks = playback.clock()
    timed: Iterator[_Timed] = zip(frames, itertools.pairwise(ticks), strict=False)
    if codec == "gif":
        tick, timed = _GIF_TICK, _for_gif(timed, tick / _GIF_TICK)
    # H.264 states the shape of its pixels. Browsers ignore a GIF's, so that is stretched.
    tagged = playback.aspect != 1 and codec not in ("libx264", "gif")
    settings = {"write_crc32": "0"} if tagged and path.suffix.lower() != ".avi" else {}
    with av.open(str(path.absolute()), "w", container_options=settings) as container:
        container.metadata["comment"] = comment
        # Reordered frames would shift the end of a video whose rate varies.
        options = options | ({"bf": "0"} if playback.times else {})
        rate = playback.rate.limit_denominator(1001) or playback.rate
        stream: Any = container.add_stream(codec, rate, options)
        stream.time_base = stream.codec_context.time_base = tick
        stream.metadata.update({"title": containers.ROOM} if tagged else {})
        lengths: dict[int, int] = {}

        def encode(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = lengths.pop(packet.pts)
                container.mux(packet)

        for number, (pixels, (start, end)) in enumerate(timed):
            if number == 0:
                size = pixels.shape[:2]
                stream.height, stream.width = playback.shown_size(*size) if codec == "gif" else size
                stream.pix_fmt = _pixel_format(codec, pixels.shape)
                if stream.pix_fmt.startswith("yuv"):
                    stream.codec_context.colorspace = _BT_601
                if codec == "libx264":
                    stream.codec_context.sample_aspect_ratio = playback.aspect
            layout = "rgb24" if pixels.ndim == 3 else "gray"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), layout)
            frame.pts, frame.time_base, lengths[start] = start, tick, end - start
            encode(frame)
        encode(None)
    if tagged:
        containers.set_display_size(path, size, playback.aspect)
    if codec == "gif" and comment:
        containers.insert_gif_comment(path, comment.encode())


def read_comment(path: Path) -> str:
    """The comment that `write_video` was given."""
    if path.suffix.lower() == ".gif":
        with Image.open(path) as picture:
            return bytes(picture.info.get("comment", b"")).decode()
    with _opened(path) as container:
        return {key.lower(): text for key, text in container.metadata.items()}.get("comment", "")


_Timed = tuple[Frame, tuple[int, int]]


@dataclass(frozen=True)
class _View:
    """How a stream's frames are shown: at which size, and then transposed and flipped."""

    size: tuple[int, int]
    transposed: bool
    flipped: tuple[int, ...]

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "_View":
        """The display matrix takes (x, y) to (a x + c y, b x + d y), here to a quarter turn."""
        a, b, c, d = 1, 0, 0, 1
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        transposed = abs(b) + abs(c) > abs(a) + abs(d)
        steps = (b, c) if transposed else (d, a)
        flipped = tuple(axis for axis, step in enumerate(steps) if step < 0)
        return cls((frame.width, frame.height), transposed, flipped)


def _pixels(frame: av.VideoFrame, view: _View, layout: str) -> Frame:
    pixels: Any = frame.reformat(*view.size, layout).to_ndarray()
    return np.flip(pixels.swapaxes(0, 1) if view.transposed else pixels, view.flipped)


def _decoded(path: Path) -> Iterator[tuple[av.VideoFrame, _View]]:
    with _opened(path) as container:
        stream, view, reached, read = container.streams.video[0], None, 0.0, 0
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
                view = view or _View.of(frame)
                yield frame, view
        if view is None:
            raise cut_off("it holds no whole frame")
        _check_ending(path, container, reached, read)


def _timing(container: InputContainer, stamps: list[int | None]) -> Playback:
    """From the frames' time stamps. Where some lack one or share one, the header's rate counts."""
    stream = container.streams.video[0]
    rates = [Fraction(r) for r in (stream.guessed_rate, stream.average_rate) if r] or [USUAL_RATE]
    packets = [(p.pts, p.dts, p.duration) for p in container.demux(stream) if p.size]
    lengths, count = {pts: length for pts, _, length in packets}, len(stamps)
    if container.format.name == "avi":  # It has only a place for each packet, and empty places.
        stamps = [dts for _, dts, _ in packets[-count:]]
        places = stream.frames - (stamps[-1] or 0)
        lengths = {stamps[-1]: places if 0 < places < stream.frames < _UNKNOWN_LENGTH else 0}
    starts = sorted({stamp for stamp in stamps if stamp is not None})
    if len(starts) < count or not stream.time_base or not (starts[1:] or lengths.get(starts[0])):
        return Playback(rates[0])
    end = starts[-1] + (lengths.get(starts[-1]) or starts[-1] - starts[-2])
    tick = Fraction(stream.time_base)
    return Playback.timed([start * tick for start in starts], end * tick, rates)


def _for_gif(timed: Iterable[_Timed], scale: Fraction) -> Iterator[_Timed]:
    """In a GIF's ticks. Frames that come too soon are left out, so that the pace stays."""
    held, since, left_out = None, 0, False
    for pixels, span in timed:
        start, end = (round(tick * scale) for tick in span)
        if held is None:
            held = pixels
        elif start >= since + _GIF_LEAST_TICKS:
            yield held, (since, start)
            held, since = pixels, start
        else:
            left_out = True
    if held is not None:
        yield held, (since, max(end, since + _GIF_LEAST_TICKS))
    if left_out:
        progress.note("A GIF shows at most 50 frames a second, so some are left out. MP4 has all.")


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
    elif kind == "avi" and containers.is_short_riff(path):
        # FFmpeg shortens the duration of a cut AVI file, but not its frame count.
        promised = float(stream.frames * (stream.time_base or 0))
    if reached < promised - 1.5 * max(1 / float(stream.average_rate or USUAL_RATE), _ROUNDING):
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
