"""The delay from the last readout of a slice or frame to its image, at a client on loopback.

python -m benchmarks.server [--frames 10000]

The server is a process of its own, with its defaults. Each image is awaited before the next slice
or frame is sent, but for the first frames of a series, which cannot be unfolded yet. The scans are
drawn, with 8 coils and a readout that is oversampled twice. Then long series of small frames show
whether the server's memory stays flat, which needs Linux.
"""

import argparse
import re
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any

import h5py
import ismrmrd
import numpy as np
from ismrmrd.serialization import ProtocolDeserializer, ProtocolSerializer

from benchmarks.common import UNFOLDR
from benchmarks.raw_files import Array, Line, lines_of, transform, write_mrd
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.simulation.phantom import head_phantom
from unfoldr.mri.simulation.simulator import Simulator

_SLICES, _FRAMES, _STRIDE = 6, 72, 8
_SMALL, _CYCLE, _AHEAD = 32, 12, 16
_MOST_GROWTH_MB = 20


class Client:
    """Speaks through the ``ismrmrd`` package, but for the header, which it sends as it is."""

    def __init__(self, address: tuple[str, int]) -> None:
        self.socket = socket.create_connection(address, timeout=120)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._output, self._input = self.socket.makefile("wb"), self.socket.makefile("rb")
        self._serializer = ProtocolSerializer(self._output)
        self.replies = ProtocolDeserializer(self._input).deserialize()

    def send(self, *messages: Any) -> None:
        """Bytes go as they are."""
        for message in messages:
            if isinstance(message, bytes):
                self._output.write(message)
            else:
                self._serializer.serialize(message)
        self._output.flush()

    def close(self) -> None:
        """Send the closing message."""
        self._serializer.close()

    def finish(self) -> list[Any]:
        """Close, and give all that comes before the server's closing message."""
        self.close()
        return list(self.replies)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        for end in (self._output, self._input, self.socket):
            end.close()


def messages_of(path: Path) -> list[Any]:
    """The header's message, and an ``ismrmrd.Acquisition`` for each readout of a file."""
    with h5py.File(path) as file:
        xml, records = file["dataset/xml"][0], file["dataset/data"][()]
    messages: list[Any] = [struct.pack("<HI", 3, len(xml)) + xml]
    for head, trajectory, values in records:
        messages.append(readout := ismrmrd.Acquisition(head.tobytes()))
        readout.data.flat, readout.traj.flat = values.view(np.complex64), trajectory
    return messages


def ended(lines: Sequence[Line]) -> list[Line]:
    """With the last one flagged as the last of its slice."""
    return [*lines[:-1], replace(lines[-1], flags=(*lines[-1].flags, ismrmrd.ACQ_LAST_IN_SLICE))]


