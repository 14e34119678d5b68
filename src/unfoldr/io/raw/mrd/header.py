"""The XML header of ISMRMRD, which fastMRI's files carry too.

Only what is needed is looked up, so unknown or missing elements elsewhere do no harm.
"""

import re
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np

from unfoldr.errors import UnfoldrError
from unfoldr.io.reading import parsing
from unfoldr.mri.data.header import Origin

_PATIENT = {
    "name": "patientName",
    "id": "patientID",
    "birth": "patientBirthdate",
    "sex": "patientGender",
}
_XML = """<?xml version="1.0" encoding="utf-8"?>
<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">
<experimentalConditions><H1resonanceFrequency_Hz>0</H1resonanceFrequency_Hz></experimentalConditions>
<encoding>
<encodedSpace>{encoded}</encodedSpace>
<reconSpace>{recon}</reconSpace>
<encodingLimits><kspace_encoding_step_1>
<minimum>0</minimum><maximum>{last}</maximum><center>{centre}</center>
</kspace_encoding_step_1></encodingLimits>
<trajectory>cartesian</trajectory>
</encoding>
</ismrmrdHeader>"""


@dataclass(frozen=True)
class Node:
    """An element, searched by paths without namespaces."""

    element: ElementTree.Element

    @classmethod
    def parse(cls, stored: Any) -> "Node":
        """From an HDF5 dataset that holds one string."""
        with parsing():
            text = np.ravel(stored[()])[0]
        if not isinstance(text, str | bytes):
            raise damaged_header("it is not text")
        return cls.of(text)

    @classmethod
    def of(cls, text: str | bytes) -> "Node":
        """From a file's or a message's text, which may end in null bytes."""
        plain = text.rstrip("\0") if isinstance(text, str) else text.rstrip(b"\0")
        try:
            return cls(ElementTree.fromstring(plain.strip()))
        except (SyntaxError, LookupError, ValueError) as error:  # The last two are of its encoding.
            raise damaged_header(f"it is no XML ({error})") from error

    def all(self, path: str) -> list["Node"]:
        anywhere = "/".join(f"{{*}}{step}" for step in path.split("/"))
        return [Node(element) for element in self.element.findall(anywhere)]

    def text(self, path: str) -> str:
        found = self.all(path)
        return (found[0].element.text or "").strip() if found else ""

    def integer(self, path: str) -> int | None:
        return _whole(_number(text, path), path) if (text := self.text(path)) else None

    def numbers(self, path: str) -> tuple[float, ...]:
        return tuple(_number(text, path) for node in self.all(path) if (text := node.element.text))

    def xyz(self, path: str) -> tuple[float, float, float]:
        """A size along x, y and z. What is missing is zero."""
        x, y, z = (_number(self.text(f"{path}/{axis}") or "0", path) for axis in "xyz")
        return x, y, z

    def matrix(self, path: str) -> tuple[int, int, int]:
        """A size in samples. Some converters compute it, and write such as 35.9996."""
        x, y, z = (_whole(size, path) for size in self.xyz(path))
        return x, y, z

    def parameter(self, name: str) -> int | None:
        """The integer user parameter of this name, whatever its case and underscores."""
        for parameter in self.all("userParameters/userParameterLong"):
            if parameter.text("name").lower().replace("_", "") == name:
                return parameter.integer("value")
        return None


def damaged_header(evidence: str) -> UnfoldrError:
    return UnfoldrError(
        f"The ISMRMRD header is damaged: {evidence}.",
        "Use the header that the scanner's converter wrote.",
    )


def _number(text: str, path: str) -> float:
    try:
        return float(text)
    except ValueError as error:
        raise damaged_header(f"its {path} is no number") from error


def _whole(number: float, path: str) -> int:
    if not abs(number) < 2**31:
        raise damaged_header(f"its {path} claims to be {number:g}")
    return round(number)


def chopped_axes(header: Node) -> list[str]:
    """The axes along which every odd line is negated, which would shift the image by half a view.

    GE's converters say so by a ``ChopY`` or ``ChopZ`` of 0. Those that undo the signs write none.
    """
    return [f"k{axis}" for axis in "yz" if header.parameter(f"chop{axis}") == 0]


def trajectory_of(encoding: Node) -> str:
    """Its name, unless its lines are those of a grid, as EPI's are too."""
    name = encoding.text("trajectory").lower()
    planar = encoding.text("trajectoryDescription/identifier").lower() == "conventionalepi"
    return "" if planar or name in ("cartesian", "epi") else name


def sequence_settings(header: Node) -> dict[str, tuple[float, ...]]:
    paths = {
        "TR": "sequenceParameters/TR",
        "TE": "sequenceParameters/TE",
        "TI": "sequenceParameters/TI",
        "flip": "sequenceParameters/flipAngle_deg",
        "b": "sequenceParameters/diffusion/bvalue",
        "field": "acquisitionSystemInformation/systemFieldStrength_T",
    }
    return {name: values for name, path in paths.items() if (values := header.numbers(path))}


def patient_of(header: Node) -> dict[str, str]:
    patient = {key: header.text(f"subjectInformation/{name}") for key, name in _PATIENT.items()}
    for key, group in (("study", "studyInformation"), ("series", "measurementInformation")):
        patient[key] = " ".join(header.text(f"{group}/{key}{part}") for part in ("Date", "Time"))
    return patient


def origin_of(header: Node) -> Origin:
    identifier, frame, series, protocol = (
        header.text(f"measurementInformation/{name}")
        for name in ("measurementID", "frameOfReferenceUID", "initialSeriesNumber", "protocolName")
    )
    # Siemens' converter joins the numbers of the scanner, the patient, the study and the scan.
    joined = re.fullmatch(r"(.+_.+_.+)_(\d+)", identifier)
    study, number = joined.groups() if joined else ("", identifier)
    study = header.text("studyInformation/studyInstanceUID") or study
    return Origin.of(study, frame, series or number, protocol, patient_of(header))


def minimal_header(
    encoded: tuple[int, ...],
    recon: tuple[int, ...],
    lines: slice,
    spacing: tuple[float, float, float] | None,
) -> bytes:
    """The least header that fastMRI's own loader needs. Shapes are ``(ky, kx)``."""
    x, y, z = spacing or (0, 0, 0)
    spaces = {
        name: f"<matrixSize><x>{nx}</x><y>{ny}</y><z>1</z></matrixSize>"
        f"<fieldOfView_mm><x>{nx * x}</x><y>{ny * y}</y><z>{z}</z></fieldOfView_mm>"
        for name, (ny, nx) in {"encoded": encoded, "recon": recon}.items()
    }
    last, centre = lines.stop - lines.start - 1, encoded[0] // 2 - lines.start
    return _XML.format(**spaces, last=last, centre=centre).encode()
