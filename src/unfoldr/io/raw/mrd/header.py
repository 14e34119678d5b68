"""The XML header of ISMRMRD, which fastMRI's files carry too.

Only what is needed is looked up, so unknown or missing elements elsewhere do no harm.
"""

from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np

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
        return cls.of(np.ravel(stored[()])[0])

    @classmethod
    def of(cls, text: str | bytes) -> "Node":
        """From a file's or a message's text, which may end in null bytes."""
        plain = text.rstrip("\0") if isinstance(text, str) else text.rstrip(b"\0")
        return cls(ElementTree.fromstring(plain.strip()))

    def all(self, path: str) -> list["Node"]:
        anywhere = "/".join(f"{{*}}{step}" for step in path.split("/"))
        return [Node(element) for element in self.element.findall(anywhere)]

    def text(self, path: str) -> str:
        found = self.all(path)
        return (found[0].element.text or "").strip() if found else ""

    def integer(self, path: str) -> int | None:
        return round(float(text)) if (text := self.text(path)) else None

    def numbers(self, path: str) -> tuple[float, ...]:
        return tuple(float(text) for node in self.all(path) if (text := node.element.text))

    def xyz(self, path: str) -> tuple[float, float, float]:
        """A size along x, y and z. What is missing is zero."""
        x, y, z = (float(self.text(f"{path}/{axis}") or 0) for axis in "xyz")
        return x, y, z

    def matrix(self, path: str) -> tuple[int, int, int]:
        """A size in samples. Some converters compute it, and write such as 35.9996."""
        x, y, z = map(round, self.xyz(path))
        return x, y, z

    def parameter(self, name: str) -> int | None:
        """The integer user parameter of this name, whatever its case and underscores."""
        for parameter in self.all("userParameters/userParameterLong"):
            if parameter.text("name").lower().replace("_", "") == name:
                return parameter.integer("value")
        return None


def sequence_settings(header: Node) -> dict[str, tuple[float, ...]]:
    paths = {
        "TR": "sequenceParameters/TR",
        "TE": "sequenceParameters/TE",
        "TI": "sequenceParameters/TI",
        "flip": "sequenceParameters/flipAngle_deg",
        "field": "acquisitionSystemInformation/systemFieldStrength_T",
    }
    return {name: values for name, path in paths.items() if (values := header.numbers(path))}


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
