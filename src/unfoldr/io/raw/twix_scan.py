"""What a twix measurement's protocol and readout headers say about its scan."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from twixtools.quat import quaternion_to_directions

from unfoldr.io.raw.assembly import assemble, check_finished
from unfoldr.io.raw.lines import (
    COUNTERS,
    LINE,
    Encoding,
    Lines,
    Role,
    grouped,
    having,
    image_lines,
    unsupported,
)
from unfoldr.io.raw.pulseq import encodings_from_lines
from unfoldr.io.raw.siemens import picture_directions
from unfoldr.io.raw.sorting import Encodings
from unfoldr.io.raw.twix_blocks import TwixMeasurement, flag_bits, measurements
from unfoldr.io.reading import pick_variable
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.scan import Scan

Protocol = dict[str, Any]

_NEVER_IMAGE = (
    "RTFEEDBACK",
    "HPFEEDBACK",
    "REFPHASESTABSCAN",
    "PHASESTABSCAN",
    "PHASCOR",
    "RETRO_DUMMYSCAN",
    "noname60",
)
_COUNTERS = {
    "ky": "Lin",
    "kz": "Par",
    "average": "Ave",
    "slice": "Sli",
    "echo": "Eco",
    "time": "Phs",
    "repetition": "Rep",
}
_SET_COUNTERS = ["Set", "Ida", "Idb", "Idc", "Idd", "Ide"]
_TRAJECTORIES = {2: "radial", 4: "spiral", 8: "BLADE"}
_ADJUSTMENT_DWELLS = {"AdjCoilSens": 5.0, "AdjQuietCoilSens": 4.0}
_EMBEDDED = 2
_TICK_MS = 2.5
_EPI_MS = 1.3  # Lines that follow each other faster than this share one excitation.


def twix_scan(file: BinaryIO, modern: bool, choice: str | None, resources: ExitStack) -> Scan:
    """The chosen measurement, counted from 0, or else the last."""
    found = measurements(file, modern)
    numbers = [str(number) for number in range(len(found))]
    chosen = int(pick_variable(numbers, choice or numbers[-1], "measurements"))
    measurement = found[chosen]
    protocol = measurement.protocol()
    heads, addresses = measurement.blocks()
    lines = _lines(heads, addresses, protocol)
    image = image_lines(lines)
    _check_supported(protocol, heads, image)
    first = heads[np.searchsorted(addresses, image["address"][0])]
    encodings = _encodings(protocol, first, image)
    header = _header(protocol)
    if len(found) > 1:
        note = f"TwixMeasurement {chosen} is read, of 0 to {numbers[-1]}. --variable picks another."
        header = replace(header, notes=(note,))
    if _is_pulseq(protocol) or encodings is None:
        one_image = image["address"][next(iter(grouped(image, *COUNTERS).values()))]
        if _line_interval(heads["TimeStamp"][np.searchsorted(addresses, one_image)]) < _EPI_MS:
            raise unsupported("EPI (echo-planar)")
        encodings = encodings_from_lines(image, measurement.fetch, encodings)
        lines["directions"] = 0  # The sequence is free to swap and invert the gradients.
        header = replace(header, sequence={})
    elif not _flagged(heads[-1:], "LASTSCANINSLICE", "LASTSCANINMEAS", *_NEVER_IMAGE).any():
        check_finished(lines, int(_setting(protocol, "Config.NoOfFourierLines", 0)) - 1)
    if not having(lines, Role.NOISE).any():
        lines = np.concatenate([lines, *(_earlier_noise(earlier) for earlier in found[:chosen])])
    return assemble(lines, measurement.fetch, encodings, header, resources)


def _setting(protocol: Protocol, path: str, default: Any) -> Any:
    """The value at a dotted path. Siemens leaves out what is zero or unset."""
    value: Any = protocol
    try:
        for step in path.split("."):
            value = value[int(step) if step.isdigit() else step]
    except (KeyError, IndexError):
        return default
    return value or default


def _flagged(heads: NDArray[Any], *names: str) -> NDArray[np.bool_]:
    return np.asarray(heads["EvalInfoMask"] & np.uint64(flag_bits(*names)) != 0)


def _lines(heads: NDArray[Any], addresses: NDArray[np.int64], protocol: Protocol) -> Lines:
    lines = np.zeros(len(heads), LINE)
    lines["address"] = addresses
    both, noise = _flagged(heads, "PATREFANDIMASCAN"), _flagged(heads, "NOISEADJSCAN")
    embedded = both.any() or _setting(protocol, "MeasYaps.sPat.ucRefScanMode", 0) == _EMBEDDED
    lines["role"] = np.select(
        [noise, _flagged(heads, *_NEVER_IMAGE), both | _flagged(heads, "PATREFSCAN")],
        [Role.NOISE, 0, Role.REFERENCE | Role.IMAGE if embedded else Role.REFERENCE],
        Role.IMAGE,
    )
    for ours, theirs in _COUNTERS.items():
        lines[ours] = heads["Counter"][theirs]
    lines["set"] = np.unique(heads["Counter"][_SET_COUNTERS], return_inverse=True)[1]
    lines["coils"], lines["samples"] = heads["UsedChannels"], heads["SamplesInScan"]
    lines["centre"] = np.where(heads["CenterCol"], heads["CenterCol"], lines["samples"] // 2)
    lines["discard"] = np.stack([heads["CutOff"]["Pre"], heads["CutOff"]["Post"]], 1)
    lines["reversed"] = _flagged(heads, "REFLECT")
    # In microseconds. A noise line lasts 7.68 ms, whatever the image's bandwidth.
    dwell = _setting(protocol, "MeasYaps.sRXSPEC.alDwellTime.0", 0) / 1000
    lines["dwell"] = np.where(noise, 7680 / lines["samples"], dwell)
    place = heads["SliceData"]
    for at, axis in enumerate(("Sag", "Cor", "Tra")):
        table = float(_setting(protocol, f"MeasYaps.lScanRegionPos{axis}", 0))
        lines["position"][:, at] = place["SlicePos"][axis] + table
    # The quaternion has its scalar first, and turns (phase, readout, slice) into LPS.
    phase, readout, normal = quaternion_to_directions(np.roll(place["Quaternion"].T, -1, 0))
    three_d = bool(lines["kz"][having(lines, Role.IMAGE)].any())
    gradients = np.array([readout, phase, normal]).transpose(2, 0, 1)
    lines["directions"] = picture_directions(gradients, three_d)
    return lines


def _earlier_noise(measurement: TwixMeasurement) -> Lines:
    """The noise lines of an adjustment scan, which has a dwell time of its own."""
    lines = _lines(*measurement.blocks(), {})
    name = _setting(measurement.protocol(), "MeasYaps.tProtocolName", "")
    lines["dwell"] = _ADJUSTMENT_DWELLS.get(name, lines["dwell"])
    return np.asarray(lines[having(lines, Role.NOISE)])


def _is_pulseq(protocol: Protocol) -> bool:
    sequence = _setting(protocol, "MeasYaps.tSequenceFileName", "").lower()
    file = _setting(protocol, "MeasYaps.sWipMemBlock.tFree", "")
    return "pulseq" in sequence or sequence.endswith("\\external") or file.endswith(".seq")


def _line_interval(stamps: NDArray[np.uint32]) -> float:
    """The usual milliseconds from one line to the next, over runs of eight; inf if untimed."""
    if len(stamps) <= 8 or not np.ptp(stamps):
        return np.inf
    return float(np.median(stamps[8:].astype(float) - stamps[:-8])) * _TICK_MS / 8


def _check_supported(protocol: Protocol, heads: NDArray[Any], image: Lines) -> None:
    base = _setting(protocol, "MeasYaps.sKSpace.lBaseResolution", 0)
    if _setting(protocol, "MeasYaps.sSpecPara.lVectorSize", 0) and image["samples"][0] > 4 * base:
        raise unsupported("spectroscopy")
    first_echo = image["reversed"][image["echo"] == image["echo"][0]]
    if _setting(protocol, "Dicom.tScanningSequence", "") == "EP" or np.ptp(first_echo.view("u1")):
        raise unsupported("EPI (echo-planar)")
    if (trajectory := _setting(protocol, "MeasYaps.sKSpace.ucTrajectory", 1)) != 1:
        raise unsupported(f"non-Cartesian ({_TRAJECTORIES.get(trajectory, 'other')})")
    bands = _setting(protocol, "MeasYaps.sSliceAcceleration.lMultiBandFactor", 1)
    if bands > 1 or _flagged(heads, "SLICE_ACCEL_REFSCAN").any():
        raise unsupported("multiband (simultaneous multi-slice)")


def _encodings(protocol: Protocol, head: Any, image: Lines) -> Encodings | None:
    """What the protocol says, or None if the lines contradict it. Pixels are square."""

    def space(name: str) -> Any:
        return _setting(protocol, f"MeasYaps.sKSpace.{name}", 0)

    width, height, thickness = (
        _setting(protocol, f"MeasYaps.sSliceArray.asSlice.0.d{name}", 0.0)
        for name in ("ReadoutFOV", "PhaseFOV", "Thickness")
    )
    base, wider = space("lBaseResolution"), _setting(protocol, "Dicom.flReadoutOSFactor", 2)
    if not (base and width and height and head["CenterLin"]):
        return None
    x = Encoding(round(base * wider), base, width * wider, width)
    rows = round(base * height / width)
    axes = []
    for name, counter, centre, encoded, shown, view in (
        ("Phase", "ky", head["CenterLin"], space("lPhaseEncodingLines"), rows, height),
        (
            "Slice",
            "kz",
            head["CenterPar"],
            space("lPartitions"),
            space("lImagesPerSlab"),
            thickness,
        ),
    ):
        margin = 1 + space(f"d{name}OversamplingForDialog")
        limits = 0, int(image[counter].max())
        axes.append(Encoding(encoded, shown, view * margin, view, int(centre), limits))
    y, z = axes
    fits = x.encoded / 2 < np.median(image["samples"]) <= 1.1 * x.encoded
    return (x, y, z) if fits and y.index(np.percentile(image["ky"], 90)) < y.encoded else None


def _header(protocol: Protocol) -> Header:
    def milliseconds(name: str, count: int) -> tuple[float, ...]:
        return tuple((value or 0) / 1000 for value in _setting(protocol, name, [])[:count])

    sequence = {
        "TR": milliseconds("MeasYaps.alTR", 1),
        "TE": milliseconds("MeasYaps.alTE", _setting(protocol, "MeasYaps.lContrasts", 1)),
        "flip": (_setting(protocol, "MeasYaps.adFlipAngleDegree.0", 0.0),),
        "field": (_setting(protocol, "Dicom.flMagneticFieldStrength", 0.0),),
    }
    patient = {
        "name": str(_setting(protocol, "Config.tPatientName", "")),
        "id": str(_setting(protocol, "Config.PatientID", "")),
        "birth": str(_setting(protocol, "Config.PatientBirthDay", "")).removesuffix(".0"),
        "sex": {1: "F", 2: "M", 3: "O"}.get(_setting(protocol, "Dicom.lPatientSex", 0), ""),
    }
    known = {name: values for name, values in sequence.items() if any(values)}
    return Header("twix", sequence=known, patient=patient)
