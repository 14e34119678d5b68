"""The layout of a twix file: measurements, each a text protocol and then one block per readout.

The structures and the protocol parser come from twixtools. Its `read_twix` is not
used, because it goes on past a cut, loops on a block of length zero and keeps an object per line.
"""

import os
import re
import struct
from collections.abc import Iterator
from ctypes import sizeof
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import MAX_LINES, Lines
from unfoldr.io.reading import cut_off, damaged, parsing


def _from_twixtools(name: str) -> Any:
    """One module, without the package, whose import of Matplotlib and SciPy takes a second."""
    package: Any = find_spec("twixtools")
    spec: Any = PathFinder.find_spec(f"twixtools.{name}", package.submodule_search_locations)
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


hdr_def, mdh_def, quat, twixprot = map(_from_twixtools, ("hdr_def", "mdh_def", "quat", "twixprot"))

_MAX_PROTOCOL = 2**26
_NUMBER = r"\{ ?([-+.\deE]*) ?\} ?"
_COIL_ROW = re.compile(rf'\{{ ?\{{ ?"[^"]{{0,64}}" ?\}} ?{_NUMBER * 3}\}} ?')
"""An element's name, its FFT scale and the two parts of its raw data correction factor."""


@dataclass(frozen=True)
class TwixMeasurement:
    """The bytes from `start` to `end` of a file. `modern` is VD and later."""

    file: BinaryIO
    modern: bool
    start: int
    end: int

    @cached_property
    def _sections(self) -> dict[bytes, str]:
        length, count = struct.unpack("<II", self._read(self.start, 8))
        if length > _MAX_PROTOCOL or count > 64:
            raise damaged(f"its protocol claims {length:,} bytes in {count} sections")
        text, sections = self._read(self.start, length)[8:], {}
        for _ in range(count):
            name, _, text = text.partition(b"\0")
            with parsing():
                (size,) = struct.unpack_from("<I", text)
            sections[name], text = text[4 : 4 + size].decode("latin-1"), text[4 + size :]
        return sections

    def protocol(self) -> dict[str, Any]:
        """The sections of the text header that describe the scan, by name."""
        sections = self._sections
        if missing := {b"MeasYaps", b"Config", b"Dicom"} - sections.keys():
            raise damaged(f"its protocol has no section {min(missing).decode()}")
        # The parser makes a list as long as any index, and is quadratic in a line's length.
        settings = "".join(
            line
            for line in sections[b"MeasYaps"].splitlines(keepends=True)
            if len(line) < 1000 and not re.search(r"\[\d{5}", line) and line.strip()
        )
        with parsing():
            parsed = {
                name: twixprot.parse_xprot(sections[name.encode()]) for name in ("Config", "Dicom")
            }
            return {**parsed, "MeasYaps": twixprot.parse_ascconv(settings)}

    def number(self, name: str) -> float:
        """The first value of a parameter in any section, or 0. Parsing them all would be slow."""
        value = r"(\d{1,9}(?:\.\d*)?)"
        listed = rf'{name}">\s*\{{\s*(?:<\w+>\s*\S+\s+){{0,4}}{value}'
        for section in self._sections.values():
            if found := re.search(listed, section) or re.search(
                rf"{name}(?:\[0\])?\s*=\s*{value}", section
            ):
                return float(found[1])
        return 0.0

    @cached_property
    def _block(self) -> tuple[np.dtype[Any], struct.Struct, int, int]:
        """Its header; its length, flags and sizes; the bytes before all channels, and each."""
        header = mdh_def.Scan_header if self.modern else mdh_def.VB17_header
        each = sizeof(mdh_def.Channel_header if self.modern else header)
        fields = struct.Struct(f"<I{header.EvalInfoMask.offset - 4}xQHH")
        return np.dtype(header), fields, self.modern * sizeof(header), each

    def blocks(self) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """The header of every readout, and where it lies."""
        layout, fields, first, each = self._block
        at = self.start + struct.unpack("<I", self._read(self.start, 4))[0]
        headers = bytearray()
        addresses: list[int] = []
        end, sync = flag_bits("ACQEND"), flag_bits("SYNCDATA")
        while len(addresses) <= MAX_LINES:
            length, flags, samples, coils = fields.unpack(self._read(at, fields.size))
            if flags & end:
                return np.frombuffer(headers, layout), np.array(addresses, np.int64)
            if flags & sync:
                length %= 2**25
            else:
                headers += self._read(at, layout.itemsize)
                addresses.append(at)
                claimed = 0 if samples else length % 2**25
                length = max(first + coils * (each + 8 * samples), claimed) if coils else 0
            if length < fields.size:
                raise damaged(f"the block at byte {at:,} is empty")
            at += length
        raise damaged(f"it has more than {MAX_LINES:,} lines")

    def fetch(self, lines: Lines) -> Iterator[NDArray[np.complex64]]:
        (_, fields, first, each), scaled = self._block, flag_bits("RAWDATACORRECTION")
        for address, coils, count in lines[["address", "coils", "samples"]].tolist():
            self.file.seek(address)
            with parsing():
                block = self.file.read(first + coils * (each + 8 * count))
                channels = np.ndarray((coils, each // 8 + count), "<c8", block, first)
            samples, flags = channels[:, each // 8 :], fields.unpack_from(block)[1]
            yield samples * self._corrections(coils)[:, None] if flags & scaled else samples

    def _corrections(self, coils: int) -> NDArray[np.complex64]:
        """What undoes the lower gain at which the receiver took a strong line, for each channel."""
        for table in self._correction_tables:
            if len(table) == coils and table.all():
                return table
        raise UnfoldrError(
            "Some lines need the raw data correction factors, and the protocol has none for "
            f"their {coils} channels.",
            "An anonymiser may have removed them. Export the scan again with its whole header.",
        )

    @cached_property
    def _correction_tables(self) -> list[NDArray[np.complex64]]:
        """The protocol's tables of coil elements, which are in the order of the channels."""
        tables: list[list[complex]] = []
        for section in self._sections.values():
            for rest in section.split("dRawDataCorrectionFactorIm")[1:]:
                text = " ".join(re.split("<(?:Param|Method|Event)", rest, maxsplit=1)[0].split())
                end = -1
                for row in _COIL_ROW.finditer(text):
                    if row.start() != end:  # Each selection of coils has a table.
                        tables.append([])
                    with parsing():
                        tables[-1].append(complex(float(row[2] or 0), float(row[3] or 0)))
                    end = row.end()
        return [np.array(table, np.complex64) for table in tables]

    def _read(self, at: int, size: int) -> bytes:
        if at + size > self.end:
            raise cut_off("it ends before the scan's end mark")
        self.file.seek(at)
        return self.file.read(size)


def measurements(file: BinaryIO, modern: bool) -> list[TwixMeasurement]:
    size = file.seek(0, os.SEEK_END)
    whole = TwixMeasurement(file, modern, 0, size)
    if not modern:
        return [whole]
    layout = hdr_def.MultiRaidFileHeader
    (table,) = np.frombuffer(whole._read(0, layout.itemsize), layout)
    entries = table["entry"][: table["hdr"]["count_"]][["off_", "len_"]].tolist()
    if (needed := max(map(sum, entries))) > size:
        raise cut_off(f"it has {size:,} bytes and its header claims {needed:,}")
    return [
        TwixMeasurement(file, modern, at, at + length if length else size) for at, length in entries
    ]


def flag_bits(*names: str) -> int:
    return sum(1 << mdh_def.mask_dict[name] for name in names)
