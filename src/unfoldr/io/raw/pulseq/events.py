"""The tables of a ``.seq`` file, of Pulseq 1.2 to 1.5, as blocks of events in seconds and hertz.

PyPulseq reads the same, and the tests compare the two. But it takes over a second to import, and
knows neither rotations nor every label.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Row = list[str]
Extension = tuple[str, Row]
"""A kind, such as ``LABELSET``, and its fields."""

_HEADING = re.compile(r"^(\[\w+\]|extension +\w+ +\d+)[ \t]*$", re.MULTILINE)
_MOST_SAMPLES = 2**27  # Of all shapes together.
_RASTERS = {"Gradient": 1e-5, "Radiofrequency": 1e-6}  # Before 1.4, a file does not state them.
# The columns after an event's number: up to version 1.3, in 1.4, and in 1.5. A dot is not needed.
_COLUMNS = {
    "[RF]": (
        "peak shape phase delay hertz .",
        "peak shape phase times delay hertz .",
        "peak shape phase times centre delay . . hertz . use",
    ),
    "[GRADIENTS]": (
        "peak shape delay",
        "peak shape times delay",
        "peak first last shape times delay",
    ),
}


class Pulse(NamedTuple):
    """Its `use` is ``e`` to excite, ``r`` to refocus, ``u`` if unstated, or another letter."""

    centre: float
    end: float
    flip: float
    hertz: float
    use: str


class Gradient(NamedTuple):
    """The corners of a polygon. A first value of NaN goes on from the block before."""

    times: Floats
    values: Floats

    @property
    def end(self) -> float:
        return float(self.times[-1])


class Adc(NamedTuple):
    delay: float
    dwell: float
    samples: int

    @property
    def end(self) -> float:
        return self.delay + self.samples * self.dwell


class Block(NamedTuple):
    """Its events' times are counted from its start."""

    duration: float
    pulse: Pulse | None
    gradients: list[Gradient | None]
    adc: Adc | None
    extensions: list[Extension]


def read_blocks(text: str) -> tuple[dict[str, Any], list[Block]]:
    """The definitions and the blocks. Damage raises whatever error it first meets."""
    parts, sections = _HEADING.split(text), defaultdict[str, list[Row]](list)
    for heading, body in zip(parts[1::2], parts[2::2], strict=True):
        rows = (line.partition("#")[0].split() for line in body.splitlines())
        sections[heading] += filter(None, rows)
    if not sections["[BLOCKS]"]:
        raise ValueError("it has no blocks")
    stated = {name: values[0] for name, *values in sections["[VERSION]"]}
    if (version := (int(stated["major"]), int(stated["minor"]))) < (1, 2):
        raise ValueError("its version is older than 1.2")
    era = (version >= (1, 4)) + (version >= (1, 5))
    definitions = {name: _defined(words) for name, *words in sections["[DEFINITIONS]"]}
    slow, fast = (float(definitions.get(f"{name}RasterTime", t)) for name, t in _RASTERS.items())
    shapes, tick = _shapes(sections["[SHAPES]"], era), definitions.get("BlockDurationRaster", 1e-5)

    def events(heading: str) -> Iterator[tuple[str, dict[str, str]]]:
        for number, *row in sections[heading]:
            yield number, dict(zip(_COLUMNS[heading][era].split(), row, strict=True))

    pulses = {"0": None} | {n: _pulse(row, shapes, fast) for n, row in events("[RF]")}
    gradients = {"0": None} | {n: _shaped(row, shapes, slow) for n, row in events("[GRADIENTS]")}
    for number, peak, rise, flat, fall, delay in sections["[TRAP]"]:
        times = 1e-6 * np.array([delay, rise, flat, fall], float).cumsum()
        gradients[number] = Gradient(times, float(peak) * np.array([0.0, 1, 1, 0]))
    adcs = {"0": None} | {
        number: Adc(1e-6 * float(delay), 1e-9 * float(dwell), int(samples))
        for number, samples, dwell, delay, *_ in sections["[ADC]"]
    }
    delays = {"0": 0.0} | {number: 1e-6 * float(wait) for number, wait in sections["[DELAYS]"]}
    chain = {number: links for number, *links in sections["[EXTENSIONS]"]}
    tables = {
        words[2]: {number: (words[1], fields) for number, *fields in rows}
        for heading, rows in sections.items()
        if (words := heading.split())[0] == "extension"
    }

    def linked(number: str = "0") -> Iterator[Extension]:
        for _ in range(len(chain) + 1):
            if number == "0":
                return
            table, row, number = chain[number]
            yield tables[table][row]
        raise ValueError("a list of extensions has no end")

    blocks = []
    for _, length, rf, x, y, z, readout, *extended in sections["[BLOCKS]"]:
        pulse, axes, adc = pulses[rf], [gradients[n] for n in (x, y, z)], adcs[readout]
        ends = (event.end for event in (pulse, *axes, adc) if event)
        duration = int(length) * float(tick) if era else max([delays[length], *ends])
        blocks.append(Block(duration, pulse, axes, adc, list(linked(*extended))))
    return definitions, blocks


