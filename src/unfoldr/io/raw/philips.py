"""Philips' export: a ``.list`` of text that describes each vector in a ``.data`` of samples."""

import math
import re
from array import array
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.assembly import assemble
from unfoldr.io.raw.lines import (
    LINE,
    MAX_LINES,
    Encoding,
    Fetch,
    Lines,
    Readouts,
    Role,
    grouped,
    having,
    image_lines,
    kept_samples,
    some_images,
    unsupported,
)
from unfoldr.io.reading import Choices, check_length, cut_off
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.scan import Scan

_TITLE = re.compile(rb"DATA DESCRIPTION FILE|^# *typ +mix ", re.MULTILINE)
_COLUMNS = "mix dyn card echo loca chan extr1 extr2 ky kz n.a. aver sign rf grad enc rtop rr"
_TYPES = "STD", "NOI", "PHX"
_IMAGE, _NOISE, _EPI_CORRECTION, _OTHER = range(4)
_COUNTERS = {
    "repetition": "dyn",
    "time": "card",
    "echo": "echo",
    "slice": "loca",
    "average": "aver",
    "ky": "ky",
    "kz": "kz",
}
_SETS = "mix", "extr1", "extr2"
_MOST_SENSE = 32


@dataclass(frozen=True)
class _Settings:
    """The list's general lines, by name and then by mix, echo and location."""

    values: Mapping[str, Mapping[tuple[int, ...], tuple[float, ...]]]

    def get(self, name: str, mix: int = 0, echo: int = 0, loca: int = 0) -> tuple[float, ...]:
        """A setting that is not given for this location or echo holds for them all."""
        given = self.values.get(name, {})
        keys = (mix, echo, loca), (mix, 0, loca), (mix, echo, 0), (mix, 0, 0), *given
        return next((given[key] for key in keys if key in given), ())

    def number(self, name: str, default: float) -> float:
        return (self.get(name) or (default,))[0]


class _SenseKSpace(KSpace):
    """A plane of a SENSE scan, whose reference scan the export leaves out."""

    def calibration(self, least: int) -> Tensor:
        if self.reference is None:
            raise UnfoldrError(
                "This is a Philips SENSE scan, and its export holds no reference scan to unfold "
                "it with.",
                "Give one with --reference or --maps, or use --method zero-filled.",
            )
        return super().calibration(least)


def read_philips(path: Path, choices: Choices, resources: ExitStack) -> Scan | None:
    listing = _partner(path, ".list") if path.suffix.lower() == ".data" else path
    with listing.open("rb") as file:
        if not _TITLE.search(file.read(2**15)):
            return None
    settings, vectors = _parse(listing)
    _check_supported(settings, vectors)
    data = _partner(listing, ".data")
    check_length(data, int((vectors["offset"] + vectors["size"]).max()))
    readouts, sense = _readouts(settings, vectors, resources.enter_context(data.open("rb")))
    scan = assemble(readouts, resources)
    if not sense:
        return scan
    return replace(scan, read=lambda position: _SenseKSpace(**vars(scan.read(position))))


def _partner(path: Path, suffix: str) -> Path:
    for partner in map(path.with_suffix, (suffix, suffix.upper())):
        if partner.is_file():
            return partner
    raise UnfoldrError(
        f"A Philips export is a pair of files, and {path.stem}{suffix} is missing.",
        "Put the .list and the .data side by side, under one name.",
    )


def _parse(path: Path) -> tuple[_Settings, NDArray[Any]]:
    """The settings, and a record for each vector. Its comments name the columns."""
    settings: dict[str, dict[tuple[int, ...], tuple[float, ...]]] = {}
    columns, numbers = [*_COLUMNS.split(), "size", "offset"], array("q")
    begun = ended = False
    with path.open(encoding="latin-1") as file:
        for text in file:
            words = text.split()
            if text.startswith("#"):
                columns = words[2:] if words[1:3] == ["typ", "mix"] and not numbers else columns
                begun |= "START OF DATA VECTOR INDEX" in text
                ended |= "END OF DATA" in text
            elif text.startswith("."):
                name, _, values = text.partition(":")
                _, *place, name = name.split(maxsplit=4)
                if re.fullmatch(r"[-+.\deE\s]+", values):
                    given = settings.setdefault(name.strip(), {})
                    given[tuple(map(int, place))] = tuple(map(float, values.split()))
            elif words:
                if len(words) != 1 + len(columns):
                    raise cut_off(f"a row has {len(words)} of its {1 + len(columns)} columns")
                if len(numbers) > MAX_LINES * len(words):
                    raise UnfoldrError(f"The list has over {MAX_LINES:,} rows.", "Split the scan.")
                kind = _TYPES.index(words[0]) if words[0] in _TYPES else _OTHER
                numbers.extend([kind, *map(int, words[1:])])
    if not numbers or (begun and not ended):
        raise cut_off("its index of vectors has no end")
    table = np.frombuffer(numbers, np.int64).reshape(-1, 1 + len(columns))
    names = "typ", *_COLUMNS.split(), "size", "offset"
    vectors = np.zeros(len(table), [(name, "i8") for name in names])
    for name, values_of_all in zip(("typ", *columns), table.T, strict=True):
        if name in names:
            vectors[name] = values_of_all
    for name in {*_SETS, *_COUNTERS.values(), "sign"} - {"loca"}:
        vectors[name][vectors["typ"] == _NOISE] = 0  # Noise may have any value there.
    return _Settings(settings), vectors


