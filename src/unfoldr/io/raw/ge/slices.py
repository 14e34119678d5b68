"""The header's table of slices: which pass and slot each one has, and where it lies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.raw.ge.header import RawHeader
from unfoldr.io.raw.lines import Lines, grouped, numbered

_ENTRIES = 2048
_FIELDS = {"names": ["pass", "slot", "corners"], "formats": ["<i2", "<i2", ("<f4", (3, 3))]}
# The patient's left and posterior in the magnet's frame, head first, as in ge_to_ismrmrd.
_LYING = {
    "S": [(-1, 0), (0, -1)],
    "P": [(1, 0), (0, 1)],
    "DL": [(0, -1), (1, 0)],
    "DR": [(0, 1), (-1, 0)],
}


def place_slices(header: RawHeader, lines: Lines, volume: bool) -> Lines:
    """Turn passes and slots, held in ``repetition`` and ``slice``, into what those names mean.

    A place that is measured again gives a repetition. In a `volume` each pass is one slab. Slots
    that the table does not list are left out.
    """
    table, groups = _table(header), grouped(lines, "repetition", "slice")
    entries = {key: at for at, key in enumerate(table[["pass", "slot"]].tolist())}
    period = int(table["pass"].max(initial=0)) + 1  # The table may list only the first phase.
    rows = [entries.get((number % period, slot + 1), -1) for number, slot in groups]
    needed = min(len(rows), header.passes if volume else header["slices"])
    if sum(row >= 0 for row in rows) < needed:
        lines["slice"], lines["repetition"] = numbered(lines["repetition"], lines["slice"]), 0
        return lines

    corners = _in_patient(header, table["corners"].astype(float))
    known: dict[Any, tuple[int, int]] = {}
    kept = np.zeros(len(lines), bool)
    for at, row in zip(groups.values(), rows, strict=True):
        if row < 0:
            continue
        place = table["corners"][row].tobytes() if table["corners"][row].any() else row
        first, times = known.get(place, (row, 0))
        known[place], kept[at] = (first, times + 1), True
        lines["slice"][at], lines["repetition"][at] = first, times
        if corners is not None:
            slab = np.flatnonzero(table["pass"] == table["pass"][row])
            stack = corners[slab][np.argsort(table["slot"][slab])] if volume else corners
            centre, directions = _frame(corners[row], stack[:, 1:].mean(1))
            if volume:
                beside = header.length("thickness") / 2 * (header.slots % 2 == 0)
                centre = stack[:, 1:].mean((0, 1)) + beside * directions[2]
            lines["position"][at], lines["directions"][at] = centre, directions
    return np.asarray(lines[kept])


def _table(header: RawHeader) -> NDArray[Any]:
    """The entries that are in use. Their size has grown from 48 bytes to 76."""
    start, stop = header["table_at"], header["table_end"]
    size, rest = divmod(stop - start, _ENTRIES)
    if rest or size < 44 or not 0 < start < stop <= len(header.raw):
        return np.zeros(0, _FIELDS)  # type: ignore[call-overload]
    count = min(header["slices"] * max(header["zip"], 1), _ENTRIES)
    kind = np.dtype({**_FIELDS, "itemsize": size})  # type: ignore[call-overload]
    table = np.frombuffer(header.raw, kind, count, start)
    return np.asarray(table[(table["slot"] > 0) & (table["pass"] >= 0)])


def _in_patient(header: RawHeader, corners: NDArray[Any]) -> NDArray[Any] | None:
    """The corners in LPS, if one of the slices then lies where the image's own record says."""
    if header.position[2:] not in _LYING or not np.isfinite(corners).all():
        return None
    turn = np.eye(3)
    turn[:2, :2] = _LYING[header.position[2:]]
    if header.position.startswith("FF"):
        turn = turn @ np.diag([-1, 1, -1])
    stated = np.multiply(header["centre"], (-1, -1, 1))
    for shift in (-header["table_shift"], header["table_shift"]):
        moved = corners @ turn.T + (0, 0, shift)
        nearest = np.linalg.norm(moved[:, 1:].mean(1) - stated, axis=1).min()
        if nearest <= header.length("thickness", 1):
            return np.asarray(moved)
    return None


def _frame(corners: NDArray[Any], stack: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """A slice's centre and directions. Its normal runs along the `stack` of all their centres.

    The second corner lies along the readout from the first, and the third along the phase.
    """
    edges = corners[1:] - corners[0]
    edges /= np.linalg.norm(edges, axis=1, keepdims=True)
    normal = np.cross(*edges)
    normal *= -1 if normal @ (stack[-1] - stack[0]) < 0 else 1
    return corners[1:].mean(0), np.vstack([edges, normal])
