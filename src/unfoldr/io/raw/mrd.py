"""ISMRMRD (MRD) version 1: an XML header and a table of readouts, in a group of an HDF5 file."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.hdf5 import check_stored, open_hdf5
from unfoldr.io.raw.assembly import assemble, check_finished
from unfoldr.io.raw.lines import (
    COUNTERS,
    LINE,
    MAX_LINES,
    Encoding,
    Lines,
    Role,
    commonest,
    grouped,
    having,
    image_lines,
    unsupported,
)
from unfoldr.io.raw.mrd_header import Node, sequence_settings
from unfoldr.io.raw.siemens import picture_directions
from unfoldr.io.raw.sorting import Encodings
from unfoldr.io.reading import Choices, pick_variable
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.scan import Scan

_BLOCK = 128
_NOISE, _CALIBRATION, _BOTH, _REVERSED, _PHASE_CORRECTION = 19, 20, 21, 22, 24
# Flag 29 is not among these, because a common converter sets it on image lines.
_NEVER_IMAGE = 23, 24, 26, 27, 28, 30, 31
_LAST_IN_SOMETHING = 2, 4, 6, 8, 10, 12, 14, 16, 25
_COUNTERS = {
    "ky": "kspace_encode_step_1",
    "kz": "kspace_encode_step_2",
    "average": "average",
    "slice": "slice",
    "echo": "contrast",
    "time": "phase",
    "repetition": "repetition",
    "set": "set",
}
_PATIENT = {
    "name": "patientName",
    "id": "patientID",
    "birth": "patientBirthdate",
    "sex": "patientGender",
}


def read(path: Path, choices: Choices, resources: ExitStack) -> Scan | None:
    file = open_hdf5(path, resources)
    groups = [name for name in file if f"{name}/xml" in file and f"{name}/data" in file]
    if not groups:
        return None
    group = file[pick_variable(groups, choices.variable, "ISMRMRD datasets")]
    xml, records = Node.parse(group["xml"]), group["data"]
    heads = _heads(records)
    lines = _lines(heads)
    space = commonest(heads["encoding_space_ref"][image_lines(lines)["address"]])
    encoding = xml.all("encoding")[space]
    _keep_space(lines, heads["encoding_space_ref"], xml.all("encoding"), space)
    _check_supported(xml, encoding, lines, heads)
    _assign_calibration(lines, encoding.text("parallelImaging/calibrationMode").lower())
    image = image_lines(lines)
    encodings = _encodings(encoding)
    y = encodings[1]
    if y.limits and not _flagged(heads[image["address"][-1] :], *_LAST_IN_SOMETHING).any():
        check_finished(lines, min(y.limits[1], y.centre + (y.encoded - 1) // 2))
    if "siemens" in xml.text("acquisitionSystemInformation/systemVendor").lower():
        lines["directions"] = picture_directions(lines["directions"], np.ptp(image["kz"]) > 0)

    def fetch(lines: Lines) -> Iterator[NDArray[np.complex64]]:
        for start in range(0, len(lines), _BLOCK):
            block = lines[start : start + _BLOCK]
            for line, values in zip(block, records[block["address"]]["data"], strict=True):
                samples = np.asarray(values, np.float32).view(np.complex64)
                yield samples.reshape(line["coils"], line["samples"])

    patient = {key: xml.text(f"subjectInformation/{name}") for key, name in _PATIENT.items()}
    notes = tuple(_shortfalls(encoding, image))
    header = Header("ismrmrd", sequence=sequence_settings(xml), patient=patient, notes=notes)
    return assemble(lines, fetch, encodings, header, resources)


def _heads(records: h5py.Dataset) -> NDArray[Any]:
    """Whole records are read, a block at a time: HDF5 loads the samples for any field."""
    check_stored(records)
    if len(records) > MAX_LINES:
        raise UnfoldrError(f"The file claims {len(records):,} lines.", "Split the scan.")
    heads = np.empty(len(records), records.dtype["head"])
    for start in range(0, len(records), _BLOCK):
        heads[start : start + _BLOCK] = records[start : start + _BLOCK]["head"]
    return heads


def _flagged(heads: NDArray[Any], *flags: int) -> NDArray[np.bool_]:
    return np.asarray(heads["flags"] & np.uint64(sum(1 << flag - 1 for flag in flags)) != 0)


def _lines(heads: NDArray[Any]) -> Lines:
    lines = np.zeros(len(heads), LINE)
    lines["address"] = np.arange(len(heads))
    roles = {
        (_NOISE,): Role.NOISE,
        _NEVER_IMAGE: Role(0),
        (_BOTH,): Role.IMAGE | Role.REFERENCE,
        (_CALIBRATION,): Role.REFERENCE,
    }
    conditions = [_flagged(heads, *flags) for flags in roles]
    lines["role"] = np.select(conditions, list(roles.values()), Role.IMAGE)
    for ours, theirs in _COUNTERS.items():
        lines[ours] = heads["idx"][theirs]
    lines["coils"], lines["samples"] = heads["active_channels"], heads["number_of_samples"]
    lines["centre"] = heads["center_sample"]
    if not lines["centre"].any():  # The writer left it at its default.
        lines["centre"] = lines["samples"] // 2
    lines["discard"] = np.stack([heads["discard_pre"], heads["discard_post"]], 1)
    lines["reversed"] = _flagged(heads, _REVERSED)
    lines["dwell"], lines["position"] = heads["sample_time_us"], heads["position"]
    lines["directions"] = np.stack([heads[f"{axis}_dir"] for axis in ("read", "phase", "slice")], 1)
    return lines


def _keep_space(lines: Lines, spaces: NDArray[Any], encodings: list[Node], chosen: int) -> None:
    """Skip the lines of other encoding spaces, except calibration with the same field of view."""
    views = [encoding.xyz("encodedSpace/fieldOfView_mm")[:2] for encoding in encodings]
    alike = [space for space, view in enumerate(views) if np.allclose(view, views[chosen], 0.01)]
    calibration = np.isin(spaces, alike) & having(lines, Role.REFERENCE)
    other = (spaces != chosen) & ~having(lines, Role.NOISE)
    lines["role"][other] = np.where(calibration[other], Role.REFERENCE, 0)


def _assign_calibration(lines: Lines, mode: str) -> None:
    reference = having(lines, Role.REFERENCE)
    if mode == "embedded":
        lines["role"][reference] = Role.IMAGE | Role.REFERENCE
    elif mode not in ("separate", "external"):
        # Calibration lines may fill only the gaps between image lines that carry no flag.
        for indices in grouped(lines, *COUNTERS, "kz").values():
            rows = lines["ky"][indices]
            if len(marked := rows[reference[indices]]):
                between = (rows > marked.min()) & (rows < marked.max()) & ~np.isin(rows, marked)
                between &= lines["role"][indices] == Role.IMAGE
                lines["role"][indices[between]] = Role.IMAGE | Role.REFERENCE


def _check_supported(xml: Node, encoding: Node, lines: Lines, heads: NDArray[Any]) -> None:
    trajectory = encoding.text("trajectory").lower() or "cartesian"
    image = image_lines(lines)
    echo_train = _flagged(heads, _PHASE_CORRECTION).any() and any(
        np.ptp(image["reversed"][indices].view("u1")) for indices in grouped(image, "echo").values()
    )
    declared = (
        trajectory,
        encoding.text("trajectoryDescription/identifier").lower().removeprefix("conventional"),
        xml.text("sequenceParameters/sequence_type").lower(),
    )
    if echo_train or "epi" in declared:
        raise unsupported("EPI (echo-planar)")
    if trajectory != "cartesian":
        raise unsupported(f"non-Cartesian ({trajectory[:20]!r})".replace("'", ""))
    bands = [
        *encoding.numbers("parallelImaging/multiband/multiband_factor"),
        *(
            parameter.integer("value") or 1
            for parameter in xml.all("userParameters/userParameterLong")
            if parameter.text("name").lower().replace("_", "") == "multibandfactor"
        ),
    ]
    if max(bands, default=1) > 1:
        raise unsupported("multiband (simultaneous multi-slice)")


def _shortfalls(encoding: Node, image: Lines) -> Iterator[str]:
    for name in ("slice", "repetition"):
        declared = (encoding.integer(f"encodingLimits/{name}/maximum") or 0) + 1
        if (found := int(image[name].max()) + 1) < declared:
            yield f"It stops after {found} of the {declared} {name}s that its header declares."


def _encodings(encoding: Node) -> Encodings:
    spaces = "encodedSpace", "reconSpace"
    encoded, shown = (encoding.xyz(f"{space}/matrixSize") for space in spaces)
    views = (encoding.xyz(f"{space}/fieldOfView_mm") for space in spaces)
    axes = []
    for step, view in enumerate(zip(*views, strict=True)):
        size = int(encoded[step])
        first, last, centre = (
            encoding.integer(f"encodingLimits/kspace_encoding_step_{step}/{name}")
            for name in ("minimum", "maximum", "center")
        )
        limits = (first or 0, last) if last and step else None
        if centre is None or (centre == 0 and limits in (None, (0, size - 1))):
            centre = size // 2
        axes.append(Encoding(size, int(shown[step]) or size, view[0], view[1], centre, limits))
    return axes[0], axes[1], axes[2]