def _check_supported(settings: _Settings, vectors: NDArray[Any]) -> None:
    if settings.get("t_range") or settings.get("F-resolution"):
        raise unsupported("spectroscopy")
    image = vectors[vectors["typ"] == _IMAGE]
    zigzag = any(np.ptp(image["sign"][at]) for at in grouped(image, "mix", "echo").values())
    train = image["grad"].any() or (vectors["typ"] == _EPI_CORRECTION).any()
    if (zigzag and train) or settings.number("number_of_gradient_echoes", 1) > 1:
        raise unsupported("EPI (echo-planar)")


def _readouts(settings: _Settings, vectors: NDArray[Any], file: BinaryIO) -> tuple[Readouts, bool]:
    """The readouts, and whether SENSE has undersampled them."""
    channels = _by_readout(vectors)
    firsts = vectors[[each[0] for each in channels]]
    lines = np.zeros(len(firsts), LINE)
    lines["address"] = np.arange(len(lines))
    lines["role"] = np.select(
        [firsts["typ"] == _IMAGE, firsts["typ"] == _NOISE], [Role.IMAGE, Role.NOISE]
    )
    for ours, theirs in _COUNTERS.items():
        lines[ours] = firsts[theirs]
    lines["set"] = np.unique(firsts[list(_SETS)], return_inverse=True)[1]
    lines["coils"], lines["samples"] = list(map(len, channels)), firsts["size"] // 8
    lines["reversed"], lines["trigger"] = firsts["sign"] < 0, firsts["rtop"]
    lines["centre"] = lines["samples"] // 2
    for (mix, echo, samples), at in grouped(firsts, "mix", "echo", "size").items():
        if (span := settings.get("kx_range", mix, echo)) and span[1] + 1 - span[0] == samples // 8:
            lines["centre"][at] = -span[0]

    # A range that runs backwards is read in reverse order, which mirrors the axis in k-space too.
    signs = [
        -1 if (span := settings.get(f"{axis}_range")) and span[0] > span[1] else 1 for axis in "XYZ"
    ]
    if signs[0] < 0:
        symmetric = lines["centre"] == lines["samples"] // 2
        lines["centre"] = np.where(
            symmetric, lines["centre"], lines["samples"] - 1 - lines["centre"]
        )

    def fetch(lines: Lines) -> Iterator[NDArray[np.complex64]]:
        for address, count in lines[["address", "samples"]].tolist():
            samples = np.empty((len(channels[address]), count), "<c8")
            for row, offset in zip(samples, vectors["offset"][channels[address]], strict=True):
                file.seek(offset)
                file.readinto(row.data)  # type: ignore[attr-defined]
            yield samples[:, :: signs[0]]

    image = image_lines(lines)
    reach = np.maximum(image["centre"], image["samples"] - image["centre"]).max()
    axes, factors = [_axis(settings, "X", 2 * int(reach))[0]], []
    for axis, name, sign in zip("YZ", ("ky", "kz"), signs[1:], strict=True):
        step = int(np.gcd.reduce(image[name]))
        encoding, spacing = _axis(settings, axis, 0)
        spacing = 1 if step == spacing else spacing  # The counters have the gaps already.
        lines[name] *= sign * spacing
        first, last = (int(end(image[name] * sign * spacing)) for end in (np.min, np.max))
        size = 2 * max(-first, last + max(step, 1) * spacing)
        axes.append(
            replace(encoding, encoded=size, shown=encoding.shown or size, limits=(first, last))
        )
        factors.append(settings.number(f"{axis}-direction SENSE factor", 1))
    notes = []
    if sense := max(factors) > 1:
        notes.append(f"It is a SENSE scan at {math.prod(factors):g}×, without its reference scan.")
    for index, (sign, encoding) in enumerate(zip(signs, axes, strict=True)):
        _offset(lines, firsts, fetch, settings, index, sign / encoding.grid)
    if lines["offset"].any():
        notes.append("The picture is moved to where the list's coordinate ranges put it.")
    header = Header("philips", notes=tuple(notes))
    return Readouts(lines, fetch, (axes[0], axes[1], axes[2]), header), sense


