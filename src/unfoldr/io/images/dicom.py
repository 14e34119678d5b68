"""DICOM MR Image Storage: a file for each picture, with 16-bit pixels and a rescale slope."""

import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, dcmread
from pydicom.uid import UID, ExplicitVRLittleEndian, MRImageStorage, generate_uid

from unfoldr.mri.data.image import Image, Slice

_MAKER = "unfoldr"
_LEVELS = 32767  # Some viewers and converters take all 16-bit pixels as signed.
_EMPTY = (
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
    *("PositionReferenceIndicator", "PatientPosition", "Laterality", "ScanOptions"),
    *("EchoTime", "EchoTrainLength", "RepetitionTime"),
)
_SETTINGS = {
    "TR": "RepetitionTime",
    "TE": "EchoTime",
    "flip": "FlipAngle",
    "field": "MagneticFieldStrength",
}


def write_image(path: Path, image: Image) -> None:
    """One picture is written to `path`, and several to ``name_0001.dcm`` and so on beside it.

    A complex picture makes two series: the magnitude, and the phase in radians.
    """
    slices = image.slices()
    parts: dict[str, Callable[[Any], NDArray[Any]]] = {"M": np.abs}
    parts |= {"P": np.angle} if np.iscomplexobj(image.pixels) else {}
    series = list(np.ndindex(slices[0].pixels.shape[:-2]))
    total, written = len(parts) * len(series) * len(slices), 0
    content = _digest(image, slices)
    for number, (kind, part) in enumerate(parts.items(), 1):
        shared = _series(image, content, number, kind)
        shared.ImagesInAcquisition = total
        slope, intercept = float(shared.RescaleSlope), float(shared.RescaleIntercept)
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


def tidy(path: Path, written: set[str]) -> None:
    """Remove the rest of an earlier series that was written under this name, and nothing else."""
    pattern = re.compile(rf"{re.escape(path.stem)}(_\d{{4,}})?{re.escape(path.suffix)}")
    for file in path.parent.iterdir():
        if (match := pattern.fullmatch(file.name)) and file.name not in written:
            ours = False
            with suppress(Exception):  # What pydicom cannot read is not ours.
                dataset = dcmread(file, stop_before_pixels=True)
                numbered = dataset.ImagesInAcquisition > 1
                ours = dataset.Manufacturer == _MAKER and numbered == bool(match[1])
            if ours:
                file.unlink()


def _digest(image: Image, slices: list[Slice]) -> str:
    """UIDs derive from this, so that the same picture gets the same ones and no other does."""
    digest = hashlib.sha256(repr((image.record(), dict(image.header.patient))).encode())
    for each in slices:
        for values in (each.pixels, each.origin, each.right, each.down):
            digest.update(values.tobytes())
    return digest.hexdigest()


def _uid(*parts: object) -> UID:
    return generate_uid(entropy_srcs=[repr(parts)])


def _decimal(value: float) -> str:
    """At most the 16 characters of a decimal string."""
    return f"{value + 0.0:.9g}"


def _text(value: str, length: int = 64) -> str:
    """One value of a text element: a backslash would start another."""
    plain = "".join(char if char.isprintable() and char != "\\" else " " for char in value)
    return plain.encode()[:length].decode(errors="ignore")


def _series(image: Image, content: str, number: int, kind: str) -> Dataset:
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    record, placed = image.record(), image.header.geometry.placed
    low, high = (-np.pi, np.pi) if kind == "P" else (0.0, float(abs(image.pixels).max()) or 1.0)
    title = [record.get("content", ""), record.get("method", ""), "phase" * (kind == "P")]
    elements: dict[Any, Any] = {
        **dict.fromkeys(_EMPTY),
        **_patient(image.header.patient),
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": MRImageStorage,
        "StudyInstanceUID": _uid(content, "study"),
        "FrameOfReferenceUID": _uid(content, "frame"),
        "SeriesInstanceUID": _uid(content, kind),
        "SeriesNumber": number,
        "SeriesDescription": _text(
            " ".join(filter(None, [_MAKER, *title, "(geometry unknown)" * (not placed)]))
        ),
        "Modality": "MR",
        "Manufacturer": _MAKER,
        "SoftwareVersions": _text(record["software"]),
        "ImageComments": _text("; ".join(f"{k}: {v}" for k, v in record.items()), 1024),
        "ImageType": ["ORIGINAL", "PRIMARY", "OTHER", kind],
        "ScanningSequence": "RM",
        "SequenceVariant": "NONE",
        "MRAcquisitionType": "3D" if "z" in image.axes else "2D",
        "SliceThickness": _decimal(image.thickness),
        "RescaleIntercept": _decimal(low),
        "RescaleSlope": _decimal((high - low) / _LEVELS),
        "WindowCenter": _decimal((high + low) / 2),
        "WindowWidth": _decimal(high - low),
        "VOILUTFunction": "LINEAR_EXACT",  # The default allows no width under 1.
    }
    dataset.update(elements)
    return dataset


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
    """Which echo and which of the other pictures of its slice this is."""
    echo = position.pop("echo", 0)
    sizes = [image.pixels.shape[image.axes.index(name)] for name in position]
    dataset.EchoNumbers = echo + 1
    dataset.AcquisitionNumber = int(np.ravel_multi_index(tuple(position.values()), sizes)) + 1
    if position:
        dataset.TemporalPositionIdentifier = dataset.AcquisitionNumber
        dataset.NumberOfTemporalPositions = int(np.prod(sizes))
    for name, keyword in _SETTINGS.items():
        values = image.header.sequence.get(name, ())
        at = echo if name == "TE" else 0
        if at < len(values) and 0 < values[at] < np.inf:
            setattr(dataset, keyword, _decimal(values[at]))
