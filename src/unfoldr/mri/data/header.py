"""What a scan's file says beyond its samples."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from unfoldr.mri.data.geometry import Geometry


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
        patient: The patient's identity. It reaches an output only on request.
        notes: What the user should know about how the file was read.
        patient_position: How the patient lay, in DICOM's code, such as ``HFS``.
        trigger_times: Each cardiac phase's milliseconds after the heartbeat.
        time_steps: The milliseconds between pictures, along ``time`` and ``repetition``.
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

    @property
    def public_subject(self) -> str | None:
        """The key that outputs may carry. That of a real scan could be traced to its patient."""
        return self.subject if self.simulated else None