def _by_readout(vectors: NDArray[Any]) -> list[NDArray[np.intp]]:
    """The vectors of each readout, by channel. Readouts come in the order of their samples."""
    readouts = []
    for at in grouped(vectors, "typ", *_SETS, *_COUNTERS.values(), "sign", "size").values():
        at = at[np.argsort(vectors["chan"][at], kind="stable")]
        channels = vectors["chan"][at]
        repeat = np.arange(len(at)) - np.searchsorted(channels, channels)
        readouts += [at[repeat == each] for each in range(repeat.max() + 1)]
    return sorted(readouts, key=lambda at: at[0])


def _axis(settings: _Settings, axis: str, encoded: int) -> tuple[Encoding, int]:
    """An axis with k = 0 at counter 0, and how many of its steps lie between two counters.

    The transform's length is the resolution times the oversampling, over the SENSE factor. The
    next whole factor gives a grid that holds both the measured lines and the unfolded view.
    """
    resolution = settings.number(f"{axis}-resolution", 0)
    oversampling = settings.number(f"k{axis.lower()}_oversample_factor", 1)
    sense = settings.number(f"{axis}-direction SENSE factor", 1) if axis != "X" else 1
    if not (0 < oversampling < 100 and 0 < sense <= _MOST_SENSE and 0 <= resolution < 2**31):
        raise UnfoldrError(
            f"Its {axis} axis claims a resolution of {resolution:g}, an oversampling of "
            f"{oversampling:g} and a SENSE factor of {sense:g}.",
            "The list is damaged. Export it again.",
        )
    span, spacing = settings.get(f"{axis}_range"), math.ceil(sense - 1e-3)
    shown = round(abs(span[1] - span[0]) + 1 if span else resolution or encoded / oversampling)
    length = spacing * round(resolution * oversampling / max(sense, 1))
    return Encoding(encoded, shown, length=length), spacing


def _offset(
    lines: Lines, firsts: NDArray[Any], fetch: Fetch, settings: _Settings, index: int, unit: float
) -> None:
    """Give each line the centre of its picture along an axis, from the coordinate ranges.

    The list does not give the sign of its transform's exponent, so a range could lie on either
    side. The side is taken that brings the object nearer to the middle of the picture.
    """
    for place, at in grouped(firsts, "mix", "echo", "loca").items():
        if span := settings.get(f"{'XYZ'[index]}_range", *place):
            half = (abs(span[1] - span[0]) + 1) // 2
            lines["offset"][at, index] = (span[0] + math.copysign(half, unit)) * unit
    offsets = lines["offset"][:, index]
    if np.allclose(2 * offsets, np.round(2 * offsets), atol=3 * abs(unit)):
        return  # Both sides are the same, to a pixel.
    scores = np.zeros(2)
    forward = lines[having(lines, Role.IMAGE)]
    forward = forward[forward["reversed"] == forward["reversed"].min()]
    for own in some_images(forward, 4):
        moment, step = _neighbour_product(own, fetch, index)
        scores += (
            moment * np.exp(2j * np.pi * step * own["offset"][0, index] * np.array([1, -1]))
        ).real
    if scores[1] > scores[0]:
        offsets *= -1


def _neighbour_product(lines: Lines, fetch: Fetch, index: int) -> tuple[complex, int]:
    """``Σ k[n + step] conj(k[n])`` about the centre. Its phase is the object's centre of mass."""
    lines = lines[np.argsort(np.hypot(lines["ky"], lines["kz"]), kind="stable")[:64]]
    places = map(tuple, lines[["ky", "kz"]].tolist())
    samples = dict(zip(places, kept_samples(lines, fetch), strict=True))
    if not index:
        return sum(complex(np.vdot(line[:, :-1], line[:, 1:])) for line in samples.values()), 1
    step = int(np.gcd.reduce(lines[("ky", "kz")[index - 1]]))
    dy, dz = (step, 0) if index == 1 else (0, step)
    pairs = ((line, samples.get((ky + dy, kz + dz))) for (ky, kz), line in samples.items())
    return sum(complex(np.vdot(a, b)) for a, b in pairs if b is not None), step
