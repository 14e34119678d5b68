"""From a table of readouts to a scan: its axes, its slice order, its geometry and its notes."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.fourier import central
from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import (
    COUNTERS,
    Encodings,
    Lines,
    Readouts,
    Role,
    grouped,
    having,
    image_lines,
    noise_covariance,
)
from unfoldr.io.raw.pulseq.pairing import paired
from unfoldr.io.raw.pulseq.sequence import PulseSequence
from unfoldr.io.raw.screening import check_labelled
from unfoldr.io.raw.shots import raw_shots
from unfoldr.io.raw.sorting import Sorter
from unfoldr.io.raw.view_sharing import shared_views
from unfoldr.io.raw.weighing import weighed
from unfoldr.io.reading import Choices
from unfoldr.mri.data.geometry import Geometry
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.scan import Position, Scan, check_size

_MAX_EMPTINESS = 512
"""How many times more samples a header's matrix may have than the file holds."""

_LONGEST_BEAT_MS = 10_000


def assemble(
    readouts: Readouts,
    resources: ExitStack,
    only: Mapping[str, int] | None = None,
    choices: Choices = Choices(),  # noqa: B008
) -> Scan:
    """The scan that the readouts hold. Segments and averages merge, and other counters become axes.

    Args:
        readouts: What a reader found.
        resources: Holds the temporary files of a 3-D scan.
        only: The counters of the images that are wanted, if not all. The other lines still
            calibrate them, and complete them.
        choices: The user's trajectory and matrix.
    """
    given = choices.trajectory
    if isinstance(given, PulseSequence):
        readouts, given = paired(readouts, given, cartesian=choices.matrix is None)
    elif not readouts.curved and given is None:
        readouts = _weighed(readouts)
    if readouts.curved or given is not None:
        image = _selected(image_lines(readouts.lines), only)
        readouts = replace(readouts, header=_timed(readouts.header, image))
        place = partial(_slices, encodings=readouts.encodings)
        return raw_shots(readouts, image, replace(choices, trajectory=given), place)
    lines, fetch, encodings = readouts.lines, readouts.fetch, readouts.encodings
    image, reference = (lines[having(lines, role)] for role in (Role.IMAGE, Role.REFERENCE))
    coils, (x, y, z), three_d = int(image["coils"][0]), encodings, np.ptp(image["kz"]) > 0
    _check_plausible(image, encodings)
    noise = noise_covariance(lines[having(lines, Role.NOISE)], fetch, float(image["dwell"][0]))
    header, notes = _timed(readouts.header, image), list(_merging_notes(image))
    if borrowed := shared_views(image, fetch):
        notes.append(
            f"{len(borrowed)} incomplete frames were filled with lines of the frames beside them."
        )
        image = np.concatenate([image, *borrowed])
    image = _selected(image, only)

    values = {counter: np.unique(image[counter]) for counter in COUNTERS}
    values["slice"], geometry = _slices(image, encodings)
    count = math.prod(map(len, values.values()))
    planes, references = grouped(image, *COUNTERS), grouped(reference, *COUNTERS)
    first_references = {key[-1]: key for key in reversed(references)}
    if empty := count - len(planes):
        notes.append(f"{empty} of the {count} images have no lines, and are left empty.")
    if noise is not None:
        notes.append("Its noise scan is used to whiten the coils.")
    sorter = Sorter.of(image, fetch, encodings, noise, resources)

    def read(position: Position) -> KSpace:
        key = tuple(int(values[counter][position.get(counter, 0)]) for counter in COUNTERS)
        own = image[planes.get(key, [])]
        donor = key if key in references else first_references.get(key[-1], ())
        calibration = reference[references.get(donor, [])]
        if donor == key and having(calibration, Role.IMAGE).all():
            calibration = calibration[:0]  # It is embedded.
        if three_d:
            return sorter.across(position["x"], key, own, calibration)
        return sorter.plane(own, calibration)

    axes = {counter: len(found) for counter, found in values.items() if len(found) > 1}
    order = (*axes, "coil", *(("kz", "ky", "kx") if three_d else ("ky", "kx")))
    decoupled = {"x": sorter.echo(image)} if three_d else {}
    axes |= dict.fromkeys(decoupled, x.kept)
    second = z if three_d else sorter.readout
    crop = central(y.grid, y.kept), central(second.grid, second.kept)
    header = replace(header, geometry=geometry, notes=(*header.notes, *notes))
    return Scan(header, axes, coils, (y.grid, second.grid), read, order, crop, decoupled=decoupled)


def _weighed(claims: Readouts) -> Readouts:
    """A sequence that leaves the header behind may have left its lines unlabelled too."""
    readouts, rows = weighed(claims), claims.encodings[1].encoded
    image = image_lines(readouts.lines)
    if np.ptp(image["ky"]) >= 2 * rows - 1 or (len(image) != rows and not claims.trusted):
        check_labelled(image, readouts.fetch)
    return readouts


def _selected(image: Lines, only: Mapping[str, int] | None) -> Lines:
    for counter, value in (only or {}).items():
        image = image[image[counter] == value]
    return image


def _merging_notes(image: Lines) -> Iterator[str]:
    if duplicates := len(image) - len(np.unique(image[[*COUNTERS, "average", "ky", "kz"]])):
        yield (
            f"{duplicates} duplicate lines repeat the counters of others, and were averaged with "
            "them."
        )
    if (averages := len(np.unique(image["average"]))) > 1:
        yield f"Its {averages} averages are brought to one phase, and merged."


def _timed(header: Header, image: Lines) -> Header:
    """With the frames' trigger times and the series' time steps, as the lines' stamps give them."""

    def medians(axis: str, stamp: str) -> NDArray[np.float64]:
        return np.array(
            [np.median(image[stamp][at]) for at in grouped(image, axis).values()], float
        )

    triggers = medians("time", "trigger")
    gated = (
        (np.diff(triggers) > 0).all() and triggers.max() < _LONGEST_BEAT_MS and len(triggers) > 1
    )
    times = {axis: medians(axis, "clock") for axis in ("time", "repetition")}
    times |= {"time": triggers} if gated else {}
    steps = {axis: float(np.median(np.diff(at))) for axis, at in times.items() if len(at) > 1}
    return replace(
        header,
        trigger_times=tuple(triggers.tolist()) if gated else (),
        time_steps={axis: step for axis, step in steps.items() if 0 < step < np.inf},
    )


def _check_plausible(image: Lines, encodings: Encodings) -> None:
    coils = int(image["coils"][0])
    count = math.prod(len(np.unique(image[counter])) for counter in COUNTERS)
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
    x, y, z = (axis.pixel for axis in encodings)
    spacing = (x, y, z or 1.0) if x and y and (z or encodings[2].encoded == 1) else None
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
