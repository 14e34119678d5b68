"""Recognise unfoldr's own outputs, by the record that each format keeps of its maker."""

import csv
import gzip
import json
import math
import os
import re
import struct
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from unfoldr import __version__
from unfoldr.io.formats import format_named, function

SOFTWARE = {"software": f"unfoldr {__version__}"}

Record = Mapping[str, Any]

_LONGEST_RECORD = 2**16
MATLAB_HEADER = b"MATLAB 5.0 MAT-file, written by unfoldr".ljust(116)
"""The text that starts a ``.mat`` of ours. SciPy's own holds the time of day."""


def kind_of(path: Path, whole: bool = True) -> str | None:
    """What unfoldr wrote at `path`; None if another program did, or if it is not `whole`.

    The kinds are ``image``, ``k-space``, ``measurements``, ``report`` and ``table``. An output of
    any other kind names it under ``kind`` in its record.
    """
    record = record_of(path, whole)
    return str(record.get("kind", "image")) if record else None


def record_of(path: Path, whole: bool = True) -> Record:
    """What an output says of its making. It is empty for any other file, or a damaged one.

    Unless it must be `whole`, a file that is cut off after its record counts too.
    """
    with suppress(Exception):  # What a library cannot read is not ours. They have no common error.
        record = _read(path)
        if re.fullmatch(r"unfoldr( \S+)?", record["software"]) and not (whole and "cut" in record):
            return record
    return {}


def may_be_cut(path: Path) -> bool:
    """Whether a file starts as ours of its format do, and yet cannot be read."""
    start = format_named(path).magic
    with path.open("rb") as file:
        if start is None or not start.startswith(file.read(len(start))):
            return False
    with suppress(Exception):
        return "cut" in _read(path)
    return True


def _read(path: Path) -> Record:
    """A reader raises only for damage. It gives a record with ``cut`` if the values end early."""
    read = format_named(path).record
    with warnings.catch_warnings(action="ignore"):
        return dict(function(read)(path)) if read else {}


def _cut_unless(whole: bool) -> dict[str, bool]:
    return {} if whole else {"cut": True}


def npy_record(path: Path) -> Record:
    array = np.lib.format.open_memmap(path, "r")
    with path.open("rb") as file:
        file.seek(array.offset + array.nbytes)
        if not (text := file.read(_LONGEST_RECORD)):
            return {}
    return _of_array(text)


def matlab_record(path: Path) -> Record:
    """Ours has an array, and then its record as text. Each follows its type and its length."""
    with path.open("rb") as file:
        if not MATLAB_HEADER.startswith(file.read(len(MATLAB_HEADER))):
            return {}
        file.seek(128)
        file.seek(struct.unpack("=4xI", file.read(8))[0], os.SEEK_CUR)
        (length,), text = struct.unpack("=4xI", file.read(8)), file.read(_LONGEST_RECORD)
    if len(text) > length:  # The user has added variables.
        return {}
    return {
        **_of_array(text[text.index(b'{"') :].rstrip(b"\0")),
        **_cut_unless(len(text) == length),
    }


def _of_array(text: bytes) -> Record:
    record = json.loads(text)
    return {"kind": "k-space" if "kx" in record["axes"].split(",") else "image", **record}


def bart_record(path: Path) -> Record:
    """The header holds the record of both files. Only that of an image tells of geometry."""
    if not (header := path.with_suffix(".hdr")).exists():
        return {"cut": True}
    if (text := header.read_text()).endswith("\n") and not text.endswith("}\n"):
        return {}
    _, sizes, _, creator = text.splitlines()
    samples = next(filter(Path.exists, map(path.with_suffix, (".cfl", ".CFL"))), None)
    size, needed = samples.stat().st_size if samples else 0, 8 * math.prod(map(int, sizes.split()))
    record = json.loads(creator) | _cut_unless(size == needed)
    kind = "image" if "geometry" in record else "k-space"
    return {"kind": kind, **record} if size <= needed else {}


def hdf5_record(path: Path) -> Record:
    from unfoldr.io.hdf5 import open_hdf5

    with ExitStack() as resources:
        file = open_hdf5(path, resources)
        return {"kind": "k-space" if "kspace" in file else "image", **file.attrs}


