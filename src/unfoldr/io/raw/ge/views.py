"""From GE's views, as both kinds of file number them, to readouts."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.assembly import assemble
from unfoldr.io.raw.ge.header import RawHeader
from unfoldr.io.raw.ge.slices import place_slices
from unfoldr.io.raw.lines import LINE, PLAIN, Fetch, Lines, Role, grouped, unsupported
from unfoldr.io.raw.readouts import Encoding, Readouts
from unfoldr.io.reading import Choices, damaged
from unfoldr.mri.data.scan import Scan

# Of the collection flags. With the first, the scanner's own reconstruction is to do the chopping.
_NOT_CHOPPED, _VOLUME, _NO_PHASE_WRAP, _NO_FREQUENCY_WRAP, _HALF_ECHO = 1, 0x40, 0x100, 0x200, 0x800
_FLIPPED_PHASE, _FLIPPED_READOUT = 0x6, 0x18  # Of the acquisition flags: for even or odd echoes.
_ASSET_SCAN, _MOST_ASSET = 2, 8
_PROBED_COILS = 8


def new_lines(header: RawHeader, *counters: NDArray[Any]) -> Lines:
    """From the numbers of their passes, their slots in those, their echoes and their views."""
    lines = np.zeros(len(counters[0]), LINE)
    if not len(lines):
        raise UnfoldrError("The file holds no views, or only zeros.", "Export the scan again.")
    lines["repetition"], lines["slice"], lines["echo"], lines["ky"] = counters
    lines["ky"] -= 1
    lines["role"], lines["coils"], lines["samples"] = Role.IMAGE, header.coils, header["samples"]
    return lines


@np.errstate(all="ignore")
def ge_scan(
    header: RawHeader,
    lines: Lines,
    fetch: Fetch,
    choices: Choices,
    resources: ExitStack,
    transformed: bool = False,
) -> Scan:
    """The scan of some `new_lines`. A 3-D one may have been `transformed` across its slab."""
    flags, notes = header["collection_flags"], list[str]()
    centres, across = _across_slots(header, lines, fetch)
    volume = bool(flags & _VOLUME) and len(across) > 1 and not (transformed and _are_slices(across))
    strongest = centres[np.linalg.norm(across, axis=1).argmax()]
    probe = lines[np.all([lines[name] == strongest[name] for name in ("repetition", "slice")], 0)]
    views = _count_views(header, probe[probe["echo"] == strongest["echo"]], fetch)
    x, y = _readout(header, lines, across), _phase(header, views)
    lines = _unflipped(header, lines[lines["ky"] < views], probe[probe["ky"] < views], fetch, y)
    if extra := (probe["ky"] >= views).sum():
        notes.append(f"{extra} views that follow those of each image were skipped.")

    chopped, depth = ["ky"] * (not flags & _NOT_CHOPPED), header.slots if volume else 1
    if volume:
        lines = lines[lines["slice"] < depth]
        lines["kz"], lines["slice"] = lines["slice"], 0
        chopped += ["kz"] * _alternates(across, centres["slice"])
    thickness = depth * header.length("thickness")
    z = Encoding(depth, depth, thickness, thickness, depth // 2)
    if header["asset"] == _ASSET_SCAN:
        y = _unfolded(header, lines, y, "ky" in chopped, notes)
    lines = place_slices(header, lines, volume)
    readouts = Readouts(lines, fetch, (x, y, z), header.described(notes), chopped=tuple(chopped))
    return assemble(readouts, resources, choices)


def _across_slots(header: RawHeader, lines: Lines, fetch: Fetch) -> tuple[Lines, NDArray[Any]]:
    """A view near the centre in each slot of the first pass, and its samples ``(slot, all)``."""
    first = lines[next(iter(grouped(lines, "repetition", "echo").values()))]
    first = first[first["slice"] < max(header.slots, first["slice"].min() + 1)]
    middle = header["rows"] - 1 - header["overscans"] if header["overscans"] else header["rows"] / 2
    centres = first[first["ky"] == first["ky"][abs(first["ky"] - middle).argmin()]]
    return centres, _samples(centres, fetch).reshape(len(centres), -1)


def _samples(lines: Lines, fetch: Fetch) -> NDArray[Any]:
    """Those of a few coils, ``(line, coil, sample)``."""
    step = -(-int(lines["coils"][0]) // _PROBED_COILS)
    return np.array([each[::step].astype(complex) for each in fetch(lines)])


def _are_slices(across: NDArray[Any]) -> bool:
    """Whether the slots are image space, whose power is spread more evenly than its transform's."""
    given, other = ((abs(each) ** 2).sum(1) for each in (across, np.fft.fft(across, axis=0)))
    return bool(np.square(given / given.sum()).sum() < np.square(other / other.sum()).sum())


