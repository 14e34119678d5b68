"""The raw header that starts a P-file, and that a ScanArchive carries.

The offsets are those of spec2nii's tables (which come from VESPA), of pfile-tools, and of Clayton's
``read_gehdr``. The flags' meanings are those that KS Foundation's sequences write.
"""

import hashlib
import re
import struct
from typing import Any

import numpy as np

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import MAX_LINES, unsupported
from unfoldr.io.reading import cut_off, damaged
from unfoldr.mri.data.header import Header, Origin
from unfoldr.mri.data.scan import check_size

MOST_BYTES = 2**20
"""No revision's header is nearly this long."""

_LEAST_BYTES, _NEWEST = 2048, 31
# A field's type, and its offsets before revision 26 and from then on.
_RECORD = {
    "acquisition_flags": ("H", 48, 124),
    "recon_flags": ("H", 50, 126),
    "collection_flags": ("H", 56, 132),
    "format_flags": ("H", 58, 134),
    "passes": ("h", 64, 140),
    "slices": ("H", 68, 144),
    "echoes": ("h", 70, 146),
    "frames": ("h", 74, 150),
    "overscans": ("h", 78, 154),
    "samples": ("H", 80, 156),
    "word": ("h", 82, 158),
    "rows": ("h", 104, 180),
    "first_coil": ("h", 200, 264),
    "last_coil": ("h", 202, 266),
    "more_flags": ("I", 860, 796),
    "phase_scale": ("f", 868, 804),
    "zip": ("h", 1146, 1082),
    "te": ("i", 1212, 1148),
    "te2": ("i", 1216, 1152),
    "asset": ("i", 1312, 1248),
    "asset_ky": ("f", 1320, 1256),
    "table_shift": ("f", 1332, 1268),
    "position": ("i", 1336, 1272),
    "entry": ("i", 1340, 1276),
    "landmark": ("f", 1344, 1280),
    "asset_kz": ("f", 1352, 1288),
    "data_at": ("i", 1468, 4),
    "table_at": ("i", 1480, 16),
    "table_end": ("i", 1484, 20),
    "exam_at": ("i", 1496, 32),
    "series_at": ("i", 1500, 36),
    "image_at": ("i", 1504, 40),
}
_UNREADABLE_FLAGS = {
    "spectroscopy": {"format_flags": 0xA0},
    "EPI (echo-planar)": {"format_flags": 0x800, "more_flags": 0x200800},
    "spiral": {"more_flags": 0x400},
    "retrospectively gated cine": {"collection_flags": 0x2, "acquisition_flags": 0x200},
    "phase-offset multiplanar (POMP)": {"collection_flags": 0x4000},
    "view-shared TRICKS": {"more_flags": 0x4000},
}
_UNREADABLE_NAMES = {
    "spectroscopy": r"\b(probe|o?press|steam|o?slaser|fidcsi)",
    "EPI (echo-planar)": r"(\b|_|ks)epi",
    "PROPELLER": r"\bprop",
}
_POSITIONS = {1: "S", 2: "P", 4: "DL", 8: "DR"}
_ENTRIES = {1: "HF", 2: "FF"}


def revision_of(start: bytes) -> float | None:
    """The revision, if a file that starts so is GE's. Before 9 they were big-endian."""
    start = start[:_LEAST_BYTES].ljust(_LEAST_BYTES, b"\0")
    little, big = (float(round(struct.unpack_from(f"{order}f", start)[0], 3)) for order in "<>")
    if {start[34:44], start[110:120]} & {b"GE_MED_NMR", b"INVALIDNMR"}:
        return big if 1 <= big < 14 and not 1 <= little < 100 else little
    # An anonymiser may have wiped that mark.
    (size,) = struct.unpack_from("<i", start, _RECORD["data_at"][1:][little >= 26])
    return little if 14 <= little < _NEWEST + 1 and _LEAST_BYTES <= size <= MOST_BYTES else None


