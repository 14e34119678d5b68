"""DICOM MR Image Storage: a file for each image, with 16-bit pixels.

DCMTK, and the viewers built on it, round rescaled values to integers. So a rescale slope gives the
physical scale only where that leaves enough greys. The Real World Value Mapping always gives it.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import UID, ExplicitVRLittleEndian, MRImageStorage, generate_uid

from unfoldr.io.images.window import white_level
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.image import COMPANIONS, Image, Slice

_MAKER = "unfoldr"
_LEVELS = 32767  # Some viewers and converters take all 16-bit pixels as signed.
_LONG_STRING = 64
_LEAST_GREYS = 1024
_HALF_TURN = 4096  # Siemens' unit of phase, which field-mapping tools expect.
_DERIVED_SERIES = 100_000  # The step from a scan's number to those of its phase and its companions.
_POSITIONS = re.compile(r"(HF|FF)(S|P|DL|DR)")
_EMPTY = (
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
    *("PositionReferenceIndicator", "PatientPosition", "Laterality", "ScanOptions"),
    *("EchoTime", "EchoTrainLength", "RepetitionTime"),
)
_SETTINGS = {
    "TR": "RepetitionTime",
    "TE": "EchoTime",
    "TI": "InversionTime",
    "flip": "FlipAngle",
    "field": "MagneticFieldStrength",
}


def write_dicom(path: Path, image: Image) -> None:
    """One image is written to `path`, and several to ``name_0001.dcm`` and so on beside it.

    A complex image makes two series: the magnitude, and the phase.
    """
    slices = image.slices()
    parts: dict[str, Callable[[Any], NDArray[Any]]] = {"M": np.abs}
    parts |= {"P": np.angle} if np.iscomplexobj(image.pixels) else {}
    series = list(np.ndindex(slices[0].pixels.shape[:-2]))
    total, written = len(parts) * len(series) * len(slices), 0
    scan = _digest(image, image.pixels if image.source is None else image.source, {})
    content = scan + _digest(image, image.pixels, image.record())
    named = image.provenance.get("content")
    first = 0 if image.source is None else 2 + (named in COMPANIONS and COMPANIONS.index(named))
    for derived, (kind, part) in enumerate(parts.items(), first):
        shared = _series(image, content, kind)
        shared.update(_study(image.header, scan, derived))
        shared.ImagesInAcquisition = total
        slope, intercept = _scale(shared, image, kind)
        for instance, (index, each) in enumerate(((i, s) for i in series for s in slices), 1):
            dataset = deepcopy(shared)
            dataset.InstanceNumber = instance
            dataset.SOPInstanceUID = _uid(content, kind, instance)
            _place(dataset, each)
            _time(dataset, image, dict(zip(image.series, index, strict=True)))
            levels = np.rint((part(each.pixels[index]).astype(float) - intercept) / slope)
            dataset.set_pixel_data(
                levels.clip(0, _LEVELS).astype("<u2", order="C"),
                "MONOCHROME2",
                16,
                generate_instance_uid=False,
            )
            written += 1
            name = path.name if total == 1 else f"{path.stem}_{written:04}{path.suffix}"
            dataset.save_as(path.with_name(name), enforce_file_format=True)


def _digest(image: Image, pixels: NDArray[Any], record: Mapping[str, str]) -> str:
    """UIDs derive from this, so that the same image gets the same ones and no other does."""
    header, geometry = image.header, image.header.geometry
    facts = record, dict(header.patient), header.origin, geometry.spacing
    digest = hashlib.sha256(repr(facts).encode())
    for values in (pixels, geometry.centres, geometry.directions):
        digest.update(b"" if values is None else np.ascontiguousarray(values).data)
    return digest.hexdigest()


def _uid(*parts: object) -> UID:
    return generate_uid(entropy_srcs=[repr(parts)])


def _decimal(value: float) -> str:
    """At most the 16 characters of a decimal string."""
    return f"{value + 0.0:.9g}"


def _text(value: str, length: int = _LONG_STRING) -> str:
    """One value of a text element: a backslash would start another."""
    plain = "".join(char if char.isprintable() and char != "\\" else " " for char in value)
    return plain.encode()[:length].decode(errors="ignore")


def _study(header: Header, scan: str, derived: int) -> dict[Any, Any]:
    """The place in its study of a series of the `scan`. A scan of no known study is one itself."""
    origin, patient = header.origin, header.patient
    # A study has one patient, so the files that name them are another study than those that do not.
    study = origin.study or scan, patient.get("name"), patient.get("id")
    number = origin.number or (int(scan, 16) if origin.study else 1)
    step = _DERIVED_SERIES if origin.number or origin.study else 1
    elements: dict[str, Any] = {
        "StudyInstanceUID": _uid(study, "study"),
        "FrameOfReferenceUID": _uid(study, (header.geometry.placed and origin.frame) or scan),
        "SeriesNumber": number % _DERIVED_SERIES + derived * step,
    }
    for name in ("Study", "Series"):
        digits = re.sub("[-: ]", "", patient.get(name.lower(), ""))
        if moment := re.match(r"(\d{4}[01]\d[0-3]\d)([0-2]\d[0-5]\d[0-5]\d)?", digits):
            elements[f"{name}Date"], elements[f"{name}Time"] = moment.groups()
    return elements | ({"ProtocolName": _text(origin.protocol)} if origin.protocol else {})


def _series(image: Image, content: str, kind: str) -> Dataset:
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    record, placed = image.record(), image.header.geometry.placed
    position = image.header.patient_position.upper()
    words = [_MAKER, record.get("content", ""), record.get("method", ""), "phase" * (kind == "P")]
    title = _text(" ".join(filter(None, [*words, "(geometry unknown)" * (not placed)])))
    protocol = _text(image.header.origin.protocol, max(0, _LONG_STRING - len(title.encode()) - 1))
    elements: dict[Any, Any] = {
        **dict.fromkeys(_EMPTY),
        **_patient(image.header.patient),
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": MRImageStorage,
        "SeriesInstanceUID": _uid(content, kind),
        "SeriesDescription": _text(f"{protocol} {title}".strip()),
        "Modality": "MR",
        "Manufacturer": _MAKER,
        "SoftwareVersions": _text(record["software"]),
        "ImageComments": _text("; ".join(f"{k}: {v}" for k, v in record.items()), 1024),
        "ImageType": ["ORIGINAL" if image.source is None else "DERIVED", "PRIMARY", "OTHER", kind],
        "ScanningSequence": "RM",
        "SequenceVariant": "NONE",
        "MRAcquisitionType": "3D" if "z" in image.axes else "2D",
        "SliceThickness": _decimal(image.thickness),
        "PatientPosition": position if _POSITIONS.fullmatch(position) else None,
    }
    dataset.update(elements)
    return dataset


def _scale(dataset: Dataset, image: Image, kind: str) -> tuple[float, float]:
    """Say what the stored levels mean, and how to show them. Returns their slope and intercept."""
    low, high = (-np.pi, np.pi) if kind == "P" else (0.0, float(abs(image.pixels).max()) or 1.0)
    slope, intercept = (float(_decimal(value)) for value in ((high - low) / _LEVELS, low))
    white = high if kind == "P" else white_level(image.pixels)
    if kind == "P":
        gain = _HALF_TURN / np.pi
    else:
        gain = 1.0 if _LEAST_GREYS <= white <= high < 2**31 else 1 / slope
    dataset.RescaleSlope, dataset.RescaleIntercept = _decimal(gain * slope), _decimal(gain * low)
    width = max(gain * (white - low), 2)
    dataset.WindowCenter, dataset.WindowWidth = _decimal(gain * low + width / 2), _decimal(width)

    unit, mapping, transformation = Dataset(), Dataset(), Dataset()
    unit.CodeValue, unit.CodeMeaning = (
        ("rad", "radian") if kind == "P" else ("[arb'U]", "arbitrary unit")
    )
    unit.CodingSchemeDesignator = "UCUM"
    mapping.LUTLabel, mapping.LUTExplanation = _MAKER, "The scale of the reconstruction"
    mapping.MeasurementUnitsCodeSequence = [unit]
    mapping.add_new("RealWorldValueFirstValueMapped", "US", 0)
    mapping.add_new("RealWorldValueLastValueMapped", "US", _LEVELS)
    mapping.RealWorldValueSlope, mapping.RealWorldValueIntercept = slope, intercept
    dataset.RealWorldValueMappingSequence = [mapping]
    # dcm2niix reads that mapping only in Philips' files, and this one in any. Viewers pass it over.
    transformation.RescaleSlope, transformation.RescaleIntercept = _decimal(slope), _decimal(low)
    transformation.RescaleType = "US"
    dataset.PixelValueTransformationSequence = [transformation]
    return slope, intercept


def _patient(patient: Mapping[str, str]) -> dict[str, str]:
    birth, sex = patient.get("birth", "").replace("-", ""), patient.get("sex", "").upper()
    return {
        "PatientName": _text(patient.get("name", "")),
        "PatientID": _text(patient.get("id", "")),
        "PatientBirthDate": birth if re.fullmatch(r"\d{4}[01]\d[0-3]\d", birth) else "",
        "PatientSex": sex if sex in ("F", "M", "O") else "",
    }


def _place(dataset: Dataset, each: Slice) -> None:
    width, height = np.linalg.norm([each.right, each.down], axis=1)
    # Headers hold single precision, and DICOM wants the two directions at a right angle.
    down = np.cross(each.normal, each.right / width)
    dataset.PixelSpacing = [_decimal(height), _decimal(width)]
    dataset.ImageOrientationPatient = [_decimal(round(c, 9)) for c in (*each.right / width, *down)]
    dataset.ImagePositionPatient = list(map(_decimal, each.origin))
    dataset.SliceLocation = _decimal(float(each.origin @ each.normal))


def _time(dataset: Dataset, image: Image, position: dict[str, int]) -> None:
    """Which echo and which of the other images of its slice this is, and when it was taken."""
    for name, keyword in _SETTINGS.items():
        if value := image.setting(name, position):
            setattr(dataset, keyword, _decimal(value))
    if "InversionTime" in dataset:  # The standard allows each time only with its kind of scan.
        dataset.ScanningSequence = ["RM", "IR"]
    if "time" in position and image.header.trigger_times:
        dataset.ScanOptions = "CG"
        dataset.TriggerTime = _decimal(image.header.trigger_times[position["time"]])
        dataset.CardiacNumberOfImages = len(image.header.trigger_times)
    if steps := [image.header.time_steps[a] for a in position if a in image.header.time_steps]:
        dataset.TemporalResolution = _decimal(steps[-1])
    echo = position.pop("echo", 0)
    sizes = [image.sizes[name] for name in position]
    dataset.EchoNumbers = echo + 1
    dataset.AcquisitionNumber = int(np.ravel_multi_index(tuple(position.values()), sizes)) + 1
    if position:
        dataset.TemporalPositionIdentifier = dataset.AcquisitionNumber
        dataset.NumberOfTemporalPositions = int(np.prod(sizes))