def _defined(words: Row) -> Any:
    with suppress(ValueError):
        return np.array(words, float).squeeze()
    return " ".join(words)


def _shapes(rows: list[Row], era: int) -> dict[str, Floats]:
    """A packed shape lists its steps. One that stands twice is followed by its further count."""
    words, shapes, total = " ".join(word for row in rows for word in row), {}, 0
    for number, _, count, *listed in map(str.split, re.split("(?i)shape_id", words)[1:]):
        if not 0 < int(count) <= _MOST_SAMPLES - total:
            raise ValueError(f"shape {number} claims {count} samples")
        values, total = np.array(listed, float), total + int(count)
        if not era or len(values) != int(count):
            repeats, free = np.ones(len(values), int), 0
            for at in np.flatnonzero(np.diff(values) == 0).tolist():
                if at >= free:
                    repeats[at + 1], repeats[at + 2], free = 1 + int(values[at + 2]), 0, at + 3
            if repeats.sum(dtype=float) != int(count):
                raise ValueError(f"shape {number} does not have its {count} samples")
            values = values.repeat(repeats).cumsum()
        shapes[number] = values
    return shapes


def _pulse(row: dict[str, str], shapes: dict[str, Floats], raster: float) -> Pulse:
    signal = float(row["peak"]) * shapes[row["shape"]] * np.exp(2j * np.pi * shapes[row["phase"]])
    timed, delay = row.get("times", "0") != "0", 1e-6 * float(row["delay"])
    times = raster * (shapes[row["times"]] if timed else np.arange(len(signal)) + 0.5)
    top = times[abs(signal) >= 0.99999 * abs(signal).max()]
    centre = 1e-6 * float(row["centre"]) if "centre" in row else (top[0] + top[-1]) / 2
    flip, end = 360 * float(abs(np.trapezoid(signal, times))), times[-1] + raster / 2
    return Pulse(delay + centre, delay + end, flip, float(row["hertz"]), row.get("use", "u"))


def _shaped(row: dict[str, str], shapes: dict[str, Floats], raster: float) -> Gradient:
    """Without times of its own, its samples lie mid-raster. With -1, they lie on its edges too."""
    values, kind = float(row["peak"]) * shapes[row["shape"]], row.get("times", "0")
    if kind in ("0", "-1"):
        steps = 0.5 + np.arange(len(values)) * (1 if kind == "0" else 0.5)
        last = row.get("last", (3 * values[-1] - values[-2:][0]) / 2)
        steps = np.array([0, *steps, steps[-1] + 0.5])
        values = np.array([float(row.get("first", "nan")), *values, float(last)])
    else:
        steps = shapes[kind].reshape(values.shape)
    return Gradient(1e-6 * float(row["delay"]) + raster * steps, values)