def nifti_record(path: Path) -> Record:
    from nibabel.nifti1 import Nifti1Header

    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        header: Any = Nifti1Header.from_fileobj(file)
        if not header.extensions or header.extensions[0].get_content()[:1] != b"{":
            return {}
        size = math.prod(header.get_data_shape()) * header.get_data_dtype().itemsize
        record, rest = dict(json.loads(header.extensions[0].get_content())), 0
        with suppress(EOFError):
            file.seek(header.get_data_offset() + size - 1)
            rest = len(file.read(2))
        return record | _cut_unless(rest == 1) if rest < 2 else {}


def dicom_record(path: Path) -> Record:
    from pydicom import dcmread

    dataset = dcmread(path)
    pixels = dataset.get("PixelData") or b""
    if (maker := dataset.get("Manufacturer")) != "unfoldr":
        return _cut_unless(bool(pixels))
    pairs = (entry.partition(": ") for entry in dataset.get("ImageComments", "").split("; "))
    record = {key: value for key, _, value in pairs} | {"software": maker}
    bits = math.prod(dataset.get(name) or 1 for name in ("Rows", "Columns", "BitsAllocated"))
    images = int(dataset.get("ImagesInAcquisition") or 1)
    return record | {"pictures": images} | _cut_unless(8 * len(pixels) >= bits)


def png_record(path: Path) -> Record:
    from PIL import Image

    with Image.open(path) as image:
        image.verify()
        record = {str(key).lower(): value for key, value in image.info.items()}
    return record | _cut_unless(_end(path).endswith(b"IEND\xaeB`\x82"))


def video_record(path: Path) -> Record:
    from unfoldr.io.sequences.video import read_comment

    record = dict(json.loads(comment)) if (comment := read_comment(path))[:1] == "{" else {}
    if path.suffix.lower() == ".mp4":
        return record | _cut_unless(_has_whole_boxes(path))
    return record | _cut_unless(path.suffix.lower() != ".gif" or _end(path).endswith(b"\0;"))


def _has_whole_boxes(path: Path) -> bool:
    """Each box of an MP4 starts with its size, or with a 1 and then its size after its name."""
    end, length = 0, path.stat().st_size
    with path.open("rb") as file:
        while file.seek(end) < length:
            size, _, large = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\xff"))
            end += (large if size == 1 else size) or length - end
    return end == length


def _end(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 256))
        return file.read()


def measurements_record(path: Path) -> Record:
    with zipfile.ZipFile(path) as archive:
        names = {name.removesuffix(".npy") for name in archive.namelist()}
    ours = names >= {"format_version", "measurements", "shape", "frame_rate", "model", "digest"}
    return {**SOFTWARE, "kind": "measurements"} if ours else {}


def page_record(path: Path) -> Record:
    ours = re.search(rb"<footer>Made by unfoldr \S+</footer>\s*</body>\s*</html>", _end(path))
    return {**SOFTWARE, "kind": "report"} if ours else {}


def table_record(path: Path) -> Record:
    """Every row names its maker, so a table that the user has added rows to is theirs."""
    with path.open(newline="", encoding="utf-8") as file:
        (software,) = {row["software"] for row in csv.DictReader(file)}
    return {"software": software, "kind": "table"}


def gradients_record(path: Path) -> Record:
    """FSL's tables have no room for one. The record of their NIfTI file has their checksums."""
    checksum = str(zlib.crc32(path.read_bytes()))
    records = (record_of(path.with_suffix(suffix), whole=False) for suffix in (".nii.gz", ".nii"))
    return next((record for record in records if record.get(path.suffix) == checksum), {})


def json_record(path: Path) -> Record:
    """A BIDS sidecar names its maker ``ConversionSoftware``, and is of its NIfTI's kind."""
    if "ConversionSoftware" not in (record := dict(json.loads(path.read_bytes()))):
        return {"kind": "image", **record}
    kinds = filter(None, (kind_of(path.with_suffix(suffix)) for suffix in (".nii", ".nii.gz")))
    return {"software": record["ConversionSoftware"], "kind": next(kinds, "image")}