class RawHeader:
    """The fields of a header, by our names. Sizes are checked, and unreadable kinds are refused.

    Of the counts, ``slices`` is that of all passes together, and ``rows`` includes the baseline.
    """

    def __init__(self, raw: bytes) -> None:
        self.raw, self.revision = raw, revision_of(raw) or 0.0
        if not 14 <= self.revision < _NEWEST + 1:
            raise UnfoldrError(
                f"Its GE header has revision {self.revision:g}, and 14 to {_NEWEST} can be read.",
                "Convert it to ISMRMRD with ge_to_ismrmrd.",
            )
        revision, modern = self.revision, self.revision >= 26
        self._fields = {name: self._at(kind, at[modern]) for name, (kind, *at) in _RECORD.items()}
        if len(raw) < max(_LEAST_BYTES, min(self["data_at"], MOST_BYTES)):
            raise cut_off(f"its header ends after {len(raw):,} bytes")
        if not _LEAST_BYTES <= self["data_at"] <= MOST_BYTES:
            raise damaged(f"it claims a header of {self['data_at']:,} bytes")
        self.raw = raw[: self["data_at"]]
        if revision < 20:
            image, name, field, number = 143924 + 48 * (revision >= 16), 141546, 140980, 142194
            tr, flip, sequence = image + 648, image + 1000 + 4 * (revision < 15), image + 1208
            self._fields["pass_bytes"] = self._at("I", 116)
        else:
            image, field = self["image_at"] + 304, self["exam_at"] + 572
            name = self["exam_at"] + (1516 if revision < 24 else 1524)
            number = self["series_at"] + (736 if modern else 842)
            tr, flip, sequence = image + 752, image + 1108, image + 1328
            self._fields["pass_bytes"] = self._at("q", 1540 if modern else 1660)
        if revision >= 28.002:
            self._fields["slices"] = self._at("i", 3200)
        for key, kind, at in (
            ("fov", "f", image),
            ("thickness", "f", image + 12),
            ("matrix", "f", image + 376),
            ("centre", "3f", image + 392),
            ("tr", "i", tr),
            ("ti", "i", tr + 4),
            ("flip", "h", flip),
            ("program", "33s", sequence),
            ("sequence", "13s", sequence + 46),
            ("field", "i", field),
            ("number", "h", number),
            ("study", "16H", name - 96),
            ("name", "65s", name),
            ("id", "65s", name + 65),
            ("birth", "9s", name + 147),
        ):
            self._fields[key] = self._at(kind, at)
        self.coils = self["last_coil"] + 1 - self["first_coil"]
        self.passes = max(self["passes"], 1)
        self.slots = -(-self["slices"] // self.passes)
        self.position = _ENTRIES.get(self["entry"], "") + _POSITIONS.get(self["position"], "")
        self._check()

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def _at(self, kind: str, offset: int) -> Any:
        """A field that lies outside the header is zero, as one that is not set."""
        size = struct.calcsize(kind := f"<{kind}")
        field = self.raw[offset : offset + size] if offset >= 0 else b""
        first, *more = struct.unpack(kind, field.ljust(size, b"\0"))
        if isinstance(first, bytes):
            return first.partition(b"\0")[0].decode("latin-1")
        return (first, *more) if more else first

    def _check(self) -> None:
        # The program's folder may be named for anything, and for anyone.
        names = f"{self['sequence']} {self['program'].rpartition('/')[2]}".lower()
        for kind, pattern in _UNREADABLE_NAMES.items():
            if re.search(pattern, names):
                raise unsupported(f"GE {kind}")
        for kind, flags in _UNREADABLE_FLAGS.items():
            if any(self[name] & bits for name, bits in flags.items()):
                raise unsupported(f"GE {kind}")
        if self["word"] not in (2, 4):
            raise damaged(f"it claims words of {self['word']} bytes")
        planes = max(self["echoes"], 0) * self["slices"]
        check_size(self.coils, (self["rows"] - 1, self["samples"]), planes)
        if planes * self["rows"] > MAX_LINES or self.passes > self["slices"]:
            raise damaged(f"it claims {planes} planes of {self['rows']} in {self.passes} passes")

    def length(self, name: str, default: float = 0.0) -> float:
        """A field that is a positive size, or else the default."""
        return float(self[name]) if 1e-3 < self[name] < 1e5 else default

    def described(self, notes: list[str]) -> Header:
        """Free text, which an operator may have typed a name into, is left out."""
        echoes = (self["te"], self["te2"])[: self["echoes"]] if self["echoes"] <= 2 else (0,)
        settings = {
            "TR": [self["tr"] / 1e3],
            "TE": np.divide(echoes, 1e3).tolist(),
            "TI": [self["ti"] / 1e3],
            "flip": [float(self["flip"])],
            "field": [self["field"] / 1e4],
        }
        patient = {key: self[key] for key in ("name", "id", "birth")}
        study = " ".join(map(str, self["study"]))
        frame = f"{study} {self['landmark']}" if any(self["study"]) else ""
        return Header(
            "ge",
            subject=hashlib.sha256(self["id"].encode()).hexdigest()[:16] if self["id"] else None,
            sequence={name: tuple(each) for name, each in settings.items() if min(each) > 0},
            patient=patient,
            notes=tuple(notes),
            patient_position=self.position if len(self.position) > 2 else "",
            origin=Origin.of(study, frame, str(self["number"]), self["sequence"], patient),
        )
