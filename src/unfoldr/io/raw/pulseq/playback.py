"""Play a ``.seq`` file: when its pulses and readouts come, and where its gradients take k.

PyPulseq reads the events. It knows neither rotations nor every label, so the extensions are read
here, and its gradients are turned and summed here.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Extension = tuple[str, list[str]]
"""A kind, such as ``LABELSET``, and its fields."""

_PULSE = np.dtype([("time", "f8"), ("excites", "?"), ("flip", "f8"), ("hertz", "f8")])
_ADC = np.dtype([("start", "f8"), ("dwell", "f8"), ("samples", "i8")])
_HEADING = re.compile(r"^(\[\w+\]|extension +\w+ +\d+)[ \t]*$", re.MULTILINE)
_ROUNDING = 1.02  # A pulse's stored shape gives its flip angle about this well.


@dataclass(frozen=True)
class Playback:
    """What a sequence does, in seconds, metres and degrees.

    Attributes:
        definitions: What its author says of it, such as ``FOV``.
        pulses: The pulses that excite or refocus, at their centres.
        adcs: The readouts.
        labels: The value of each label at each readout.
        starts: When each block starts.
        rotations: ``(block, 3, 3)``: what turns each block's gradients.
        areas: Along each axis, the area of the unturned gradient as a function of time, if any.
    """

    definitions: Mapping[str, Any]
    pulses: NDArray[Any]
    adcs: NDArray[Any]
    labels: Mapping[str, NDArray[np.int64]]
    starts: Floats
    rotations: Floats
    areas: list[Any]

    def label(self, name: str) -> NDArray[np.int64]:
        return self.labels.get(name, np.zeros(len(self.adcs), np.int64))

    def gradient(self, times: Floats) -> Floats:
        """``(..., 3)`` in Hz/m."""
        return _turned(self.rotations[self._block(times)], self._unturned(times, order=1))

    def k(self, times: Floats) -> Floats:
        """``(readout, sample, 3)`` in 1/m. An excitation zeroes k, and a refocusing negates it."""
        origins = [np.zeros(3)]
        areas = self._area(self.pulses["time"][:, None])[:, 0]
        for excites, area in zip(self.pulses["excites"], areas, strict=True):
            origins.append(area if excites else 2 * area - origins[-1])
        since = np.searchsorted(self.pulses["time"], times[:, :1])
        return np.asarray(self._area(times) - np.array(origins)[since])

    def _area(self, times: Floats) -> Floats:
        """The turned gradients' area since the start. Each row of `times` lies in one block."""
        edges = self._unturned(self.starts)
        whole = _turned(self.rotations[:-1], np.diff(edges, axis=0))
        before, block = np.vstack([np.zeros(3), whole]).cumsum(0), self._block(times[:, :1])
        within = _turned(self.rotations[block], self._unturned(times) - edges[block])
        return np.asarray(before[block] + within)

    def _block(self, times: Floats) -> NDArray[np.intp]:
        return np.searchsorted(self.starts, times, "right") - 1

    def _unturned(self, times: Floats, order: int = 0) -> Floats:
        return np.stack([area(times, order) if area else 0 * times for area in self.areas], -1)


def _turned(rotations: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("...ij,...j->...i", rotations, vectors))


def played(path: Path) -> Playback:
    from pypulseq import Sequence
    from scipy.spatial.transform import Rotation

    text, extensions = _without_extensions(path.read_text("latin-1"))
    sequence = Sequence()
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        (plain := Path(folder, "plain.seq")).write_text(text, "ascii", "replace")
        sequence.read(str(plain), remove_duplicates=False)  # Its warnings are for the author.
        areas = [wave and wave.antiderivative() for wave in sequence.get_gradients()]
    blocks = [sequence.get_block(number) for number in sequence.block_events]
    starts = np.cumsum([0.0, *(block.block_duration for block in blocks[:-1])])
    quaternions = np.tile([1.0, 0, 0, 0], (len(blocks), 1))
    state: dict[str, int] = defaultdict(int)
    adcs, labels = [], []
    for at, (block, own) in enumerate(zip(blocks, extensions, strict=True)):
        # A block sets its labels before it adds to them.
        for kind, fields in sorted(own, key=lambda extension: extension[0] == "LABELINC"):
            if kind == "ROTATIONS":
                quaternions[at] = fields
            elif kind in ("LABELSET", "LABELINC"):
                state[fields[1]] = int(fields[0]) + state[fields[1]] * (kind == "LABELINC")
        if adc := block.adc:
            adcs.append((starts[at] + adc.delay, adc.dwell, adc.num_samples))
            labels.append(dict(state))
    return Playback(
        sequence.definitions,
        np.array(list(_pulses(blocks, starts)), _PULSE),
        np.array(adcs, _ADC),
        {name: np.array([each.get(name, 0) for each in labels]) for name in state},
        starts,
        Rotation.from_quat(np.roll(quaternions, -1, 1)).as_matrix(),
        areas,
    )


def _pulses(blocks: list[Any], starts: Floats) -> Iterator[tuple[float, bool, float, float]]:
    """Before version 1.5 no pulse states its use. One past 90° refocuses, unless none is weaker."""
    pulses = [(start, block.rf) for start, block in zip(starts, blocks, strict=True) if block.rf]
    flips = [360 * abs(np.trapezoid(rf.signal, rf.t)) for _, rf in pulses]
    most = _ROUNDING * max(90, min(flips, default=0))
    for (start, rf), flip in zip(pulses, flips, strict=True):
        if rf.use in ("excitation", "refocusing", "undefined"):
            excites = flip < most if rf.use == "undefined" else rf.use == "excitation"
            yield start + rf.delay + rf.center, excites, flip, rf.freq_offset


def _without_extensions(text: str) -> tuple[str, list[list[Extension]]]:
    """The file less its extensions, and those of each block."""
    parts = _HEADING.split(text)
    plain, firsts, chain, tables = [], [], {}, {}
    for heading, body in zip(parts[1::2], parts[2::2], strict=True):
        rows = [row for line in body.splitlines() if (row := line.partition("#")[0].split())]
        if heading == "[EXTENSIONS]":
            chain = {number: links for number, *links in rows}
        elif heading.startswith("extension"):
            _, kind, number = heading.split()
            tables[number] = {row[0]: (kind, row[1:]) for row in rows}
        elif heading == "[BLOCKS]":  # Their eighth column came with version 1.3.
            firsts = [[*row, "0"][7] for row in rows]
            lines = (" ".join(row[:7] + ["0"] * len(row[7:])) for row in rows)
            plain.append("\n".join([heading, *lines, "\n"]))
        else:
            plain.append(heading + body)
    if not firsts:
        raise ValueError("it has no blocks")

    def linked(number: str) -> Iterator[Extension]:
        for _ in chain:
            if number != "0":
                table, row, number = chain[number]
                yield tables[table][row]
            if number == "0":
                return
        if number != "0":
            raise ValueError("a list of extensions has no end")

    return "".join(plain), [list(linked(first)) for first in firsts]
