"""Recognise unfoldr's own outputs, by the record that each format keeps of its maker."""

import csv
import gzip
import json
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from unfoldr import __version__

SOFTWARE = {"software": f"unfoldr {__version__}"}

Record = Mapping[str, Any]

_LONGEST_RECORD = 2**16


def kind_of(path: Path) -> str | None:
    """What unfoldr wrote at `path`; None if another program did, or if the file is not whole.

    The kinds are ``image``, ``k-space``, ``measurements``, ``report`` and ``table``. An output of
    any other kind names it under ``kind`` in its record.
    """
    record = record_of(path)
    return str(record.get("kind", "image")) if record else None


def record_of(path: Path) -> Record:
    """What an output says of its making. It is empty for any other file, or a damaged one."""
    name = path.name.lower()
    read = next((read for suffix, read in _READERS.items() if name.endswith(suffix)), None)
    # What a library cannot read is not ours, and the libraries have no common error.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        if read and re.fullmatch(r"unfoldr( \S+)?", (record := read(path))["software"]):
            return record
    return {}


def _npy(path: Path) -> Record:
    array = np.lib.format.open_memmap(path, "r")
    with path.open("rb") as file:
        file.seek(array.offset + array.nbytes)
        record = json.loads(file.read(_LONGEST_RECORD))
    return {"kind": "k-space" if "kx" in record["axes"].split(",") else "image", **record}


def _bart(path: Path) -> Record:
    """The header holds the record of both files. Only that of an image tells of geometry."""
    _, sizes, _, creator = path.with_suffix(".hdr").read_text().splitlines()
    samples = next(filter(Path.exists, map(path.with_suffix, (".cfl", ".CFL"))), None)
    if samples and samples.stat().st_size not in (0, 8 * math.prod(map(int, sizes.split()))):
        return {}
    record = json.loads(creator)
    return {"kind": "image" if "geometry" in record else "k-space", **record}


def _hdf5(path: Path) -> Record:
    from unfoldr.io.hdf5 import open_hdf5

    with ExitStack() as resources:
        file = open_hdf5(path, resources)
        return {"kind": "k-space" if "kspace" in file else "image", **file.attrs}


def _nifti(path: Path) -> Record:
    from nibabel.nifti1 import Nifti1Header

    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        header: Any = Nifti1Header.from_fileobj(file)
        size = math.prod(header.get_data_shape()) * header.get_data_dtype().itemsize
        file.seek(header.get_data_offset() + size - 1)
        return json.loads(header.extensions[0].get_content()) if len(file.read(2)) == 1 else {}


def _dicom(path: Path) -> Record:
    from pydicom import dcmread

    dataset = dcmread(path)
    whole = 8 * len(dataset.PixelData) >= dataset.Rows * dataset.Columns * dataset.BitsAllocated
    pairs = (entry.partition(": ") for entry in dataset.ImageComments.split("; "))
    return {key: value for key, _, value in pairs} | {"software": whole and dataset.Manufacturer}


def _png(path: Path) -> Record:
    from PIL import Image

    with Image.open(path) as picture:
        picture.verify()
        return {str(key).lower(): value for key, value in picture.info.items()}


def _video(path: Path) -> Record:
    from unfoldr.io.sequences.video import read_comment

    return dict(json.loads(read_comment(path)))


def _measurements(path: Path) -> Record:
    with zipfile.ZipFile(path) as archive:
        names = {name.removesuffix(".npy") for name in archive.namelist()}
    ours = names >= {"format_version", "measurements", "shape", "frame_rate", "model", "digest"}
    return {**SOFTWARE, "kind": "measurements"} if ours else {}


def _page(path: Path) -> Record:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 256))
        ours = re.search(rb"<footer>Made by unfoldr \S+</footer>\s*</body>\s*</html>", file.read())
    return {**SOFTWARE, "kind": "report"} if ours else {}


def _table(path: Path) -> Record:
    """Every row names its maker, so a table that the user has added rows to is theirs."""
    with path.open(newline="", encoding="utf-8") as file:
        (software,) = {row["software"] for row in csv.DictReader(file)}
    return {"software": software, "kind": "table"}


def _json(path: Path) -> Record:
    """A BIDS sidecar names its maker ``ConversionSoftware``, and is of its NIfTI's kind."""
    record = json.loads(path.read_bytes())
    kinds = filter(None, (kind_of(path.with_suffix(suffix)) for suffix in (".nii", ".nii.gz")))
    return {"software": record.get("ConversionSoftware"), "kind": next(kinds, "image"), **record}


_READERS: dict[str, Callable[[Path], Record]] = {
    ".npy": _npy,
    **dict.fromkeys((".cfl", ".hdr"), _bart),
    **dict.fromkeys((".h5", ".mrd"), _hdf5),
    **dict.fromkeys((".nii", ".nii.gz"), _nifti),
    ".dcm": _dicom,
    ".png": _png,
    **dict.fromkeys((".gif", ".mp4", ".mov", ".webm", ".mkv", ".avi"), _video),
    ".npz": _measurements,
    **dict.fromkeys((".html", ".htm"), _page),
    ".csv": _table,
    ".json": _json,
}
