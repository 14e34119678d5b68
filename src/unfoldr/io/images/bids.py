"""BIDS's names, and the sidecar that describes a NIfTI file."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unfoldr.errors import UnfoldrError, about
from unfoldr.io.kinds import record_of
from unfoldr.io.reading import parsing

if TYPE_CHECKING:
    from unfoldr.mri.data.image import Image

Split = Mapping[str, int]
"""How many files an image has along each of the entities ``echo`` and ``inv``."""

_NIFTI = re.compile(r"(.*)(\.nii(?:\.gz)?)", re.IGNORECASE | re.DOTALL)
_LAST_ENTITIES = [
    *("echo", "flip", "inv", "mt", "part", "proc", "hemi", "space", "split", "recording"),
    *("chunk", "atlas", "seg", "scale", "res", "den", "label", "desc"),
]
# BIDS's name for each setting, its unit in ours, and the name for several. Two may be lists.
_SETTINGS = {
    "TE": ("EchoTime", 1000, "EchoTime"),
    "TR": ("RepetitionTimeExcitation", 1000, "RepetitionTimesExcitation"),
    "TI": ("InversionTime", 1000, "InversionTimes"),
    "flip": ("FlipAngle", 1, "FlipAngle"),
    "field": ("MagneticFieldStrength", 1, "MagneticFieldStrengths"),
}
_OURS = "ConversionSoftwareFields"
_OURS_UNLISTED = [  # What a sidecar of 0.6.0 or earlier may hold of ours.
    *("Modality", "MRAcquisitionType", "EchoTime", "RepetitionTime", "InversionTime", "FlipAngle"),
    *("MagneticFieldStrength", "TriggerDelayTime", "PatientPosition", "Units"),
    *("ReconstructionMethod", "ConversionSoftware", "ConversionSoftwareVersion"),
]


def part_names(path: Path) -> tuple[Path, Path]:
    """BIDS's names for the magnitude and the phase of an image that would be called `path`."""
    if not _NIFTI.fullmatch(path.name):
        raise UnfoldrError(
            f"A magnitude and phase pair is NIfTI, and {path.name} is not.",
            "End its name in .nii.gz or .nii.",
        )
    return _named(path, {"part": "mag"}), _named(path, {"part": "phase"})


def image_parts(image: Image) -> tuple[Image, Image]:
    """The magnitude of a complex image, and its phase in radians."""
    magnitude, phase = (
        replace(image, pixels=pixels, provenance={**image.provenance, "part": part})
        for part, pixels in (("mag", abs(image.pixels)), ("phase", np.angle(image.pixels)))
    )
    return magnitude, phase


def is_nifti(name: str | Path) -> bool:
    return bool(_NIFTI.fullmatch(str(name)))


def is_bids_name(path: Path) -> bool:
    return bool(re.fullmatch(r"sub-[^_.]+(_[a-z]+-[^_.]+)*_[^\W_]+\.nii(\.gz)?", path.name))


def split_of(path: Path, image: Image) -> Split:
    """A BIDS name stands for a file for each echo and inversion."""
    return {entity: image.sizes[axis] for entity, axis in _split_axes(path, image).items()}


def split_names(path: Path, split: Split) -> list[Path]:
    labels = product(*(range(1, count + 1) for count in split.values()))
    return [_named(path, dict(zip(split, each, strict=True))) for each in labels]


def split_images(path: Path, image: Image) -> dict[Path, Image]:
    """Each file's part of the image. Its record tells of the others."""
    if not (split := split_of(path, image)):
        return {path: image}
    image = replace(image, provenance={**image.provenance, "split": json.dumps(split)})
    axes, indices = _split_axes(path, image).values(), np.ndindex(*split.values())
    images = (image.at(dict(zip(axes, index, strict=True))) for index in indices)
    return dict(zip(split_names(path, split), images, strict=True))


