"""``unfoldr recon``."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr import progress
from unfoldr.dynamic.series import Lazy, interleaved
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.outputs import image_writer, kspace_writer, output_suffix, own_suffix
from unfoldr.io.scans import open_scan
from unfoldr.io.targets import Target, replacing
from unfoldr.models.loading import ModelSource
from unfoldr.mri.data.arrays import array_scan, axis_names, usual_axes
from unfoldr.mri.data.framing import looks_uncentred, recentred, with_field_of_view
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.scan import Scan
from unfoldr.pipeline.files import dotted, for_each_scan
from unfoldr.pipeline.imaging import blank_image, make_image, traced_pixels
from unfoldr.pipeline.methods import choose

Name = str | Path

_KINDS = ("image", "image", "k-space")  # Of the picture, its uncertainty and the k-space.


def reconstruct(
    source: Name | NDArray[Any] | Tensor,
    output: Name | None = None,
    *,
    method: str | None = None,
    model: ModelSource | None = None,
    axes: str | Sequence[str] | None = None,
    variable: str | None = None,
    complex: bool = False,
    uncertainty: Name | bool = False,
    kspace: Name | None = None,
    fov: float | str | Sequence[float] | None = None,
    recentre: bool = False,
    keep_patient: bool = False,
    format: str | None = None,
    overwrite: bool = False,
) -> Any:
    """Reconstruct k-space, a scan's file, or every scan in a folder.

    Args:
        source: An array or tensor of centred k-space, a file or a folder.
        output: The picture's file, whose suffix picks the format. For a folder, a folder.
        method: Such as ``"grappa"``. By default ``"auto"``.
        model: In place of a method: a run folder, a model file, or what `load_model` gave.
        axes: The names of an array's axes, such as ``"kx,ky,coil"``.
        variable: Which array, group or measurement of the file to read.
        complex: Keep the phase, and its differences between echoes, repetitions and frames.
        uncertainty: A file for the expected error of each pixel, or True to have it returned.
        kspace: A file for the completed k-space.
        fov: The picture's size in millimetres: readout, phase, and the slice or slab.
        recentre: Shift the picture by half its size, for k-space whose object lies in the corners.
        keep_patient: Copy the patient's name, ID, birth date and sex into DICOM.
        format: The suffix of a folder's pictures.
        overwrite: Also replace files that are not unfoldr's own of the same kind, but no input.

    Returns:
        For a file, an `Image`. For an array or tensor, the picture in kind, or with
        ``uncertainty=True`` a pair of picture and uncertainty. For a folder, None. Gradients flow
        from the picture to a tensor that requires them.
    """
    chosen = choose(method, model, bool(uncertainty))
    inputs = [getattr(model, "path", model)]

    def one(source: Path | NDArray[Any], *files: Path | None) -> Image:
        picture_file, error_file, kspace_file = files
        export = kspace_file and kspace_writer(kspace_file)
        with ExitStack() as resources:
            scan = _open(source, axes, variable, resources)
            targets = _targets(files, _pictures(scan) * (1 + complex))
            stages = resources.enter_context(
                replacing(list(filter(None, targets)), [source, *inputs], overwrite)
            )
            if isinstance(source, Path):
                resources.enter_context(about(source))
            scan = scan if fov is None else with_field_of_view(scan, fov)
            scan = recentred(scan) if recentre else scan
            if not keep_patient:
                scan = replace(scan, header=replace(scan.header, patient={}))
            if _frames_named_slices(scan):
                progress.note(
                    "The slices have interleaved masks. If they are frames, recover them together "
                    "with --axes time,coil,ky,kx."
                )
            blank = blank_image(scan)
            writers = {file: image_writer(file, blank) for file in files[:2] if file}
            image = make_image(
                scan,
                chosen,
                phase=complex,
                uncertainty=bool(uncertainty),
                export=partial(export, stages[kspace_file]) if export and kspace_file else None,
            )
            for file, content in ((picture_file, image), (error_file, image.uncertainty)):
                if file and content:
                    writers[file](stages[file], content)
        for note in _notes(image, picture_file):
            progress.note(note)
        return image

    files = [Path(n) if isinstance(n, Name) else None for n in (output, uncertainty, kspace)]
    if isinstance(source, Tensor) and source.requires_grad and torch.is_grad_enabled():
        if any(files) or uncertainty:
            raise UnfoldrError(
                "A tensor that needs gradients gives a picture alone.",
                "Detach it to write files or to get the uncertainty.",
            )
        scan = _traced(source, axes)
        return traced_pixels(recentred(scan) if recentre else scan, chosen, complex)
    if not isinstance(source, Name):
        return _in_kind(one(_array(source), *files), source, uncertainty is True)
    suffix = format and dotted(format)
    if not Path(source).is_dir():
        return one(Path(source), *_into_folders(files, Path(source), suffix))
    if output is None:
        raise UnfoldrError(f"{source} is a folder of scans.", "Give a folder for the pictures too.")
    suffixes = partial(_suffixes, suffix=suffix)
    return for_each_scan(Path(source), _targets(files), suffixes, one, inputs, overwrite)


def _targets(files: Sequence[Path | None], pictures: int = 1) -> list[Target | None]:
    pairs = zip(files, _KINDS, strict=True)
    return [Target(file, kind, pictures) if file else None for file, kind in pairs]


def _pictures(scan: Scan) -> int:
    """How many slices, echoes and frames the scan's image will have, all told."""
    blank = blank_image(scan)
    sizes = zip(blank.axes, blank.pixels.shape, strict=True)
    return math.prod(size for name, size in sizes if name not in ("y", "x"))


