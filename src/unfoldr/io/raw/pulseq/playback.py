"""Play a ``.seq`` file: when its pulses and readouts come, and where its gradients take k."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.raw.pulseq.events import Block, Floats, Gradient, read_blocks

_PULSE = np.dtype([("time", "f8"), ("excites", "?"), ("flip", "f8"), ("hertz", "f8")])
_ADC = np.dtype([("start", "f8"), ("dwell", "f8"), ("samples", "i8")])
_INSTANT = 1e-9  # Seconds.
_ROUNDING = 1.02  # A pulse's stored shape gives its flip angle about this well.


@dataclass(frozen=True)
class _Waveform:
    """A gradient as one polygon: at each corner its area so far, its value and its next slope."""

    times: Floats
    terms: Floats

    @classmethod
    def of(cls, starts: Floats, gradients: list[Gradient | None]) -> Self:
        """From the gradient of each block, if any. Between them it is zero."""
        pieces, end, last = [np.zeros((2, 1))], 0.0, 0.0
        for start, gradient in zip(starts, gradients, strict=True):
            if gradient:
                (t, v), touches = gradient, start + gradient.times[0] < end + _INSTANT
                first = last * touches if math.isnan(v[0]) else v[0]
                end, last = start + t[-1], v[-1]
                pieces.append(
                    np.array([start + np.array([t[0], *t, t[-1]]), [0, first, *v[1:], 0]])
                )
        times, values = np.concatenate(pieces, 1)
        if (steps := np.diff(times)).min(initial=0) < -_INSTANT:
            raise ValueError("its gradients overlap")
        areas = np.cumsum(np.append(0, steps * (values[1:] + values[:-1]) / 2))
        slopes = np.append(np.diff(values) / steps.clip(_INSTANT), 0)
        return cls(np.maximum.accumulate(times), np.array([areas, values, slopes]))

    def __call__(self, times: Floats, order: int) -> Floats:
        """The area since the start, or with an `order` of 1 the gradient."""
        at = np.searchsorted(self.times, times, "right") - 1
        (area, value, slope), since = self.terms[:, at], times - self.times[at]
        return value + slope * since if order else area + (value + slope * since / 2) * since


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
        waveforms: The unturned gradient along each axis.
    """

    definitions: Mapping[str, Any]
    pulses: NDArray[Any]
    adcs: NDArray[Any]
    labels: Mapping[str, NDArray[np.int64]]
    starts: Floats
    rotations: Floats
    waveforms: list[_Waveform]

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
        return np.stack([waveform(times, order) for waveform in self.waveforms], -1)


def _turned(rotations: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("...ij,...j->...i", rotations, vectors))


def played(path: Path) -> Playback:
    definitions, blocks = read_blocks(path.read_text("latin-1"))
    starts = np.cumsum([0.0, *(block.duration for block in blocks[:-1])])
    quaternions = np.tile([1.0, 0, 0, 0], (len(blocks), 1))
    state: dict[str, int] = defaultdict(int)
    adcs, labels = [], []
    for at, block in enumerate(blocks):
        # A block sets its labels before it adds to them.
        for kind, fields in sorted(block.extensions, key=lambda each: each[0] == "LABELINC"):
            if kind == "ROTATIONS":
                quaternions[at] = fields
            elif kind in ("LABELSET", "LABELINC"):
                state[fields[1]] = int(fields[0]) + state[fields[1]] * (kind == "LABELINC")
        if adc := block.adc:
            adcs.append((starts[at] + adc.delay, adc.dwell, adc.samples))
            labels.append(dict(state))
    return Playback(
        definitions,
        np.array(list(_pulses(blocks, starts)), _PULSE),
        np.array(adcs, _ADC),
        {name: np.array([each.get(name, 0) for each in labels]) for name in state},
        starts,
        _matrices(quaternions),
        [_Waveform.of(starts, [block.gradients[axis] for block in blocks]) for axis in range(3)],
    )


def _pulses(blocks: list[Block], starts: Floats) -> Iterator[tuple[float, bool, float, float]]:
    """Before version 1.5 no pulse states its use. One past 90° refocuses, unless none is weaker."""
    pulses = [(at, block.pulse) for at, block in zip(starts, blocks, strict=True) if block.pulse]
    most = _ROUNDING * max(90, min((rf.flip for _, rf in pulses), default=0))
    for start, rf in pulses:
        if rf.use in "eru":
            excites = rf.flip < most if rf.use == "u" else rf.use == "e"
            yield start + rf.centre, excites, rf.flip, rf.hertz


def _matrices(quaternions: Floats) -> Floats:
    """The rotations ``(block, 3, 3)`` of quaternions that have their scalar first."""
    w, v = np.split(
        quaternions[:, None] / np.linalg.norm(quaternions, axis=1)[:, None, None], [1], 2
    )
    return np.asarray((w**2 - v @ v.mT) * np.eye(3) + 2 * (v.mT @ v + w * np.cross(np.eye(3), v)))
