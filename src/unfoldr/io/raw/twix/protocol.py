"""What a twix measurement's protocol and readout headers say about its scan."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.raw.bands import mark_single_band
from unfoldr.io.raw.corrections.ramps import lobe
from unfoldr.io.raw.lines import (
    LINE,
    Lines,
    Role,
    commonest,
    having,
    image_lines,
    unsupported,
    zigzags,
)
from unfoldr.io.raw.readouts import EchoTrain, Encoding, Encodings, Readouts
from unfoldr.io.raw.siemens import TICK_MS, diffusion_of, flips
from unfoldr.io.raw.twix.blocks import TwixMeasurement, flag_bits, measurements, quat
from unfoldr.io.reading import damaged, pick_variable
from unfoldr.mri.data.header import Header, Origin

Protocol = dict[str, Any]

_NAVIGATORS = "RTFEEDBACK", "HPFEEDBACK", "REFPHASESTABSCAN", "PHASESTABSCAN"
_DUMMIES = "RETRO_DUMMYSCAN", "noname60"
_COUNTERS = {
    "ky": "Lin",
    "kz": "Par",
    "average": "Ave",
    "slice": "Sli",
    "echo": "Eco",
    "time": "Phs",
    "repetition": "Rep",
    "set": "Set",
}
_USER_COUNTERS = "Ida", "Idb", "Idc", "Idd", "Ide"
_TRAJECTORIES = {1: "", 2: "radial", 4: "spiral", 8: "BLADE"}
_ADJUSTMENT_DWELLS = {"AdjCoilSens": 5.0, "AdjQuietCoilSens": 4.0}
_SEXES = {"1": "F", "2": "M", "3": "O"}  # Read as text, which an anonymiser may have put there.
_RAMPS = {2: "trapezoid", 4: "sine"}
_EMBEDDED = 2
_NO_INVERSION = 4


def twix_readouts(file: BinaryIO, modern: bool, choice: str | None) -> Readouts:
    """The chosen measurement, counted from 0, or else the last."""
    found = measurements(file, modern)
    numbers = [str(number) for number in range(len(found))]
    chosen = int(pick_variable(numbers, choice or numbers[-1], "measurements"))
    measurement = found[chosen]
    protocol = measurement.protocol()
    heads, addresses = measurement.blocks()
    lines = _lines(heads, addresses, protocol)
    bands = _bands(protocol, heads, lines)
    image = image_lines(lines)
    _check_supported(protocol, image)
    x, y, z = _encodings(protocol, image)
    curved = _TRAJECTORIES.get(_setting(protocol, "MeasYaps.sKSpace.ucTrajectory", 1), "other")
    described = x.has_fov and y.has_fov and x.encoded > 0 and bool(curved or y.centre)
    trusted = described and not _is_pulseq(protocol)
    notes = []
    if len(found) > 1:
        notes.append(
            f"Measurement {chosen} is read, of 0 to {numbers[-1]}. --variable picks another."
        )
    if trusted and not curved and (margin := _phase_oversampling(protocol, y, image)):
        y = replace(y, encoded_fov=y.shown_fov * margin)
        notes.append(f"Its {y.encoded} lines give a phase oversampling of {margin - 1:.0%}.")
    ends = "LASTSCANINSLICE", "LASTSCANINMEAS", "PHASCOR", *_NAVIGATORS, *_DUMMIES
    ended = _flagged(heads[-1:], *ends).any()
    last = 0 if ended else _setting(protocol, "Config.NoOfFourierLines", 1) - 1
    if epi := _echo_train(measurement, protocol, image, x):
        lines["tuned"] = heads["ReadOutOffcentre"]
        lines["diffusion"] = diffusion_of(heads["IceProgramPara"]) if measurement.modern else 0
    if not having(lines, Role.NOISE).any():
        lines = np.concatenate([lines, *(_earlier_noise(earlier) for earlier in found[:chosen])])
    header = replace(_header(protocol), notes=tuple(notes), flips=flips(bool(image["kz"].any())))
    return Readouts(
        lines, measurement.fetch, (x, y, z), header, trusted, last, curved, epi=epi, bands=bands
    )


def _setting(protocol: Protocol, path: str, default: Any) -> Any:
    """The value at a dotted path, typed like `default`. Siemens omits what is zero or unset."""
    value: Any = protocol
    try:
        for step in path.split("."):
            value = value[int(step) if step.isdigit() else step]
    except (KeyError, IndexError, TypeError):
        return default
    if not value:
        return default
    if isinstance(default, str):
        return str(value)
    with suppress(TypeError, ValueError):  # twixtools leaves some numbers as text.
        listed = isinstance(default, list)
        numbers = [float(each or 0) for each in (value if listed else [value])]
        if all(abs(number) < 2**31 for number in numbers):
            return numbers if listed else type(default)(numbers[0])
    raise damaged(f"its protocol has no usable number at {path}")


def _flagged(heads: NDArray[Any], *names: str) -> NDArray[np.bool_]:
    return np.asarray(heads["EvalInfoMask"] & np.uint64(flag_bits(*names)) != 0)


def _lines(heads: NDArray[Any], addresses: NDArray[np.int64], protocol: Protocol) -> Lines:
    lines = np.zeros(len(heads), LINE)
    lines["address"] = addresses
    both, noise = _flagged(heads, "PATREFANDIMASCAN"), _flagged(heads, "NOISEADJSCAN")
    embedded = both.any() or _setting(protocol, "MeasYaps.sPat.ucRefScanMode", 0) == _EMBEDDED
    reference = both | _flagged(heads, "PATREFSCAN")
    phase = _flagged(heads, "PHASCOR", "SLICE_ACCEL_PHASCOR")
    roles = {
        Role.NOISE: noise,
        Role(0): _flagged(heads, *_DUMMIES),
        Role.REFERENCE_PHASE_CORRECTION: phase & reference,
        Role.PHASE_CORRECTION: phase,
        Role.NAVIGATOR: _flagged(heads, *_NAVIGATORS),
        Role.ENCODED if embedded else Role.REFERENCE: reference,
    }
    lines["role"] = np.select(list(roles.values()), list(roles), Role.IMAGE)
    for ours, theirs in _COUNTERS.items():
        lines[ours] = heads["Counter"][theirs]
    lines["user"] = np.stack([heads["Counter"][name] for name in _USER_COUNTERS], 1)
    lines["ky_centre"], lines["kz_centre"] = heads["CenterLin"], heads["CenterPar"]
    lines["clock"], lines["trigger"] = TICK_MS * heads["TimeStamp"], TICK_MS * heads["PMUTimeStamp"]
    lines["coils"], lines["samples"] = heads["UsedChannels"], heads["SamplesInScan"]
    lines["centre"] = heads["CenterCol"]
    lines["discard"] = np.stack([heads["CutOff"]["Pre"], heads["CutOff"]["Post"]], 1)
    lines["reversed"] = _flagged(heads, "REFLECT")
    # In microseconds. A noise line lasts 7.68 ms, whatever the image's bandwidth.
    dwell = _setting(protocol, "MeasYaps.sRXSPEC.alDwellTime.0", 0) / 1000
    lines["dwell"] = np.where(noise, 7680 / lines["samples"], dwell)
    place = heads["SliceData"]
    for at, axis in enumerate(("Sag", "Cor", "Tra")):
        table = _setting(protocol, f"MeasYaps.lScanRegionPos{axis}", 0.0)
        lines["position"][:, at] = place["SlicePos"][axis] + table
    # The quaternion has its scalar first, and turns (phase, readout, slice) into LPS.
    phase, readout, normal = quat.quaternion_to_directions(np.roll(place["Quaternion"].T, -1, 0))
    lines["directions"] = np.array([readout, phase, normal]).transpose(2, 0, 1)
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


def _bands(protocol: Protocol, heads: NDArray[Any], lines: Lines) -> int:
    """Research sequences keep the factor elsewhere, and then the slices of the references tell."""
    declared = _setting(protocol, "MeasYaps.sSliceAcceleration.lMultiBandFactor", 1)
    marked = _flagged(heads, "SLICE_ACCEL_REFSCAN", "SLICE_ACCEL_PHASCOR")
    return mark_single_band(lines, marked & ~_flagged(heads, "PATREFSCAN"), declared)


def _check_supported(protocol: Protocol, image: Lines) -> None:
    base = _setting(protocol, "MeasYaps.sKSpace.lBaseResolution", 0)
    long = commonest(image["samples"]) > 4 * base
    if _setting(protocol, "MeasYaps.sSpecPara.lVectorSize", 0) and long:
        raise unsupported("spectroscopy")


def _echo_train(
    measurement: TwixMeasurement, protocol: Protocol, image: Lines, x: Encoding
) -> EchoTrain | None:
    if "EP" not in _setting(protocol, "Dicom.tScanningSequence", "") and not zigzags(image):
        return None
    if "resolve" in _setting(protocol, "MeasYaps.tSequenceFileName", "").lower():
        raise unsupported("readout-segmented EPI")
    mode, up, flat, down, delay = (
        measurement.number(f"alRegrid{name}")
        for name in ("Mode", "RampupTime", "FlattopTime", "RampdownTime", "DelaySamplesTime")
    )
    duration = measurement.number("aflRegridADCDuration") * bool(up and mode in _RAMPS)
    samples, sine = commonest(image["samples"]), _RAMPS.get(int(mode)) == "sine"
    kx = lobe((up, flat, down, delay, duration), samples, x.encoded, sine)
    even = mode == 1 and not _is_pulseq(protocol)
    spacing = measurement.number("lEchoSpacing") or up + flat + down
    weighted = _setting(protocol, "MeasYaps.sDiffusion.ulMode", 1) > 1
    return EchoTrain(None if even else kx, spacing=spacing / 1000, diffusion=weighted)


def _encodings(protocol: Protocol, image: Lines) -> Encodings:
    """What the protocol says. Pixels are square."""

    def space(name: str, default: float = 0) -> Any:
        return _setting(protocol, f"MeasYaps.sKSpace.{name}", default)

    width, height, thickness = (
        _setting(protocol, f"MeasYaps.sSliceArray.asSlice.0.d{name}", 0.0)
        for name in ("ReadoutFOV", "PhaseFOV", "Thickness")
    )
    base, wider = space("lBaseResolution"), _setting(protocol, "Dicom.flReadoutOSFactor", 2.0)
    x = Encoding(round(base * wider), base, width * wider, width)
    rows = round(base * height / width) if width else base
    axes = []
    for name, counter, encoded, shown, view in (
        ("Phase", "ky", space("lPhaseEncodingLines"), rows, height),
        ("Slice", "kz", space("lPartitions"), space("lImagesPerSlab"), thickness),
    ):
        margin = 1 + space(f"d{name}OversamplingForDialog", 0.0)
        centre, limits = commonest(image[f"{counter}_centre"]), (0, int(image[counter].max()))
        centre = centre or (encoded // 2 if counter == "kz" else 0)
        axes.append(Encoding(encoded, shown, view * margin, view, centre, limits))
    return x, axes[0], axes[1]


def _phase_oversampling(protocol: Protocol, y: Encoding, image: Lines) -> float | None:
    """The encoded over the shown field of view, if it is not what the dialog says.

    A turbo spin echo rounds its lines up to whole echo trains. The resolution stays as asked, so
    the field of view grows.
    """
    plain = y.shown * _setting(protocol, "MeasYaps.sKSpace.dPhaseResolution", 0.0)
    asked = plain * y.encoded_fov / y.shown_fov
    spanned = 2 * (int(image["ky"].max()) + 1 - y.centre)
    # The resolution is rounded to a hundredth, and the count to a whole line.
    rounding = 1 + 0.005 * y.grid
    if not plain or abs(y.encoded - asked) <= rounding or y.encoded < plain - rounding:
        return None
    if y.encoded < asked and abs(spanned - asked) <= rounding:
        return None  # This protocol counts its lines before oversampling.
    return float(max(y.encoded / plain, 1))


def _header(protocol: Protocol) -> Header:
    def milliseconds(name: str, count: int) -> tuple[float, ...]:
        return tuple(value / 1000 for value in _setting(protocol, name, [])[:count])

    inversions = _setting(protocol, "MeasYaps.lInvContrasts", 1)
    weightings = _setting(protocol, "MeasYaps.sDiffusion.lDiffWeightings", 0)
    inverted = _setting(protocol, "MeasYaps.sPrepPulses.ucInversion", 0) != _NO_INVERSION
    sequence = {
        "TI": milliseconds("MeasYaps.alTI", inverted * inversions),
        "TR": milliseconds("MeasYaps.alTR", 1),
        "TE": milliseconds("MeasYaps.alTE", _setting(protocol, "MeasYaps.lContrasts", 1)),
        "flip": (_setting(protocol, "MeasYaps.adFlipAngleDegree.0", 0.0),),
        "b": tuple(_setting(protocol, "MeasYaps.sDiffusion.alBValue", [])[:weightings]),
        "field": (_setting(protocol, "Dicom.flMagneticFieldStrength", 0.0),),
    }
    study, frame, number, prepared = (
        _setting(protocol, f"Config.{name}", "")
        for name in ("StudyLOID", "FrameOfReference", "MeasUID", "PrepareTimestamp")
    )
    # The frame's UID holds the scanner's serial number, and when the patient was placed.
    uid = re.match(r"([\d.]+)\.1\.(\d{14})", frame)
    scanner, began = uid.groups() if uid else ("", "")
    patient = {
        "study": began,
        "series": prepared,
        "name": _setting(protocol, "Config.tPatientName", ""),
        "id": _setting(protocol, "Config.PatientID", ""),
        "birth": _setting(protocol, "Config.PatientBirthDay", "").removesuffix(".0"),
        "sex": _SEXES.get(_setting(protocol, "Dicom.lPatientSex", "")[:1], ""),
    }
    known = {name: values for name, values in sequence.items() if any(values)}
    position = _setting(protocol, "Dicom.tPatientPosition", "")
    position = position or _setting(protocol, "Config.PatientPosition", "")
    name = _setting(protocol, "MeasYaps.tProtocolName", "")
    origin = Origin.of(scanner + study if study.strip("x0.") else "", frame, number, name, patient)
    return Header("twix", sequence=known, patient=patient, patient_position=position, origin=origin)