def write_sidecar(path: Path, image: Image, step: float | None, **more: Any) -> None:
    """Times are in seconds. `step` is the milliseconds between volumes, if they are frames."""
    header, (software, _, version) = image.header, image.record()["software"].partition(" ")
    fields: dict[str, Any] = {"Modality": "MR"}
    if header.format != "nifti":  # Its slices may as well be partitions.
        fields["MRAcquisitionType"] = "3D" if "z" in image.axes else "2D"
    for name, (one, unit, several) in _SETTINGS.items():
        axis = image.axis_of(name)
        positions = [{axis: at} for at in range(image.sizes[axis])] if axis else [{}]
        values = [(image.setting(name, position) or 0) / unit for position in positions]
        if all(values):
            fields |= {several: values} if axis else {one: values[0]}
    fields |= {
        **more,
        "RepetitionTime": step / 1000 if step else fields.get("RepetitionTimeExcitation"),
        "TriggerDelayTime": [time / 1000 for time in header.trigger_times],
        "PatientPosition": header.patient_position[:4],
        "ProtocolName": header.origin.protocol,
        "Units": "rad"
        if image.provenance.get("part") == "phase"
        else image.provenance.get("units"),
        "EstimationAlgorithm": image.provenance.get("fit"),
        "ReconstructionMethod": image.provenance.get("method"),
        "ReconstructionModel": image.provenance.get("model"),
        "ConversionSoftware": software,
        "ConversionSoftwareVersion": version,
    }
    fields = {key: value for key, value in fields.items() if value}
    _write(_sidecar(path), fields | {_OURS: [_signed(*each) for each in fields.items()]})


def read_settings(path: Path) -> dict[str, list[float]]:
    """What the sidecar of a NIfTI file, if it has one, says of TE and the rest, in our units."""
    if not (sidecar := _sidecar(path)).is_file():
        return {}
    with about(sidecar), parsing():
        fields = dict(json.loads(sidecar.read_bytes()))
        return {
            name: (unit * np.array(value, float).ravel()).round(9).tolist()
            for name, (one, unit, several) in _SETTINGS.items()
            if (value := fields.get(several, fields.get(one))) is not None
        }


def keep_users_fields(earlier: Path, sidecar: Path) -> None:
    """Add to a new `sidecar` what the user has added to an `earlier` one of ours."""
    if theirs := users_fields(earlier):
        fields = json.loads(sidecar.read_bytes())
        ours = [each for each in fields[_OURS] if each.partition(" ")[0] not in theirs]
        _write(sidecar, fields | theirs | {_OURS: ours})


def _split_axes(path: Path, image: Image) -> dict[str, str]:
    """The axis of each entity. ISMRMRD counts inversions as contrasts too, with one echo time."""
    if not is_bids_name(path):
        return {}
    inversions = image.axis_of("TI")
    echoes = image.sizes.get("echo", 1) > 1 and (inversions != "echo" or image.axis_of("TE"))
    axes = {"echo": "echo"} if echoes else {}
    return axes | ({"inv": inversions} if inversions and inversions not in axes else {})


def _named(path: Path, labels: Mapping[str, object]) -> Path:
    """In a BIDS name the entities have an order, and a suffix such as T1w comes after them."""
    for entity, label in labels.items():
        ((stem, suffix),) = _NIFTI.findall(path.name)
        words = [word for word in stem.split("_") if not word.startswith(f"{entity}-")]
        after = "|".join(_LAST_ENTITIES[_LAST_ENTITIES.index(entity) :])
        later = (at for at, word in enumerate(words) if re.fullmatch(f"({after})-.*|[^-]*", word))
        words.insert(
            next(later, len(words)) if stem.startswith("sub-") else len(words), f"{entity}-{label}"
        )
        path = path.with_name("_".join(words) + suffix)
    return path


def users_fields(sidecar: Path) -> dict[str, Any]:
    """Another program's sidecar has none: it describes another image, and may name a patient."""
    fields = json.loads(sidecar.read_bytes()) if record_of(sidecar) else {}
    ours = [_OURS, *fields.get(_OURS, _OURS_UNLISTED)]
    return {k: v for k, v in fields.items() if k not in ours and _signed(k, v) not in ours}


def _signed(key: str, value: Any) -> str:
    """A field's name and a checksum of its value, so that one the user has edited is theirs."""
    same = json.loads(json.dumps(value), parse_int=float)  # Editors write 15.0 as 15.
    return f"{key} {zlib.crc32(repr(same).encode()):08x}"


def _sidecar(path: Path) -> Path:
    return path.with_name(_NIFTI.sub(r"\1.json", path.name))


def _write(sidecar: Path, fields: Mapping[str, Any]) -> None:
    sidecar.write_text(json.dumps(fields, indent=2) + "\n")
