"""Made-up ISMRMRD, twix and Philips files, for kinds of scan that no real file at hand shows."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from ismrmrd.hdf5 import acquisition_dtype
from numpy.typing import NDArray
from twixtools import hdr_def, mdh_def

Array = NDArray[Any]


def transform(array: Array, axes: Sequence[int] = (-2, -1), inverse: bool = False) -> Array:
    """NumPy's centred, orthonormal Fourier transform."""
    function = np.fft.ifftn if inverse else np.fft.fftn
    return np.fft.fftshift(function(np.fft.ifftshift(array, axes), axes=axes, norm="ortho"), axes)


def combined(kspace: Array, axes: Sequence[int] = (-2, -1)) -> Array:
    """The root-sum-of-squares picture of k-space whose coil axis is just before `axes`."""
    return np.linalg.norm(transform(kspace, axes, inverse=True), axis=axes[0] - 1)


def coil_images(shape: Sequence[int], coils: int = 4, seed: int = 0) -> Array:
    """A lopsided, textured object seen by smooth coils, with a little noise."""
    rng = np.random.default_rng(seed)
    grid = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    y, x = grid[-2:]
    body = (sum(axis**2 for axis in grid) < 0.6) * (1 + 0.4 * x + 0.2 * np.cos(9 * y + seed))
    angles = 2 * np.pi * np.arange(coils).reshape(-1, *[1] * len(shape)) / coils
    towards = np.cos(angles) * x + np.sin(angles) * y
    images = body * np.exp((1.2 + 1j) * towards + 1j * angles + 0.5j * grid[0] * np.cos(2 * angles))
    return images + 1e-3 * (rng.normal(size=images.shape) + 1j * rng.normal(size=images.shape))


@dataclass(frozen=True)
class Line:
    """A ``(coil, sample)`` readout, with flags and header fields under the format's own names."""

    samples: Array
    ky: int = 0
    flags: Sequence[Any] = ()
    fields: dict[str, Any] = field(default_factory=dict)


def lines_of(
    kspace: Array, rows: Iterable[int] | None = None, flags: Sequence[Any] = (), **fields: Any
) -> list[Line]:
    rows = range(kspace.shape[1]) if rows is None else rows
    return [Line(kspace[:, row], row, flags, fields) for row in rows]


