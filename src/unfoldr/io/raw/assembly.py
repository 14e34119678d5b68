"""From a table of readouts to a scan: its axes, its slice order, its geometry and its notes."""

import math
from contextlib import ExitStack
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.fourier import central
from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import (
    COUNTERS,
    Encoding,
    Fetch,
    Lines,
    Role,
    grouped,
    having,
    image_lines,
    noise_covariance,
    unsupported,
    with_forward_centres,
)
from unfoldr.io.raw.sorting import Encodings, Sorter
from unfoldr.mri.data.geometry import Geometry
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.scan import Position, Scan, check_size

_MAX_EMPTINESS = 512
"""How many times more samples a header's matrix may have than the file holds."""


def assemble(
    lines: Lines, fetch: Fetch, encodings: Encodings, header: Header, resources: ExitStack
) -> Scan:
    """The scan that `lines` hold. Segments and averages merge, and other counters become axes."""
    image = image_lines(lines)
    coils, (x, y, z) = int(image["coils"][0]), encodings
    if np.ptp(image["ky"]) == 0:
        raise unsupported("spectroscopy or other phase-less (one line of k-space)")
    if not (three_d := np.ptp(image["kz"]) > 0):
        z = Encoding(1, 1, z.shown_fov, z.shown_fov, int(image["kz"][0]))
    encodings = x, y, z
    lines, notes = _screened(lines, coils, encodings)
    noise = noise_covariance(lines[having(lines, Role.NOISE)], fetch, float(image["dwell"][0]))
    lines = with_forward_centres(lines[~having(lines, Role.NOISE)], fetch, (y.centre, z.centre))
    image, reference = (lines[having(lines, role)] for role in (Role.IMAGE, Role.REFERENCE))

    values = {counter: np.unique(image[counter]) for counter in COUNTERS}
    values["slice"], geometry = _slices(image, encodings)
    count = math.prod(map(len, values.values()))
    _check_plausible(image, encodings, count)
    planes, references = grouped(image, *COUNTERS), grouped(reference, *COUNTERS)
    first_references = {key[-1]: key for key in reversed(references)}
    if empty := count - len(planes):
        notes.append(f"{empty} of the {count} images have no lines, and are left empty.")
    if noise is not None:
        notes.append("Its noise scan is used to whiten the coils.")
    gridder = Sorter.of(image, fetch, encodings, noise, resources)

    def read(position: Position) -> KSpace:
        key = tuple(int(values[counter][position.get(counter, 0)]) for counter in COUNTERS)
        own = image[planes.get(key, [])]
        donor = key if key in references else first_references.get(key[-1], ())
        calibration = reference[references.get(donor, [])]
        if donor == key and having(calibration, Role.IMAGE).all():
            calibration = calibration[:0]  # It is embedded.
        if three_d:
            return gridder.across(position["x"], key, own, calibration)
        return gridder.plane(own, calibration)

    axes = {counter: len(found) for counter, found in values.items() if len(found) > 1}
    order = (*axes, "coil", *(("kz", "ky", "kx") if three_d else ("ky", "kx")))
    axes |= {"x": x.kept} if three_d else {}
    second = z if three_d else gridder.readout
    crop = central(y.grid, y.kept), central(second.grid, second.kept)
    header = replace(header, geometry=geometry, notes=(*header.notes, *notes))
    return Scan(header, axes, coils, (y.grid, second.grid), read, order, crop)


def check_finished(lines: Lines, last: int) -> None:
    """Refuse a scan that stops well before its `last` line, lest it pass for partial Fourier."""
    image = image_lines(lines)
    final = np.all([image[counter] == image[counter][-1] for counter in COUNTERS], 0)
    measured = np.unique(image["ky"][final])
    if measured[-1] + 2 * np.diff(measured).max(initial=1) < last and np.ptp(image["ky"]):
        raise UnfoldrError(
            f"The scan is cut off: it stops at line {measured[-1]} of {last}, with no end mark.",
            "Export or acquire it again.",
        )


def _screened(lines: Lines, coils: int, encodings: Encodings) -> tuple[Lines, list[str]]:
    """The lines that can be used, and notes on the others."""
    _, y, z = encodings
    image = having(lines, Role.IMAGE)
    foreign = (lines["coils"] != coils) & (lines["role"] != 0)
    rows, partitions = y.index(lines["ky"]), z.index(lines["kz"])
    inside = (rows >= 0) & (rows < y.encoded) & (partitions >= 0) & (partitions < z.encoded)
    stray = ~foreign & (image & ~inside | (lines["discard"].sum(1) >= lines["samples"]))
    stray &= lines["role"] != 0
    if (stray & image).sum() > 0.1 * (image & ~foreign).sum():
        raise UnfoldrError(
            f"{stray.sum()} lines do not fit the header's matrix of {y.encoded} phase lines.",
            "The header does not describe the data. Export the scan again.",
        )
    kept = lines[(lines["role"] != 0) & ~foreign & ~stray]
    counters = kept[having(kept, Role.IMAGE)][[*COUNTERS, "average", "ky", "kz"]]
    counts = {
        "navigator, feedback or other lines that are not part of the image were skipped": (
            (lines["role"] == 0).sum()
        ),
        "lines with another number of channels, such as a body coil's, were skipped": foreign.sum(),
        "lines that lie outside the matrix were skipped": stray.sum(),
        "duplicate lines repeat the counters of others, and were averaged with them": (
            len(counters) - len(np.unique(counters))
        ),
    }
    return kept, [f"{count} {text}." for text, count in counts.items() if count]


def _check_plausible(image: Lines, encodings: Encodings, count: int) -> None:
    coils = int(image["coils"][0])
    for x, y, z in product(*((axis.encoded, axis.grid) for axis in encodings)):
        check_size(coils, (y, x), count * z)
        if count * x * y * z > _MAX_EMPTINESS * int(image["samples"].sum()):
            raise UnfoldrError(
                f"The header claims {count} images of {x}×{y}×{z}, far more than the file holds.",
                "The file is damaged. Export it again.",
            )


def _slices(image: Lines, encodings: Encodings) -> tuple[NDArray[np.int32], Geometry]:
    """The slice counters in anatomical order, and the geometry of those slices."""
    counters, first = np.unique(image["slice"], return_index=True)
    x, y, z = (axis.encoded_fov / max(axis.grid, 1) if axis.has_fov else 0 for axis in encodings)
    spacing = (x, y, z or 1.0) if x and y else None
    centres, directions = image["position"][first], image["directions"][first]
    if not ((abs(centres) < 1e5).all() and (abs(directions) < 2).all()):
        return counters, Geometry(spacing)
    centres, directions = centres.astype(float), directions.astype(float)
    orthonormal = np.allclose(directions @ directions.mT, np.eye(3), atol=1e-3)
    places = np.unique(np.concatenate([centres, directions[:, 2]], 1), axis=0)
    if not orthonormal or len(places) < len(counters):
        return counters, Geometry(spacing)
    parallel = np.allclose(directions, directions[0], atol=1e-3)
    order = np.argsort(centres @ directions[0, 2] if parallel else counters, kind="stable")
    placed = Geometry(spacing, centres[order], directions[order]) if spacing else Geometry()
    return counters[order], placed
