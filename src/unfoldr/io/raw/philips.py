"""Philips' export: a ``.list`` of text that describes each vector in a ``.data`` of samples."""

import math
import os
import re
from array import array
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.assembly import assemble
from unfoldr.io.raw.lines import LINE, MAX_LINES, Lines, Role, grouped, image_lines, unsupported
from unfoldr.io.raw.readouts import Encoding, Readouts
from unfoldr.io.reading import Choices, cut_off, damaged, parsing, partner
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.header import Header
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
_PLACE = "mix", "echo", "loca"
_PAIR = "A Philips export is a pair of files. Put the .list and the .data side by side."
_MOST_SENSE = 32
_SECTOR = 512  # The scanner fills the last sector of a .data file with zeros.


@dataclass(frozen=True)
class _Settings:
    """The list's general lines, by name and then by mix, echo and location."""

    values: Mapping[str, Mapping[tuple[int, ...], tuple[float, ...]]]

    def get(self, name: str, mix: int = 0, echo: int = 0, loca: int = 0) -> tuple[float, ...]:
        """A setting that is not given for this location or echo holds for them all."""
        given = self.values.get(name, {})
        keys = (mix, echo, loca), (mix, 0, loca), (mix, echo, 0), (mix, 0, 0), *given
        return next((given[key] for key in keys if key in given), ())

    def number(self, name: str, default: float, *place: int) -> float:
        return (self.get(name, *place) or (default,))[0]


class _Sense(Cartesian):
    """The lines of a SENSE scan, whose reference scan the export leaves out."""

    def lack_of_acs(self, block: tuple[int, ...], least: int) -> tuple[str, str]:
        return (
            "This is a Philips SENSE scan, and its export holds no reference scan to unfold it "
            "with.",
            "Give one with --reference or --maps, or use --method zero-filled.",
        )


def read_philips(path: Path, choices: Choices, resources: ExitStack) -> Scan | None:
    listing = partner(path, ".list", _PAIR) if path.suffix.lower() == ".data" else path
    with listing.open("rb") as file:
        if not _TITLE.search(file.read(2**15)):
            return None
    settings, vectors = _parse(listing)
    _check_supported(settings, vectors)
    data = resources.enter_context(partner(listing, ".data", _PAIR).open("rb"))
    _check_pair(vectors, data)
    readouts, sense = _readouts(settings, vectors, data)
    scan = assemble(readouts, resources, Choices())
    if not sense:
        return scan
    return scan.changed(lambda it, _: replace(it, sampling=_Sense(it.mask, it.sampling.extent)))


