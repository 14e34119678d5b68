"""What a scan's file says beyond its samples."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from unfoldr.mri.data.geometry import Geometry


@dataclass(frozen=True)
class Origin:
    """A scan's place in its examination. It names no patient and no date.

    Attributes:
        study: An opaque key that is equal for the scans of one examination.
        frame: One that is equal for scans whose positions can be compared.
        number: The scanner's number for the scan, or 0.
        protocol: The protocol's name.
    """

    study: str = ""
    frame: str = ""
    number: int = 0
    protocol: str = ""

    @classmethod
    def of(
        cls, study: str, frame: str, number: str, protocol: str, patient: Mapping[str, str]
    ) -> "Origin":
        """From the scanner's own words, whose identifiers hold dates and serial numbers."""
        # An anonymiser leaves zeros or letters, which all its files would share.
        study, frame = (
            hashlib.sha256(key.encode()).hexdigest() if re.search("[1-9]", key) else ""
            for key in (study, frame)
        )
        # An operator may have typed the patient's name or ID into the protocol's.
        for word in re.findall(r"[^\W_]{3,}", f"{patient.get('name', '')} {patient.get('id', '')}"):
            protocol = re.sub(rf"(?i)(?<![^\W\d_]){word}(?![^\W\d_])", "", protocol)
        whole = re.fullmatch(r"(\d{1,18})(\.0)?", number)
        return cls(study or frame, frame, int(whole[1]) if whole else 0, protocol.strip())


@dataclass(frozen=True)
class EchoPlanar:
    """What tools need to know of an EPI scan, to unwarp it and to time its slices. 0 is unknown.

    Attributes:
        direction: 1 if off-resonance moves the image towards higher y, and else -1.
        spacing: The milliseconds that an echo would take without acceleration, shots or
            oversampling.
        acceleration: The step between the measured lines.
        shots: The echo trains of one image.
        partial_fourier: The share of ky that the lines span.
        slice_times: When each slice starts, in milliseconds after its volume, if known.
        bands: How many slices are excited together.
    """

    direction: int = 0
    spacing: float = 0.0
    acceleration: int = 0
    shots: int = 1
    partial_fourier: float = 0.0
    slice_times: tuple[float, ...] = ()
    bands: int = 1


class Row(NamedTuple):
    """A Cartesian line, counted from k = 0.

    Attributes:
        echoes: When it crosses kx = 0, in echo spacings after its shot's first line.
        way: 1 if it was read from -kx to +kx, and else -1.
    """

    ky: int
    echoes: float
    way: int


@dataclass(frozen=True)
class Timing:
    """When the samples of a shot were taken, which off-resonance depends on. 0 is unknown.

    Attributes:
        dwell: The microseconds from one sample to the next.
        width: How many of those a Cartesian readout takes to cross its plane's matrix.
        spacing: The milliseconds from one line of an EPI shot to the next.
        rows: For each echo, the lines of its first image. Outside EPI, one stands for all.
    """

    dwell: float = 0.0
    width: float = 0.0
    spacing: float = 0.0
    rows: tuple[tuple[Row, ...], ...] = ()


@dataclass(frozen=True)
class Header:
    """What a file says beyond its samples.

    Attributes:
        format: The name of the file's format.
        geometry: The size and place of the voxels.
        subject: An opaque key that is equal for scans of one person, to split training data by.
        simulated: Whether the file says that its samples are simulated.
        sequence: Settings that describe the contrast: TR, TE and TI in milliseconds, the flip
            angle in degrees and the field in tesla.
        patient: The patient's identity, and when the ``study`` and the ``series`` began, as a date
            and then a time. It reaches an output only on request.
        origin: The examination that it belongs to.
        notes: What the user should know about how the file was read.
        patient_position: How the patient lay, in DICOM's code, such as ``HFS``.
        trigger_times: Each cardiac phase's milliseconds after the heartbeat.
        time_steps: The milliseconds between images, along ``time`` and ``repetition``.
        flips: -1 for each of the image's x, y and z that runs against its gradient's direction.
        epi: Its echo train, if it is echo-planar.
        diffusion: The b-value in s/mm² and its direction in LPS, for each ``repetition``.
        slice_counters: In a raw multiband file, the counter of each slice's single-band reference.
        timing: When its samples were taken.
    """

    format: str
    geometry: Geometry = field(default_factory=Geometry)
    subject: str | None = field(default=None, repr=False)
    simulated: bool = False
    sequence: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    patient: Mapping[str, str] = field(default_factory=dict, repr=False)
    notes: tuple[str, ...] = ()
    patient_position: str = ""
    trigger_times: tuple[float, ...] = ()
    time_steps: Mapping[str, float] = field(default_factory=dict)
    origin: Origin = Origin()
    flips: tuple[int, int, int] = (1, 1, 1)
    epi: EchoPlanar | None = None
    diffusion: tuple[tuple[float, ...], ...] = ()
    slice_counters: tuple[int, ...] = ()
    timing: Timing = field(default=Timing(), repr=False)

    @property
    def public_subject(self) -> str | None:
        """The key that outputs may carry. That of a real scan could be traced to its patient."""
        return self.subject if self.simulated else None
