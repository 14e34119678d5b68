"""What ISMRMRD's XML header and readout headers say, whether from a file or from a stream."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.raw.bands import mark_single_band, shown_bands
from unfoldr.io.raw.lines import (
    COUNTERS,
    LINE,
    Fetch,
    Lines,
    Points,
    Role,
    commonest,
    grouped,
    having,
    image_lines,
)
from unfoldr.io.raw.mrd.epi import echo_train, is_epi
from unfoldr.io.raw.mrd.header import (
    Node,
    chopped_axes,
    damaged_header,
    origin_of,
    patient_of,
    sequence_settings,
    trajectory_of,
)
from unfoldr.io.raw.readouts import Encoding, Encodings, Readouts
from unfoldr.io.raw.siemens import TICK_MS, flips
from unfoldr.mri.data.header import Header

_NOISE, _CALIBRATION, _BOTH, _REVERSED, _PHASE_CORRECTION = 19, 20, 21, 22, 24
# Flag 29 is not among these, because a common converter sets it on image lines.
_NAVIGATORS, _DUMMY = (23, 26, 28, 30, 31), 27
_LAST_IN_SOMETHING = 2, 4, 6, 8, 10, 12, 14, 16, 25
_PILOT_TONE = 3, 1  # The samples that it spoils, at the start and the end of each line.
_THINNEST_MM = 0.3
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


@np.errstate(all="ignore")
def mrd_readouts(
    xml: Node, heads: NDArray[Any], fetch: Fetch, whole: bool = True, points: Points | None = None
) -> Readouts:
    """The claims of a header and its readouts. A line's address is its index in `heads`.

    Unless they are the `whole` scan, the slices and repetitions that they lack are not missed.
    """
    lines = _lines(heads)
    space = commonest(heads["encoding_space_ref"][image_lines(lines)["address"]])
    if space >= len(xml.all("encoding")):
        raise damaged_header(f"it has no encoding {space}, to which the lines refer")
    encoding = xml.all("encoding")[space]
    planar = is_epi(xml, encoding, lines)
    _keep_space(lines, heads["encoding_space_ref"], xml.all("encoding"), space, planar)
    if (bands := _bands(lines, declared_bands(xml, encoding))) == 1:
        _assign_calibration(lines, encoding.text("parallelImaging/calibrationMode").lower())
    image = image_lines(lines)
    x, y, z = _encodings(encoding)
    epi = echo_train(xml, encoding, lines, heads) if planar else None
    notes = list(_shortfalls(encoding, image if bands == 1 else lines)) if whole else []

    vendor = xml.text("acquisitionSystemInformation/systemVendor").lower()
    if "siemens" not in vendor and (slab := _slab(z, vendor)) != z:
        z = slab
        notes.append(f"The thickness is {z.shown_fov:g} mm, as the header's encoded space has it.")
    if "siemens" in vendor or not vendor:  # The standard leaves the clock's unit to the vendor.
        lines["clock"] = TICK_MS * heads["acquisition_time_stamp"]
        lines["trigger"] = TICK_MS * heads["physiology_time_stamp"][:, 0]
    lines["position"] += xml.xyz("measurementInformation/relativeTablePosition")
    if xml.parameter("pilottone") == 1:
        lines["discard"] = np.maximum(lines["discard"], _PILOT_TONE)
        notes.append(
            "The pilot tone's samples, each line's first three and its last, are left out."
        )

    header = Header(
        "ismrmrd",
        sequence=sequence_settings(xml),
        patient=patient_of(xml),
        origin=origin_of(xml),
        patient_position=xml.text("measurementInformation/patientPosition"),
        flips=flips(bool(np.ptp(image["kz"]))) if "siemens" in vendor else (1, 1, 1),
        notes=tuple(notes),
    )
    ended = _flagged(heads[image["address"][-1] :], *_LAST_IN_SOMETHING).any()
    last = 0 if ended or not y.limits else min(y.limits[1], y.centre + (y.encoded - 1) // 2)
    curved = "" if epi else ascii(trajectory_of(encoding)[:20]).strip("'")
    chopped = tuple(chopped_axes(xml))
    readouts = Readouts(lines, fetch, (x, y, z), header, True, last, curved, points, chopped)
    return replace(readouts, epi=epi, whole=whole, bands=bands)


def role_of(flags: int) -> Role:
    """What a readout's flags say that it is for."""
    calibrates = flags & flag_mask(_CALIBRATION, _BOTH)
    phase = Role.REFERENCE_PHASE_CORRECTION if calibrates else Role.PHASE_CORRECTION
    roles = {
        (_NOISE,): Role.NOISE,
        (_DUMMY,): Role(0),
        (_PHASE_CORRECTION,): phase,
        _NAVIGATORS: Role.NAVIGATOR,
        (_BOTH,): Role.ENCODED,
        (_CALIBRATION,): Role.REFERENCE,
    }
    return next((role for named, role in roles.items() if flags & flag_mask(*named)), Role.IMAGE)


def flag_mask(*flags: int) -> int:
    """ISMRMRD counts its flags from 1."""
    return sum(1 << flag - 1 for flag in flags)