def _check_pair(vectors: NDArray[Any], data: BinaryIO) -> None:
    """The list's vectors must account for the whole of the ``.data`` file."""
    needed = int((vectors["offset"] + vectors["size"].astype(float)).max())
    size = data.seek(0, os.SEEK_END)
    data.seek(min(needed, size))
    if not 0 <= size - needed < _SECTOR or any(data.read()):
        raise UnfoldrError(
            f"The .data file {'is cut off, or ' * (size < needed)}belongs to another list: it has "
            f"{size:,} bytes, and this list claims {needed:,}.",
            "Export the .list and the .data again, together.",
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
                label, _, values = text.partition(":")
                if re.fullmatch(r"[-+.\deE\s]+", values):
                    with parsing():
                        _, *place, name = label.strip().split(maxsplit=4)
                        key, found = tuple(map(int, place)), tuple(map(float, values.split()))
                    if name.endswith("_range") and [abs(n) < 2**31 for n in found] != [True] * 2:
                        raise damaged(f"its {name} is {values.strip()}")
                    settings.setdefault(name, {})[key] = found
            elif words:
                if len(words) != 1 + len(columns):
                    raise cut_off(f"a row has {len(words)} of its {1 + len(columns)} columns")
                if len(numbers) > MAX_LINES * len(words):
                    raise UnfoldrError(f"The list has over {MAX_LINES:,} rows.", "Split the scan.")
                kind = _TYPES.index(words[0]) if words[0] in _TYPES else _OTHER
                try:
                    numbers.extend([kind, *map(int, words[1:])])
                except (ValueError, OverflowError) as error:
                    raise damaged("a row of its index is not all whole numbers") from error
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
    if min(vectors["offset"].min(), vectors["size"].min()) < 0 or (vectors["size"] % 8).any():
        raise damaged("a vector has an impossible size or offset")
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
    lines["role"] = np.take([Role.IMAGE, Role.NOISE, Role.PHASE_CORRECTION, 0], firsts["typ"])
    for ours, theirs in _COUNTERS.items():
        lines[ours] = firsts[theirs]
    lines["set"] = np.unique(firsts[list(_SETS)], return_inverse=True)[1]
    lines["coils"], lines["samples"] = list(map(len, channels)), firsts["size"] // 8
    lines["reversed"], lines["trigger"] = firsts["sign"] < 0, firsts["rtop"]
    lines["centre"] = lines["samples"] // 2
    for (mix, echo, samples), at in grouped(firsts, "mix", "echo", "size").items():
        if (span := settings.get("kx_range", mix, echo)) and span[1] + 1 - span[0] == samples // 8:
            lines["centre"][at] = -span[0]

    image, places = image_lines(lines), grouped(firsts[firsts["typ"] == _IMAGE], *_PLACE)
    matrices = {tuple(_axis(settings, axis, place) for axis in "XYZ") for place in places}
    if len(matrices) > 1:
        raise UnfoldrError(
            "Its mixes, echoes or locations have different matrices.", "Export them one by one."
        )
    signs, middles = _ranges(settings, firsts)
    (x, _), *phases = matrices.pop()

    # Mirrored, the first sample of a full, even axis lies past its end, and wraps round.
    mirrored = signs[:, 0] < 0
    wrapped = mirrored & (2 * lines["centre"] == lines["samples"]) & (lines["samples"] >= x.length)
    lines["centre"] += (mirrored & ~wrapped) * (lines["samples"] - 1 - 2 * lines["centre"])
    rolls = wrapped * np.where(lines["reversed"], -1, 1)

    def fetch(lines: Lines) -> Iterator[NDArray[np.complex64]]:
        for address, count in lines[["address", "samples"]].tolist():
            samples = np.empty((len(channels[address]), count), "<c8")
            for row, offset in zip(samples, vectors["offset"][channels[address]], strict=True):
                file.seek(offset)
                file.readinto(row.data)  # type: ignore[attr-defined]
            yield np.roll(samples[:, ::-1], rolls[address], 1) if mirrored[address] else samples

    own = lines[image["address"]]
    width = 2 * int(np.maximum(own["centre"], own["samples"] - own["centre"]).max())
    unpadded = round(width / settings.number("kx_oversample_factor", 1, *next(iter(places))))
    axes = [replace(x, encoded=width, shown=x.shown or unpadded)]
    for (axis, spacing), name, sign in zip(phases, ("ky", "kz"), signs.T[1:], strict=True):
        step = int(np.gcd.reduce(image[name]))
        spacing = 1 if step == spacing else spacing  # The counters have the gaps already.
        lines[name] *= sign * spacing
        lines[name][(sign < 0) & (2 * lines[name] == axis.length)] *= -1
        first, last = (int(end(lines[name][image["address"]])) for end in (np.min, np.max))
        size = 2 * max(-first, last + max(step, 1) * spacing)
        axes.append(replace(axis, encoded=size, shown=axis.shown or size, limits=(first, last)))
    lines["offset"] = middles / [max(axis.grid, 1) for axis in axes]

    factors = [settings.number(f"{axis}-direction SENSE factor", 1) for axis in "YZ"]
    notes = []
    if sense := max(factors) > 1:
        notes.append(f"It is a SENSE scan at {math.prod(factors):g}×, without its reference scan.")
    if lines["offset"].any():
        notes.append("The image is moved to where the list's coordinate ranges put it.")
    header = Header("philips", notes=tuple(notes))
    return Readouts(lines, fetch, (axes[0], axes[1], axes[2]), header), sense


def _ranges(settings: _Settings, vectors: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The direction of each vector's image along x, y and z, and the pixel at its middle.

    A range that runs backwards is read in reverse order, which mirrors the axis in k-space too.
    The middle is counted after that.
    """
    signs, middles = np.ones((len(vectors), 3), np.int32), np.zeros((len(vectors), 3))
    for place, at in grouped(vectors, *_PLACE).items():
        for index, axis in enumerate("XYZ"):
            if span := settings.get(f"{axis}_range", *place):
                signs[at, index] = sign = -1 if span[0] > span[1] else 1
                middles[at, index] = sign * span[0] + (abs(span[1] - span[0]) + 1) // 2
    return signs, middles


def _by_readout(vectors: NDArray[Any]) -> list[NDArray[np.intp]]:
    """The vectors of each readout, by channel. Readouts come in the order of their samples."""
    readouts = []
    for at in grouped(vectors, "typ", *_SETS, *_COUNTERS.values(), "sign", "size").values():
        at = at[np.argsort(vectors["chan"][at], kind="stable")]
        channels = vectors["chan"][at]
        repeat = np.arange(len(at)) - np.searchsorted(channels, channels)
        readouts += [at[repeat == each] for each in range(repeat.max() + 1)]
    return sorted(readouts, key=lambda at: at[0])


def _axis(settings: _Settings, axis: str, place: tuple[int, ...]) -> tuple[Encoding, int]:
    """The image's size along an axis, and how many steps of its grid lie between two counters.

    The transform's length is the resolution times the oversampling, over the SENSE factor. The
    next whole factor gives a grid that holds both the measured lines and the unfolded view.
    """
    resolution = settings.number(f"{axis}-resolution", 0, *place)
    oversampling = settings.number(f"k{axis.lower()}_oversample_factor", 1, *place)
    sense = settings.number(f"{axis}-direction SENSE factor", 1) if axis != "X" else 1
    if not (0 < oversampling < 100 and 0 < sense <= _MOST_SENSE and 0 <= resolution < 2**31):
        raise UnfoldrError(
            f"Its {axis} axis claims a resolution of {resolution:g}, an oversampling of "
            f"{oversampling:g} and a SENSE factor of {sense:g}.",
            "The list is damaged. Export it again.",
        )
    span, spacing = settings.get(f"{axis}_range", *place), math.ceil(sense - 1e-3)
    shown = round(abs(span[1] - span[0]) + 1 if span else resolution)
    length = spacing * round(resolution * oversampling / max(sense, 1))
    return Encoding(0, shown, length=length), spacing
