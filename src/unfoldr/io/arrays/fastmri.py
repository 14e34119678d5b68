"""fastMRI's ``.h5``. Its k-space is ``(slice, [coil,] readout, phase)``: the phase axis is last.

The prostate set has averages before the slices, and a reference scan in ``calibration_data``.
"""

import hashlib
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from unfoldr.core.fourier import central, resize
from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.variables import Hdf5Array
from unfoldr.io.hdf5 import check_stored, open_hdf5
from unfoldr.io.raw.lines import unsupported
from unfoldr.io.raw.mrd.header import Node, chopped_axes, origin_of, patient_of, sequence_settings
from unfoldr.io.reading import Choices, parsing
from unfoldr.mri.data.arrays import array_scan, axis_names, check_coil_axis, check_complex
from unfoldr.mri.data.averages import drift_corrections, merged
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.examination import examined
from unfoldr.mri.data.geometry import Geometry
from unfoldr.mri.data.header import Header, Origin
from unfoldr.mri.data.parts import names_parts
from unfoldr.mri.data.plane import Plane
from unfoldr.mri.data.sampling import Box
from unfoldr.mri.data.scan import Position, Scan, check_size

TARGETS = ("reconstruction_rss", "reconstruction_esc")
_USUAL = {3: "slice,kx,ky", 4: "slice,coil,kx,ky", 5: "average,slice,coil,kx,ky"}


def read_fastmri(path: Path, choices: Choices, resources: ExitStack) -> Scan | None:
    file = open_hdf5(path, resources)
    if not isinstance(dataset := file.get("kspace"), h5py.Dataset):
        return None
    if choices.trajectory is not None or "trajectory" in file or names_parts(choices.axes):
        return None
    with parsing():
        ours, compound = "software" in file.attrs, dataset.dtype.names
        axes = choices.axes or (str(file.attrs.get("axes", "")) if ours else None)
    if not ours and (choices.variable not in (None, "kspace") or compound or dataset.ndim < 3):
        return None
    check_stored(dataset)
    check_complex(samples := Hdf5Array(dataset))
    if "coil_sens_maps" in file and "calibration_data" in file:
        raise unsupported("EPI (echo-planar diffusion)")
    prostate = "calibration_data" in file and dataset.ndim == 5
    if not axes and dataset.ndim not in (3, 4) and not prostate:
        raise UnfoldrError(
            f"Its kspace has the shape {samples.shape}, not (slice, [coil,] readout, phase).",
            "Name the axes with --axes, such as --axes slice,time,coil,kx,ky.",
        )
    names = axis_names(axes or _USUAL[dataset.ndim], samples.shape)
    xml = Node.parse(file.get("ismrmrd_header")) if "ismrmrd_header" in file else None
    with parsing():
        patient = np.ravel(file.attrs.get("patient_id", [])).astype("O")
        simulated = bool(file.attrs.get("simulated", False))
    header = Header(
        "fastmri",
        subject=_opaque(patient[0]) if len(patient) else None,
        simulated=simulated,
        sequence=sequence_settings(xml) if xml else {},
        patient=patient_of(xml) if xml else {},
        origin=origin_of(xml) if xml else Origin(),
    )
    if prostate and names == axis_names(_USUAL[5], samples.shape):
        return _unchopped(_prostate(file, xml, header), xml)
    # Many call a dataset "kspace". Only a header that has its readout's size vouches for its axes.
    readout = xml.matrix("encoding/encodedSpace/matrixSize")[0] if xml else None
    bare = not ours and readout != samples.shape[names.index("kx")]
    if bare and not axes:
        check_coil_axis(samples)
    scan = _unchopped(_slices(file, xml, names, header, resources), xml)
    return examined(scan, guessed=not axes) if bare else scan


def _slices(
    file: h5py.File,
    xml: Node | None,
    names: tuple[str | None, ...],
    header: Header,
    resources: ExitStack,
) -> Scan:
    """The scan without its padding, and under its mask."""
    samples = _array(file, "kspace")
    scan = array_scan(samples, names, header, resources)
    if scan.decoupled:
        return scan
    lines = _measured_lines(xml, scan.shape[0])
    mask = np.zeros([scan.shape[0] if name == "ky" else 1 for name in names], bool)
    mask.reshape(-1)[lines] = True
    mask = mask & _stored_mask(file, samples.shape[-2:])
    scan = array_scan(samples, names, header, resources, None if mask.all() else mask)

    def plane(position: Position) -> Plane[Any]:
        kspace = scan.read(position)
        declared = lines, slice(0, scan.shape[1])
        return replace(kspace, sampling=Cartesian.within(kspace.sampling.mask, declared))

    header = replace(header, geometry=_geometry(xml))
    return replace(scan, header=header, read=plane, crop=_crop(file, xml, scan.shape))