def _open(
    source: Path | NDArray[Any],
    axes: str | Sequence[str] | None,
    variable: str | None,
    resources: ExitStack,
) -> Scan:
    if isinstance(source, Path):
        return resources.enter_context(open_scan(source, axes, variable))
    names = axis_names(axes, source.shape) if axes else usual_axes(source)
    return array_scan(source, names, Header("npy"), resources)


def _frames_named_slices(scan: Scan) -> bool:
    unnamed = scan.header.format == "npy" and list(scan.axes) == ["slice"]
    return unnamed and interleaved(Lazy(scan.__getitem__, range(len(scan))))


def _traced(source: Tensor, axes: str | Sequence[str] | None) -> Scan:
    """The scan in a tensor, whose planes stay attached to it."""
    with ExitStack() as resources:
        scan = _open(_array(source), axes, None, resources)
    sizes = {**scan.axes, "coil": scan.coils, **dict(zip(("ky", "kx"), scan.shape, strict=True))}
    if "x" in sizes or source.numel() != math.prod(sizes.values()):
        raise UnfoldrError(
            "Gradients do not flow through 3-D scans or averages.", "Give slices, or detach it."
        )
    names = [*scan.order, *(name for name in sizes if name not in scan.order)]
    planes = source.reshape([sizes.get(name, 1) for name in names])
    planes = planes.movedim([names.index(name) for name in sizes], list(range(len(sizes))))
    planes = planes.reshape(list(sizes.values()))
    return replace(scan, read=lambda position: KSpace.of(planes[tuple(position.values())]))


def _array(source: NDArray[Any] | Tensor) -> NDArray[Any]:
    if isinstance(source, Tensor):
        return source.to(torch.complex64 if source.is_complex() else torch.float32).numpy(
            force=True
        )
    return np.asarray(source)


def _in_kind(image: Image, source: NDArray[Any] | Tensor, pair: bool) -> Any:
    parts: list[Any] = [each.pixels for each in (image, image.uncertainty) if each]
    if isinstance(source, Tensor):
        parts = [torch.from_numpy(part).to(source.device) for part in parts]
    return tuple(parts) if pair else parts[0]


def _suffixes(scan: Path, suffix: str | None) -> list[str]:
    """For picture, uncertainty and k-space. A format that we cannot write gives NIfTI."""
    own = own_suffix(scan)
    return [suffix or own or ".nii.gz"] * 2 + [own or ".npy"]


def _into_folders(files: list[Path | None], scan: Path, suffix: str | None) -> list[Path | None]:
    """An output that is a folder gets a file with the scan's name."""
    return [
        file / f"{scan.stem}{_suffixes(scan, suffix)[at]}" if file and file.is_dir() else file
        for at, file in enumerate(files)
    ]


def _notes(image: Image, file: Path | None) -> list[str]:
    notes, geometry = list(image.header.notes), image.header.geometry
    if file and output_suffix(file) in (".nii", ".nii.gz", ".dcm") and not geometry.placed:
        notes.append(
            "The geometry is unknown, and the image is marked so: left may be right."
            + ("" if geometry.spacing else " Give its size with --fov.")
        )
    if not geometry.spacing and looks_uncentred(image):
        notes.append("The object seems to lie in the picture's corners. --recentre moves it back.")
    if file:
        model = image.provenance["model"]
        notes.append(
            f"Wrote {file}, with {image.provenance['method'] if model == 'none' else model}."
        )
    return notes