def _alternates(across: NDArray[Any], slots: Lines) -> bool:
    """Whether odd partitions are negated. Neighbours agree in sign if the slab's middle is full.

    The header has a flag for it, which scans with ARC do not heed.
    """
    (pairs,) = np.nonzero(np.diff(slots) == 1)
    return bool(np.vdot(across[pairs], across[pairs + 1]).real < 0)


def _count_views(header: RawHeader, probe: Lines, fetch: Fetch) -> int:
    """How many rows the image has. With ARC the header's frames count only the measured ones.

    A fast spin echo may add a train of unencoded views. They are all strong, as is the centre, and
    the image's last views lie low between the two.
    """
    stated, rows = header["frames"] + header["overscans"], header["rows"] - 1
    if not 0 < header["frames"] <= rows or not 0 <= header["overscans"] < rows:
        raise damaged(f"it claims {stated} views, and has room for {rows}")
    if stated <= rows and (probe["ky"] < stated).sum() == stated:
        probe, rows = probe[:stated], stated
    levels = np.linalg.norm(_samples(probe, fetch), axis=(1, 2))
    for at in range(len(levels) // 2 + 2, len(levels) - 1):
        sides = levels[:at].max(), levels[at], np.median(levels[at:])
        if min(sides) > PLAIN * levels[at - 2 : at].max():
            return int(probe["ky"][at])
    return int(rows)


def _readout(header: RawHeader, lines: Lines, across: NDArray[Any]) -> Encoding:
    """A partial echo lacks its early samples. Not every sequence sets the flag for it."""
    flags, width = header["collection_flags"], header["samples"]
    oversampling = 2 if flags & _NO_FREQUENCY_WRAP else 1
    whole = oversampling * round(header.length("matrix"))
    echo = int(np.linalg.norm(across.reshape(-1, width), axis=0).argmax())
    if flags & _HALF_ECHO and not width <= whole < 2 * width:
        whole = 2 * max(echo, width - echo)
    early = width - whole // 2
    if width < whole < 2 * width and (flags & _HALF_ECHO or echo < (early + width // 2) / 2):
        lines["centre"], width = early, whole
    fov = header.length("fov")
    return Encoding(width, width // oversampling, fov * oversampling, fov)


def _phase(header: RawHeader, views: int) -> Encoding:
    """Partial Fourier measures half of the matrix, and then the overscans."""
    size = 2 * (views - header["overscans"]) if 0 < 2 * header["overscans"] < views else views
    oversampling = 2 if header["collection_flags"] & _NO_PHASE_WRAP else 1
    fov = header.length("fov") * header.length("phase_scale", 1)
    return Encoding(size, size // oversampling, fov * oversampling, fov, size // 2, (0, views - 1))


def _unflipped(header: RawHeader, lines: Lines, probe: Lines, fetch: Fetch, y: Encoding) -> Lines:
    """Where every second echo may run backwards, take the way in which it looks like the first."""
    flags, echoes = header["acquisition_flags"], grouped(probe, "echo")
    if not flags & (_FLIPPED_PHASE | _FLIPPED_READOUT) or not {(0,), (1,)} <= set(echoes):
        return lines
    first, second = (_samples(probe[echoes[echo,]], fetch) for echo in (0, 1))

    def is_mirrored(axis: int, other: int) -> bool:
        one, two = (np.linalg.norm(np.fft.fft(k, axis=axis), axis=other) for k in (first, second))
        along = 0 if axis == 0 else 1
        mirrored = np.roll(np.flip(two, along), 1, along)
        return one.shape == two.shape and bool(np.vdot(one, mirrored) > np.vdot(one, two))

    odd = lines["echo"] % 2 == 1
    if flags & _FLIPPED_READOUT and is_mirrored(2, 0):
        lines["reversed"] = odd
    if flags & _FLIPPED_PHASE and is_mirrored(0, 2):
        lines["ky"][odd] = y.encoded - 1 - lines["ky"][odd]
    return lines


def _unfolded(
    header: RawHeader, lines: Lines, y: Encoding, chopped: bool, notes: list[str]
) -> Encoding:
    """ASSET stores its views with no gaps. The next whole factor gives a grid that holds them."""
    if header.length("asset_kz", 1) < 1 and lines["kz"].any():
        raise unsupported("GE ASSET across the slab")
    share = header.length("asset_ky", 1)
    if not 1 / _MOST_ASSET <= share < 1 or np.diff(np.unique(lines["ky"])).max(initial=1) > 1:
        return y
    step = int(np.ceil(1 / share - 1e-3))
    lines["ky"] *= step
    if chopped and step % 2 == 0:  # The negated views now have even counters.
        lines["offset"][:, 1] = 0.5 / step
    notes.append(f"It is an ASSET scan at {1 / share:.3g}×, without its calibration scan.")
    fovs, limits = (y.encoded_fov * share * step, y.shown_fov), (0, int(lines["ky"].max()))
    return Encoding(y.encoded * step, round(y.shown / share), *fovs, y.centre * step, limits)