def _flagged(heads: NDArray[Any], *flags: int) -> NDArray[np.bool_]:
    return np.asarray(heads["flags"] & np.uint64(flag_mask(*flags)) != 0)


def _lines(heads: NDArray[Any]) -> Lines:
    lines = np.zeros(len(heads), LINE)
    lines["address"] = np.arange(len(heads))
    distinct, which = np.unique(heads["flags"], return_inverse=True)
    lines["role"] = np.array([role_of(flags) for flags in distinct.tolist()], int)[which]
    for ours, theirs in _COUNTERS.items():
        lines[ours] = heads["idx"][theirs]
    lines["coils"], lines["samples"] = heads["active_channels"], heads["number_of_samples"]
    lines["centre"] = heads["center_sample"]
    # siemens_to_ismrmrd keeps twix's five free counters there, and then the centres of ky and kz.
    user = heads["idx"]["user"]
    lines["user"], lines["ky_centre"], lines["kz_centre"] = user[:, :5], user[:, 5], user[:, 6]
    lines["discard"] = np.stack([heads["discard_pre"], heads["discard_post"]], 1)
    lines["reversed"] = _flagged(heads, _REVERSED)
    lines["dwell"], lines["position"] = heads["sample_time_us"], heads["position"]
    lines["directions"] = np.stack([heads[f"{axis}_dir"] for axis in ("read", "phase", "slice")], 1)
    return lines


def _keep_space(
    lines: Lines, spaces: NDArray[Any], encodings: list[Node], chosen: int, epi: bool
) -> None:
    """Skip the lines of other encoding spaces, except calibration with the same field of view.

    EPI's readouts are resampled, and so its reference may have another along them.
    """
    views = [encoding.xyz("encodedSpace/fieldOfView_mm")[epi:2] for encoding in encodings]
    alike = [space for space, view in enumerate(views) if np.allclose(view, views[chosen], 0.01)]
    calibration = np.isin(spaces, alike) & having(lines, Role.REFERENCE)
    other = (spaces != chosen) & ~having(lines, Role.NOISE)
    lines["role"][other] = np.where(calibration[other], Role.REFERENCE, 0)


def _assign_calibration(lines: Lines, mode: str) -> None:
    reference = having(lines, Role.REFERENCE)
    if mode == "embedded":
        lines["role"][reference] = Role.ENCODED
    elif mode not in ("separate", "external"):
        # Calibration lines may fill only the gaps between image lines that carry no flag.
        for indices in grouped(lines, *COUNTERS, "kz").values():
            rows = lines["ky"][indices]
            if len(marked := rows[reference[indices]]):
                between = (rows > marked.min()) & (rows < marked.max()) & ~np.isin(rows, marked)
                between &= lines["role"][indices] == Role.IMAGE
                lines["role"][indices[between]] = Role.ENCODED


def declared_bands(xml: Node, encoding: Node) -> int:
    """Siemens' converter does not fill the standard's field, so some add a parameter."""
    stated = encoding.numbers("parallelImaging/multiband/multiband_factor")
    return int(np.nan_to_num(max(1, *stated, xml.parameter("multibandfactor") or 1)).clip(1, 2**16))


def _bands(lines: Lines, declared: int) -> int:
    """Single-band lines are calibration, or have a 1 in their first user counter."""
    marked = lines["user"][:, 0] == 1
    if max(declared, shown_bands(lines, marked & having(lines, Role.ENCODED))) == 1:
        return 1
    return mark_single_band(lines, marked, declared)


def _shortfalls(encoding: Node, image: Lines) -> Iterator[str]:
    for name in ("slice", "repetition"):
        declared = (encoding.integer(f"encodingLimits/{name}/maximum") or 0) + 1
        if (found := int(image[name].max()) + 1) < declared:
            yield f"It stops after {found} of the {declared} {name}s that its header declares."


def _encodings(encoding: Node) -> Encodings:
    spaces = "encodedSpace", "reconSpace"
    encoded, shown = (encoding.matrix(f"{space}/matrixSize") for space in spaces)
    views = (encoding.xyz(f"{space}/fieldOfView_mm") for space in spaces)
    axes = []
    for step, view in enumerate(zip(*views, strict=True)):
        size = encoded[step]
        first, last, centre = (
            encoding.integer(f"encodingLimits/kspace_encoding_step_{step}/{name}")
            for name in ("minimum", "maximum", "center")
        )
        limits = (first or 0, last) if last and step else None
        if centre is None or (centre == 0 and limits in (None, (0, size - 1))):
            centre = size // 2
        axes.append(Encoding(size, shown[step] or size, view[0], view[1], centre, limits))
    return axes[0], axes[1], axes[2]


def _slab(z: Encoding, vendor: str) -> Encoding:
    """``ge_to_ismrmrd`` gives one slice's thickness as the encoded depth, and the gap as the shown.

    Siemens' converter is the reverse: its encoded depth has oversampling that no slice has.
    """
    if z.encoded == 1 and z.encoded_fov > 0:
        return replace(z, shown_fov=z.encoded_fov)
    if vendor.startswith("ge") and 0 < z.encoded_fov < _THINNEST_MM * z.encoded:
        depth = z.encoded_fov * z.encoded
        return replace(z, encoded_fov=depth, shown_fov=depth)
    return z
