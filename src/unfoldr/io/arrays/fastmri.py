"""fastMRI's ``.h5``. Its k-space is ``(slice, [coil,] readout, phase)``: the phase axis is last."""

import hashlib
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.hdf5 import check_stored, open_hdf5
from unfoldr.io.raw.mrd_header import Node, sequence_settings
from unfoldr.io.reading import Choices
from unfoldr.mri.data.arrays import array_scan, axis_names
from unfoldr.mri.data.geometry import Geometry
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.sampling import Box
from unfoldr.mri.data.scan import Position, Scan, sampling_within

TARGETS = ("reconstruction_rss", "reconstruction_esc")


def read(path: Path, choices: Choices, resources: ExitStack) -> Scan | None:
    file = open_hdf5(path, resources)
    if not isinstance(samples := file.get("kspace"), h5py.Dataset):
        return None
    check_stored(samples)
    usual = "slice,kx,ky" if samples.ndim == 3 else "slice,coil,kx,ky"
    axes = choices.axes or (file.attrs.get("axes") if "software" in file.attrs else None)
    if not axes and samples.ndim not in (3, 4):
        raise UnfoldrError(
            f"Its kspace has the shape {samples.shape}, not (slice, [coil,] readout, phase).",
            "Name the axes with --axes, such as --axes slice,time,coil,kx,ky.",
        )
    names = axis_names(axes or usual, samples.shape)
    xml = Node.parse(file["ismrmrd_header"]) if "ismrmrd_header" in file else None
    patient = file.attrs.get("patient_id")
    header = Header(
        "fastmri",
        subject=None if patient is None else _opaque(np.ravel(patient).astype("O")[0]),
        simulated=bool(file.attrs.get("simulated", False)),
        sequence=sequence_settings(xml) if xml else {},
    )
    scan = array_scan(samples, names, header, resources)
    if "x" in scan.axes:
        return scan
    lines = _measured_lines(xml, scan.shape[0])
    mask = np.zeros(samples.shape[-2:], bool)
    (mask if names[-1] == "kx" else mask.T)[lines] = True
    mask &= _stored_mask(file, mask.shape)
    scan = array_scan(samples, names, header, resources, None if mask.all() else mask)

    def plane(position: Position) -> KSpace:
        kspace = scan.read(position)
        declared = lines, slice(0, scan.shape[1])
        return replace(kspace, sampling=sampling_within(kspace.mask, declared))

    header = replace(header, geometry=_geometry(xml))
    return replace(scan, header=header, read=plane, crop=_crop(file, xml, scan.shape))


def holds_kspace(path: Path) -> bool:
    with suppress(Exception), h5py.File(path, "r") as file:  # Reading it will name any damage.
        return "kspace" in file
    return False


def _opaque(identifier: object) -> str:
    text = identifier if isinstance(identifier, bytes) else str(identifier).encode()
    return hashlib.sha256(text).hexdigest()[:16]


def _measured_lines(xml: Node | None, size: int) -> slice:
    """The phase lines between the padding."""
    limits = "encoding/encodingLimits/kspace_encoding_step_1"
    if xml and (last := xml.integer(f"{limits}/maximum")):
        first = size // 2 - (xml.integer(f"{limits}/center") or size // 2)
        if first + last >= size // 2 >= first:
            return slice(max(first, 0), min(first + last + 1, size))
    return slice(0, size)


def _stored_mask(file: h5py.File, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    if "mask" not in file:
        return np.ones(shape, bool)
    sizes = tuple(size for size in file["mask"].shape if size != 1)
    if sizes not in (shape, shape[1:]):
        raise UnfoldrError(
            f"Its mask has the shape {file['mask'].shape}, which does not fit slices of {shape}.",
            "Store one value for each phase line, or leave the mask out.",
        )
    return np.reshape(file["mask"][()] != 0, sizes)


def _crop(file: h5py.File, xml: Node | None, shape: tuple[int, int]) -> Box | None:
    """fastMRI's own rule, which for odd sizes is not symmetric about the centre ``N // 2``."""
    sizes = [file[name].shape[-2:] for name in TARGETS if name in file]
    if xml:
        sizes.append(xml.xyz("encoding/reconSpace/matrixSize")[:2])
    if not sizes or min(sizes[0]) < 1:
        return None
    readout, phase = map(int, sizes[0])
    if shape[0] < phase:
        readout = phase = shape[0]
    kept = zip(shape, (phase, min(readout, shape[1])), strict=True)
    rows, columns = (slice((size - n) // 2, (size - n) // 2 + n) for size, n in kept)
    return rows, columns


def _geometry(xml: Node | None) -> Geometry:
    """The voxel's size. The files do not say where their slices lie."""
    if xml is None:
        return Geometry()
    nx, ny, _ = xml.xyz("encoding/encodedSpace/matrixSize")
    x, y, z = xml.xyz("encoding/encodedSpace/fieldOfView_mm")
    thickness = xml.xyz("encoding/reconSpace/fieldOfView_mm")[2] or z or 1.0
    known = all(0 < value < np.inf for value in (nx, ny, x, y, thickness))
    return Geometry((x / nx, y / ny, thickness) if known else None)