def _unchopped(scan: Scan, xml: Node | None) -> Scan:
    """The scan with the signs of odd lines restored, where its header says that they alternate."""
    chopped = chopped_axes(xml) if xml else []
    if not (axes := [at for at, name in enumerate(scan.plane_axes, 1) if name in chopped]):
        return scan

    def restored(samples: NDArray[Any]) -> NDArray[Any]:
        index = np.indices((1, *samples.shape[1:]))
        steps = sum(index[axis] - samples.shape[axis] // 2 for axis in axes)
        return samples * np.where(steps % 2, -1, 1).astype("f4")

    def plane(kspace: Plane[Any], _: Position) -> Plane[Any]:
        reference = None if kspace.reference is None else restored(kspace.reference)
        return replace(kspace, samples=restored(kspace.samples), reference=reference)

    return scan.changed(plane)


def _array(file: h5py.File, name: str) -> Hdf5Array:
    if not isinstance(dataset := file.get(name), h5py.Dataset):
        raise UnfoldrError(f"Its {name} is not an array.", "Export the scan again.")
    return Hdf5Array(dataset)


def _prostate(file: h5py.File, xml: Node | None, header: Header) -> Scan:
    """The averages merge into one plane, whose phase axis is padded to the readout's size."""
    samples, calibration = _array(file, "kspace"), _array(file, "calibration_data")
    averages, slices, coils, readout, lines = samples.shape
    check_size(coils, (lines, readout), averages * slices)
    if calibration.shape[:-2] != (slices, coils):
        raise UnfoldrError(
            f"Its calibration_data has the shape {calibration.shape}, which does not fit "
            f"{slices} slices from {coils} coils.",
            "Store it as (slice, coil, readout, phase).",
        )
    padded = xml.matrix("encoding/encodedSpace/matrixSize")[0] if xml else 0
    shape = max(padded, lines), readout
    declared = central(shape[0], lines), slice(0, readout)

    def plane(position: Position) -> Plane[Any]:
        block = Plane.cartesian(calibration[position["slice"]].mT).centre(0)
        reference = block if block.size else None
        parts = [Plane.cartesian(samples[at, position["slice"]].mT) for at in range(averages)]
        factors = drift_corrections((part.samples for part in parts), reference)
        kspace = Plane.cartesian(resize(merged(parts, factors), shape))
        return Plane(kspace.samples, Cartesian.within(kspace.sampling.mask, declared), reference)

    note = f"Its {averages} averages are brought to one phase, and merged."
    header = replace(header, geometry=_geometry(xml, shape[0]), notes=(note,) * (averages > 1))
    order = "slice", "coil", "kx", "ky"
    return Scan(header, {"slice": slices}, coils, shape, plane, order, _crop(file, xml, shape))


def holds_kspace(path: Path) -> bool:
    """Damage counts as no. Reading the file will name it."""
    with suppress(UnfoldrError, OSError), ExitStack() as resources:
        return "kspace" in open_hdf5(path, resources)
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
    mask = _array(file, "mask")
    sizes = tuple(size for size in mask.shape if size != 1)
    if sizes not in (shape, shape[1:]):
        raise UnfoldrError(
            f"Its mask has the shape {mask.shape}, which does not fit slices of {shape}.",
            "Store one value for each phase line, or leave the mask out.",
        )
    return np.reshape(mask[()] != 0, sizes)


def _crop(file: h5py.File, xml: Node | None, shape: tuple[int, ...]) -> Box | None:
    """fastMRI's own rule, which for odd sizes is not symmetric about the centre ``N // 2``."""
    sizes = [_array(file, name).shape[-2:] for name in TARGETS if name in file]
    if xml:
        sizes.append(xml.matrix("encoding/reconSpace/matrixSize")[:2])
    if not sizes or len(sizes[0]) < 2 or min(sizes[0]) < 1:
        return None
    readout, phase = map(int, sizes[0])
    if shape[0] < phase:
        readout = phase = shape[0]
    kept = zip(shape, (phase, min(readout, shape[1])), strict=True)
    rows, columns = (slice((size - n) // 2, (size - n) // 2 + n) for size, n in kept)
    return rows, columns


def _geometry(xml: Node | None, rows: int = 0) -> Geometry:
    """The voxel's size, if padded to `rows`. The files do not say where their slices lie."""
    if xml is None:
        return Geometry()
    nx, ny, _ = xml.matrix("encoding/encodedSpace/matrixSize")
    ny = rows or ny
    x, y, z = xml.xyz("encoding/encodedSpace/fieldOfView_mm")
    thickness = xml.xyz("encoding/reconSpace/fieldOfView_mm")[2] or z or 1.0
    known = all(0 < value < np.inf for value in (nx, ny, x, y, thickness))
    return Geometry((x / nx, y / ny, thickness) if known else None)
