"""Run a method over every plane of a scan, and gather the planes' pictures into an image."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr import progress
from unfoldr.errors import UnfoldrError, about
from unfoldr.mri.arrays import SERIES_AXES
from unfoldr.mri.espirit import combination_maps
from unfoldr.mri.export import Export
from unfoldr.mri.image import Image
from unfoldr.mri.kspace import Reconstruction
from unfoldr.mri.scan import Scan
from unfoldr.mri.volumes import scratch_file
from unfoldr.pipeline.files import SOFTWARE
from unfoldr.pipeline.methods import Method


def make_image(
    scan: Scan,
    method: Method,
    *,
    phase: bool = False,
    uncertainty: bool = False,
    export: Callable[[Export], None] | None = None,
) -> Image:
    """The image of a scan, made one plane at a time.

    Args:
        scan: What to reconstruct.
        method: What completes each plane.
        phase: Combine the coils to complex pixels, not magnitudes.
        uncertainty: Gather the uncertainty that the method gives.
        export: Takes the completed k-space as it is made.
    """
    record = {**SOFTWARE, "method": method.name, "model": method.model or "none"}
    pixels = np.zeros((len(scan), *scan.picture_shape), np.complex64 if phase else np.float32)
    errors = np.zeros(pixels.shape, np.float32)

    def planes(resources: ExitStack) -> Iterator[Tensor]:
        combine = _Combiner(scan, resources)
        for index, kspace in enumerate(progress.track(scan, "Reconstructing")):
            if not kspace.mask.any():
                yield kspace.samples
                continue
            with ExitStack() as context, torch.no_grad():
                if len(scan) > 1:
                    context.enter_context(about(scan.label(index)))
                result = method(kspace)
                picture = combine(index, result) if phase else result.magnitude()
                if not picture.isfinite().all():
                    raise UnfoldrError(
                        "The picture overflows single precision.",
                        "Scale the samples down, or if the file is damaged export it again.",
                    )
            pixels[index] = scan.cropped(picture).numpy(force=True)
            if uncertainty and result.uncertainty is not None:
                errors[index] = scan.cropped(result.uncertainty).numpy(force=True)
            yield result.kspace.cpu()

    with ExitStack() as resources:
        (export or _discard)(Export(scan, planes(resources), record))
    spread = _image(scan, errors, {**record, "content": "uncertainty"}) if uncertainty else None
    return replace(_image(scan, pixels, record), uncertainty=spread)


def blank_image(scan: Scan) -> Image:
    """The shape and geometry that the scan's image will have. It takes no memory."""
    return _image(scan, np.broadcast_to(np.float32(0), (len(scan), *scan.picture_shape)), {})


def _discard(export: Export) -> None:
    for _ in export.planes:
        pass


def _image(scan: Scan, pictures: NDArray[np.generic], record: dict[str, str]) -> Image:
    """From ``(plane, y, x)`` to the order of the scan's own axes."""
    names = [*scan.axes, *(name.removeprefix("k") for name in scan.plane_axes)]
    axes = tuple(name.removeprefix("k") for name in scan.order if name != "coil")
    pixels = pictures.reshape(*scan.axes.values(), *scan.picture_shape)
    pixels = pixels.reshape(pixels.shape + (1,) * (len(axes) - len(names)))  # A kz of size 1.
    names += [name for name in axes if name not in names]
    return Image(pixels.transpose([names.index(name) for name in axes]), axes, scan.header, record)


class _Combiner:
    """``Σ conj(map) · image`` over the coils, with the maps of the first picture of each slice.

    A slice's echoes and frames share those maps, so the differences of their phases survive.
    The maps wait in a scratch file, because they are as large as the k-space of a whole volume.
    """

    def __init__(self, scan: Scan, resources: ExitStack) -> None:
        self._scan = scan
        self._file = resources.enter_context(scratch_file())
        self._slots: dict[tuple[int, ...], int] = {}

    def __call__(self, index: int, result: Reconstruction) -> Tensor:
        position = self._scan.position(index)
        place = tuple(at for name, at in position.items() if name not in SERIES_AXES)
        maps, new = np.empty(result.kspace.shape, np.complex64), place not in self._slots
        self._file.seek(self._slots.setdefault(place, len(self._slots)) * maps.nbytes)
        if not new:
            self._file.readinto(maps.data)
        else:
            maps[:] = combination_maps(result.kspace).numpy(force=True)
            if len(position) > len(place):
                self._file.write(maps.data)
        return (torch.from_numpy(maps).conj() * result.coil_images().cpu()).sum(0)
