"""What a scan's parameters, and the ``subject`` file of its study, say beyond the samples."""

import hashlib
from contextlib import suppress
from pathlib import Path

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.bruker.geometry import FLIPS
from unfoldr.io.raw.bruker.parameters import Parameters
from unfoldr.mri.data.header import Header, Origin

_PROTON_MHZ_PER_TESLA = 42.577
_ENDS = {"Head": "HF", "Foot": "FF"}
_SIDES = {"Supine": "S", "Prone": "P", "Left": "DL", "Right": "DR"}
_SETTINGS = {
    "TR": "ACQ_repetition_time",
    "TE": "ACQ_echo_time",
    "TI": "ACQ_inversion_time",
    "flip": "ACQ_flip_angle",
    "b": "PVM_DwEffBval",
}


def read_header(parameters: Parameters, folder: Path) -> Header:
    sequence = {
        ours: tuple(parameters.numbers(name, 0).tolist()) for ours, name in _SETTINGS.items()
    }
    if parameters.text("PVM_SelIrOnOff") == "Off":
        del sequence["TI"]  # It is filled in all the same.
    if parameters.text("NUCLEUS") == "1H":
        sequence["field"] = (round(parameters.number("BF1", 0) / _PROTON_MHZ_PER_TESLA, 3),)
    end, _, side = parameters.text("ACQ_patient_pos").partition("_")

    subject = Parameters({})
    with suppress(UnfoldrError, OSError):  # A scan is often copied out of its study.
        subject = Parameters.read(folder.parent / "subject")
    patient = {"name": subject.text("SUBJECT_name_string"), "id": subject.text("SUBJECT_id")}
    # Only a protocol's name that can be cleared of the subject's and the operator's is kept.
    people = [patient["name"], *map(parameters.text, ("ACQ_operator", "OWNER"))]
    people += map(subject.text, ("SUBJECT_referral", "SUBJECT_study_operator"))
    protocol = parameters.text("ACQ_protocol_name")[:64] if any(patient.values()) else ""
    study = subject.text("SUBJECT_study_instance_uid")
    return Header(
        "bruker",
        subject=hashlib.sha256(patient["id"].encode()).hexdigest() if patient["id"] else None,
        sequence={name: values for name, values in sequence.items() if any(values)},
        patient=patient,
        patient_position=_ENDS[end] + _SIDES[side] if end in _ENDS and side in _SIDES else "",
        origin=Origin.of(study, study, folder.name, protocol, patient | {"name": " ".join(people)}),
        flips=FLIPS,
    )