def drawn_scan(
    path: Path, side: int, counter: str, masks: Sequence[Any], moves: bool = True
) -> Path:
    """A head that shifts a little with each step of the `counter`, if it `moves`."""
    rng = np.random.default_rng(0)
    samples = Simulator(8, (side, side), 0.005)(head_phantom(2 * side, rng), rng).numpy()
    images = np.pad(transform(samples, inverse=True), ((0, 0), (0, 0), (side // 2, side // 2)))

    def lines(at: int, mask: Array) -> list[Line]:
        kspace = transform(np.roll(images, at % 3 * moves, -1))
        return ended(lines_of(kspace, np.flatnonzero(mask.any(1)), **{counter: at}))

    return write_mrd(
        path,
        (line for at, mask in enumerate(masks) for line in lines(at, mask.numpy())),
        (2 * side, side, 1),
        (side, side, 1),
        counts={"repetition": 1, counter: len(masks) if counter == "slice" else 2**16},
    )


@contextmanager
def running_server() -> Iterator[tuple[tuple[str, int], int]]:
    command = [*UNFOLDR, "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            if not (found := re.search(r"on (\S+):(\d+)", line := process.stderr.readline())):
                raise SystemExit(line)
            yield (found[1], int(found[2])), process.pid
        finally:
            process.terminate()


def _delays(address: tuple[str, int], messages: Iterable[Any], held: int = 0) -> Iterator[float]:
    """In milliseconds. The first is until the `held` frames have come too."""
    with Client(address) as client:
        sent = received = 0
        for message in messages:
            start = time.perf_counter()
            client.send(message)
            last = not isinstance(message, bytes) and message.is_flag_set(ismrmrd.ACQ_LAST_IN_SLICE)
            if last and (sent := sent + 1) > held:
                _receive(client, sent - received)
                received = sent
                yield 1000 * (time.perf_counter() - start)
        client.finish()


def _receive(client: Client, count: int) -> None:
    for _ in range(count):
        if isinstance(reply := next(client.replies), str):
            raise SystemExit(reply)


def _memory(address: tuple[str, int], process: int, path: Path, frames: int) -> list[float]:
    """The server's resident MB after each tenth of the `frames`, which repeat those of a file."""
    header, *readouts = messages_of(path)
    cycle = [list(lines) for _, lines in groupby(readouts, lambda line: line.idx.repetition)]
    used = []
    with Client(address) as client:
        client.send(header)
        for at in range(frames):
            for line in (lines := cycle[at % len(cycle)]):
                line.idx.repetition = at
            client.send(*lines)
            _receive(client, at >= _AHEAD)
            if (at + 1) % (frames // 10) == 0:
                status = Path(f"/proc/{process}/status").read_text()
                used.append(int(status.split("VmRSS:")[1].split()[0]) / 1024)
        client.finish()
    return used


def _report_delays(folder: Path) -> None:
    lines = [make_mask("line", (256, 256), 4, 24)] * _SLICES
    frames = [make_mask("interleaved", (192, 192), _STRIDE, 4, frame=at) for at in range(_FRAMES)]
    slices = messages_of(drawn_scan(folder / "slices.h5", 256, "slice", lines))
    series = messages_of(drawn_scan(folder / "series.h5", 192, "repetition", frames))
    start = time.perf_counter()
    with running_server() as (address, _):
        print(f"The server listens after {time.perf_counter() - start:.1f} s.")
        first, *rest = _delays(address, slices)
        print(
            f"256×256, every 4th line and 24 central ones: the first slice {first:.0f} ms; "
            f"then median {median(rest):.0f}, most {max(rest):.0f} ms"
        )
        first, *rest = _delays(address, series, _STRIDE)
    print(
        f"192×192, interleaved with a stride of {_STRIDE}: the first {_STRIDE + 1} frames "
        f"{first:.0f} ms after the last of them; then median {median(rest):.0f}, most "
        f"{max(rest):.0f} ms"
    )


def _report_memory(folder: Path, frames: int) -> bool:
    """Whether it is flat."""
    kinds = {"full": (1, False), "still at 4×": (4, False), "moving at 4×": (4, True)}
    growths = []
    with running_server() as (address, process):
        for at, (name, (rate, moves)) in enumerate(kinds.items()):
            masks = [
                make_mask("interleaved", (_SMALL,) * 2, rate, 4, frame=t) for t in range(_CYCLE)
            ]
            path = drawn_scan(folder / f"long{at}.h5", _SMALL, "repetition", masks, moves)
            used = _memory(address, process, path, frames)
            growths.append(max(used) - used[0])
            print(f"{frames:,} frames, {name}: {', '.join(f'{mb:.0f}' for mb in used)} MB")
    return max(growths) < _MOST_GROWTH_MB


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--frames", type=int, default=10_000)
    parser.add_argument("--only", choices=["delays", "memory"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "memory":
            _report_delays(Path(folder))
        if options.only != "delays" and not _report_memory(Path(folder), options.frames):
            raise SystemExit(f"The server grew by more than {_MOST_GROWTH_MB} MB.")


if __name__ == "__main__":
    main()