def write_mrd(
    path: Path,
    lines: Iterable[Line],
    encoded: Sequence[int],
    recon: Sequence[int] | None = None,
    *,
    fov: Sequence[float] | None = None,
    recon_fov: Sequence[float] | None = None,
    limits: Sequence[int] | None = None,
    trajectory: str = "cartesian",
    parallel: str = "",
    extra: str = "",
    counts: dict[str, int] | None = None,
    group: str = "dataset",
) -> Path:
    """Sizes are (x, y, z). `limits` are ky's minimum, maximum and centre. Voxels are 2 mm.

    `counts` declares how many there are of other counters, such as ``{"slice": 3}``.
    """

    def space(matrix: Sequence[int], view: Sequence[float] | None) -> str:
        parts = {"matrixSize": matrix, "fieldOfView_mm": view or [2 * size for size in matrix]}
        return "".join(f"<{k}>{_elements('xyz', values)}</{k}>" for k, values in parts.items())

    steps = [limits or (0, encoded[1] - 1, encoded[1] // 2), (0, encoded[2] - 1, encoded[2] // 2)]
    spans = [_elements(("minimum", "maximum", "center"), step) for step in steps]
    others = {name: f"<maximum>{count - 1}</maximum>" for name, count in (counts or {}).items()}
    xml = f"""<?xml version="1.0"?><ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">{extra}
    <encoding><encodedSpace>{space(encoded, fov)}</encodedSpace>
    <reconSpace>{space(recon or encoded, recon_fov or (None if recon else fov))}</reconSpace>
    <encodingLimits>{_elements(("kspace_encoding_step_1", "kspace_encoding_step_2"), spans)}
    {_elements(others, others.values())}</encodingLimits><trajectory>{trajectory}</trajectory>
    <parallelImaging>{parallel}</parallelImaging></encoding></ismrmrdHeader>"""
    with h5py.File(path, "a") as file:
        file.create_dataset(f"{group}/xml", data=[xml.encode()], dtype=h5py.vlen_dtype(bytes))
        table = file.create_dataset(f"{group}/data", (0,), acquisition_dtype, maxshape=(None,))
        remaining = iter(lines)
        while block := list(islice(remaining, 256)):
            table.resize((len(table) + len(block),))
            table[-len(block) :] = _records(block)
    return path


def _elements(names: Iterable[str], values: Iterable[object]) -> str:
    return "".join(f"<{name}>{value}</{name}>" for name, value in zip(names, values, strict=True))


def _records(lines: list[Line]) -> Array:
    records = np.zeros(len(lines), acquisition_dtype)
    for record, line in zip(records, lines, strict=True):
        head, (coils, samples) = record["head"], line.samples.shape
        fields = {
            "flags": sum(1 << flag - 1 for flag in line.flags),
            "active_channels": coils,
            "number_of_samples": samples,
            "center_sample": samples // 2,
            "kspace_encode_step_1": line.ky,
        }
        for name, value in (fields | line.fields).items():
            (head if name in head.dtype.names else head["idx"])[name] = value
        record["traj"] = np.zeros(0, np.float32)
        record["data"] = np.ascontiguousarray(line.samples, np.complex64).view(np.float32).ravel()
    return records


def protocol(columns: int, rows: int, **settings: Any) -> dict[str, Any]:
    """The least of a Siemens protocol, for 2 mm pixels. ``__`` in a name stands for a dot."""
    return {
        "sKSpace.lBaseResolution": columns,
        "sKSpace.lPhaseEncodingLines": rows,
        "sSliceArray.asSlice[0].dReadoutFOV": 2 * columns,
        "sSliceArray.asSlice[0].dPhaseFOV": 2 * rows,
        "sSliceArray.asSlice[0].dThickness": 4,
        "sRXSPEC.alDwellTime[0]": 10000,
        **{name.replace("__", "."): value for name, value in settings.items()},
    }


def write_twix(path: Path, *measurements: tuple[dict[str, Any], Iterable[Line]]) -> Path:
    """A VD file. Each measurement is a protocol and its lines."""
    table = np.zeros((), hdr_def.MultiRaidFileHeader)
    table["hdr"]["count_"] = len(measurements)
    with path.open("wb") as file:
        file.seek(10240)
        for entry, (settings, lines) in zip(table["entry"], measurements, strict=False):
            entry["off_"] = file.tell()
            file.write(_text_header(settings))
            file.writelines(_blocks(lines, settings["sKSpace.lPhaseEncodingLines"] // 2))
            entry["len_"] = file.tell() - entry["off_"]
        file.seek(0)
        file.write(table.tobytes())
    return path


def _text_header(settings: dict[str, Any]) -> bytes:
    assignments = "".join(f"{name} = {value}\n" for name, value in settings.items())
    sections = {
        "Config": '<ParamString."tPatientName"> { "Doe^Jane" }',
        "Dicom": '<ParamDouble."flReadoutOSFactor"> { 2.0 }\n'
        '<ParamString."tPatientPosition"> { "FFS" }',
        "MeasYaps": f"### ASCCONV BEGIN ###\n{assignments}### ASCCONV END ###",
    }
    text = b"".join(
        name.encode() + struct.pack("<xI", len(body)) + body.encode()
        for name, body in sections.items()
    )
    return struct.pack("<II", len(text) + 8, len(sections)) + text


def _blocks(lines: Iterable[Line], centre: int) -> Iterator[bytes]:
    layout = np.dtype(mdh_def.Scan_header)
    for line in lines:
        head, (coils, samples) = np.zeros((), layout), line.samples.shape
        fields = {
            "EvalInfoMask": sum(1 << mdh_def.mask_dict[flag] for flag in line.flags),
            "UsedChannels": coils,
            "SamplesInScan": samples,
            "CenterCol": samples // 2,
            "CenterLin": centre,
            "Lin": line.ky,
            "SliceData": ((0, 0, 0), (0.5**0.5, 0, 0, 0.5**0.5)),
        }
        for name, value in (fields | line.fields).items():
            (head if name in layout.names else head["Counter"])[name] = value
        # Each channel starts with a header of 32 bytes.
        yield head.tobytes() + np.pad(line.samples.astype(np.complex64), ((0, 0), (4, 0))).tobytes()
    end = np.zeros(2, layout)
    end["FlagsAndDMALength"], end["EvalInfoMask"] = end.nbytes, 1
    yield end.tobytes()


def write_philips(path: Path, lines: Iterable[Line], settings: dict[str, Sequence[float]]) -> Path:
    """A ``.list`` and its ``.data``. A line's one flag is its type, and ``ky`` is signed.

    A setting's name may follow its mix, echo and location, as in ``0 1 0 kx_range``.
    """
    columns = "mix dyn card echo loca chan extr1 extr2 ky kz n.a. aver sign rf grad enc rtop rr"
    text = ["# === DATA DESCRIPTION FILE ==="]
    for name, values in settings.items():
        place = "" if name[0].isdigit() else "0 0 0"
        text.append(f".  {place} {name} : {' '.join(map(str, values))}")
    text += ["# === START OF DATA VECTOR INDEX ===", f"# typ {columns} size offset"]
    with path.with_suffix(".data").open("wb") as file:
        for line in lines:
            for channel, samples in enumerate(line.samples.astype("<c8")):
                fields = {"ky": line.ky, "chan": channel, "sign": 1, **line.fields}
                row = [fields.get(name, 0) for name in columns.split()]
                row = [*(line.flags or ["STD"]), *row, samples.nbytes, file.tell()]
                text.append("  " + " ".join(map(str, row)))
                file.write(samples.tobytes())
    path.write_text("\n".join([*text, "# === END OF DATA VECTOR INDEX ===", ""]))
    return path


def error(found: Array, wanted: Array) -> float:
    """The relative error of an array that must have the wanted shape."""
    if found.shape != wanted.shape:
        raise ValueError(f"The shape is {found.shape}, not {wanted.shape}.")
    return float(np.linalg.norm(found - wanted.astype(complex)) / np.linalg.norm(wanted))
